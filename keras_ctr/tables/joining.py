"""A table with the columns of a side table, such as users or items, added by key."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.cells import is_list, is_text, to_arrow
from keras_ctr.tables.join_keys import naming_advice, split_key
from keras_ctr.tables.notation import Notation
from keras_ctr.tables.numbers import as_plain_numbers
from keras_ctr.tables.scratch import Scratch, write_parquet
from keras_ctr.tables.settling import merge_settled
from keras_ctr.tables.source import Source, find_columns, fold
from keras_ctr.tables.times import with_iso_times


def portable(table: Source, as_written: Collection[str] = ()) -> Iterator[pa.Table]:
    """The rows in Arrow types that stay the same from batch to batch, and need no file options."""

    def cells(batch: Batch, name: str) -> pa.Array:
        array, notation = batch.arrow(name), batch.notation(name)
        if notation.time_format and name not in as_written and batch.holds_times(name):
            array = with_iso_times(array, notation.time_format)
        if is_text(array.type):
            return array if name in as_written else as_plain_numbers(array, notation.decimal)
        stays = is_list(array.type) or pa.types.is_floating(array.type)
        return array if stays else batch.categories(name).text()

    for batch in table.batches():
        yield pa.table({name: cells(batch, name) for name in table.columns})


def added_columns(table: Source, side: Source, keys: Sequence[str]) -> list[str]:
    """What a join adds. Where both tables have a column, the rows keep their own."""
    taken = {*map(fold, table.columns), *(fold(split_key(key, side)[1]) for key in keys)}
    return [name for name in side.columns if fold(name) not in taken]


class Joined(Source):
    """Each row of `table`, in order, with the other columns of the row of `side` that has its key.

    Keys are compared as categories are. Both tables may be larger than memory.

    Args:
        table: The rows.
        side: The side table.
        keys: Names such as `item_id`, or `artistID=id` where `side` has another name.
        warns: Whether to say so if some rows have none in `side`.
    """

    def __init__(self, table: Source, side: Source, keys: Sequence[str], warns: bool = True) -> None:
        self._added = added_columns(table, side, keys)
        super().__init__(table.name, [*table.columns, *self._added])
        self._table, self._side = table, side
        self._keys = [table.spelled(split_key(key, side)[0]) for key in keys]
        self._side_keys = [side.spelled(split_key(key, side)[1]) for key in keys]
        self._side_notation = next(side.batches(self._side_keys, 1)).notation
        self._scratch, self._checked = Scratch(), not warns
        self._database = self._scratch.connect()
        write_parquet(self._side_rows(), path := self._scratch.folder / "side.parquet")
        self._database.execute("CREATE TABLE side AS SELECT DISTINCT * FROM read_parquet(?)", [str(path)])
        query = "SELECT key, count(*) FROM side GROUP BY key HAVING count(*) > 1 ORDER BY key LIMIT 1"
        if repeated := self._database.execute(query).fetchone():
            raise ValueError(
                f"{side.name} has {repeated[1]} different rows in which {self._shown(repeated[0])}, so it is "
                f"not clear which to join to {table.name}. Keep one row for each key."
            )

    @property
    def options(self) -> dict[str, Any]:
        return self._table.options | merge_settled(self._side.options, self._table.options)

    def _side_rows(self) -> Iterator[pa.Table]:
        for cells in portable(self._side, self._side_keys):
            keys = Batch(
                {name: cells[name] for name in self._side_keys}, np.arange(len(cells)), self._side.name
            )
            key = _key(keys, self._side_keys)
            rows = {"key": key, **{f"c{n}": cells[name] for n, name in enumerate(self._added)}}
            yield pa.table(rows).filter(key.is_valid())

    def _joined_notation(self, of_rows: Callable[[str], Notation], column: str) -> Notation:
        if fold(column) not in map(fold, self._added):
            return of_rows(column)
        notation = self._side_notation(column)  # Its decimal commas are points by now.
        return notation._replace(decimal=None, separator=",") if notation.decimal else notation

    def _shown(self, key: str) -> str:
        return " and ".join(f"{a} is {b!r}" for a, b in zip(self._keys, key.split("\x1f"), strict=False))

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        first = len(self._table.columns)
        positions = find_columns(columns, self.columns, self.name)
        added = {name: f"c{at - first}" for name, at in positions.items() if at >= first}
        own = {name: self.columns[at] for name, at in positions.items() if at < first}
        if not added:
            yield from self._table.batches(columns, rows)
            return
        query = (
            f"SELECT side.key IS NOT NULL AS found, {', '.join(added.values())} "
            "FROM wanted LEFT JOIN side USING (key) ORDER BY place"
        )
        total, lost, example = 0, 0, None
        for batch in self._table.batches([*own.values(), *self._keys], rows):
            keys = _key(batch, self._keys).dictionary_encode(null_encoding="encode")
            with self._database.cursor() as cursor:
                cursor.register(
                    "wanted", pa.table({"key": keys.dictionary, "place": range(len(keys.dictionary))})
                )
                found = pa.table(cursor.sql(query)).take(keys.indices)
            missed = keys.dictionary_decode().filter(~np.asarray(found["found"])).drop_null()
            total, lost = total + len(batch), lost + len(missed)
            example = example or (missed[0].as_py() if len(missed) else None)
            cells = {n: to_arrow(found[added[n]]) if n in added else batch.cells[own[n]] for n in columns}
            origin = f"{batch.origin} joined with {self._side.name}"
            yield Batch(cells, batch.row_names, origin, partial(self._joined_notation, batch.notation))
        if example and not self._checked:
            self._checked = True
            warnings.warn(
                f"{lost:,} of the {total:,} rows of {self.name} have no row in {self._side.name}, such as "
                f"one in which {self._shown(example)}. Their joined cells are empty.",
                stacklevel=2,
            )

    def check_some_match(self) -> None:
        batch = next(self._table.batches(self._keys))
        with self._database.cursor() as cursor:
            cursor.register("wanted", pa.table({"key": _key(batch, self._keys)}))
            if not cursor.execute("SELECT count(*) FROM wanted JOIN side USING (key)").fetchone()[0]:
                raise ValueError(
                    f"None of the first {len(batch):,} rows of {self.name} has a row in {self._side.name}. "
                    f"The key is {', '.join(self._keys)}. If that is right, check that both spell the ids "
                    f"alike.\n{naming_advice(self._side)}"
                )


def _key(batch: Batch, names: Sequence[str]) -> pa.Array:
    parts = [batch.ids(name) for name in names]
    key = pc.binary_join_element_wise(*(part.text() for part in parts), "\x1f")
    return pc.if_else(np.all([part.present() for part in parts], axis=0), key, None)
