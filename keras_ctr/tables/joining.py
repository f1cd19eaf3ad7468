"""A table with the columns of a side table, such as users or items, added by key."""

import warnings
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.cells import is_list, is_text, to_arrow
from keras_ctr.tables.numbers import as_plain_numbers
from keras_ctr.tables.scratch import Scratch, write_parquet
from keras_ctr.tables.source import Source, find_columns, fold


def shared_columns(table: Source, side: Source) -> list[str]:
    """The key of a join: the columns that both tables have."""
    own = set(map(fold, table.columns))
    keys = [name for name in side.columns if fold(name) in own]
    if not keys:
        raise ValueError(
            f"{side.name} cannot be joined, since none of its columns ({', '.join(side.columns[:20])}) is "
            f"in {table.name}. Give the key the same name in both."
        )
    if len(keys) == len(side.columns):
        raise ValueError(f"{side.name} has no column that {table.name} lacks, so a join would add nothing.")
    return keys


def portable(table: Source, as_written: Collection[str] = ()) -> Iterator[pa.Table]:
    """The rows in Arrow types that stay the same from batch to batch, and need no file options."""

    def cells(batch: Batch, name: str) -> pa.Array:
        array = batch.arrow(name)
        if is_text(array.type):
            return array if name in as_written else as_plain_numbers(array, batch.decimal)
        stays = is_list(array.type) or pa.types.is_floating(array.type)
        return array if stays else batch.categories(name).text()

    for batch in table.batches():
        yield pa.table({name: cells(batch, name) for name in table.columns})


class Joined(Source):
    """Each row of `table`, in order, with the other columns of the row of `side` that has its key.

    Keys are compared as categories are. Both tables may be larger than memory.
    """

    def __init__(self, table: Source, side: Source, keys: Sequence[str]) -> None:
        own = set(map(fold, table.columns))
        self._added = [name for name in side.columns if fold(name) not in own and name not in keys]
        super().__init__(table.name, [*table.columns, *self._added])
        self._table, self._side, self._keys = table, side, list(map(table.spelled, keys))
        self._scratch, self._checked = Scratch(), False
        self._database = self._scratch.connect()
        write_parquet(self._side_rows(), path := self._scratch.folder / "side.parquet")
        self._database.execute("CREATE TABLE side AS SELECT DISTINCT * FROM read_parquet(?)", [str(path)])
        query = "SELECT key, count(*) FROM side GROUP BY key HAVING count(*) > 1 ORDER BY key LIMIT 1"
        if repeated := self._database.execute(query).fetchone():
            raise ValueError(
                f"{side.name} has {repeated[1]} different rows in which {self._shown(repeated[0])}, so it is "
                f"not clear which to join to {table.name}. Keep one row for each key."
            )

    def _side_rows(self) -> Iterator[pa.Table]:
        for cells in portable(self._side, list(map(self._side.spelled, self._keys))):
            keys = {name: cells[self._side.spelled(name)] for name in self._keys}
            key = self._key(Batch(keys, np.arange(len(cells)), self._side.name))
            rows = {"key": key, **{f"c{n}": cells[name] for n, name in enumerate(self._added)}}
            yield pa.table(rows).filter(key.is_valid())

    def _key(self, batch: Batch) -> pa.Array:
        parts = [batch.categories(name) for name in self._keys]
        key = pc.binary_join_element_wise(*(part.text() for part in parts), "\x1f")
        return pc.if_else(np.all([part.present() for part in parts], axis=0), key, None)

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
            keys = self._key(batch).dictionary_encode(null_encoding="encode")
            with self._database.cursor() as cursor:
                cursor.register(
                    "wanted", pa.table({"key": keys.dictionary, "place": range(len(keys.dictionary))})
                )
                found = pa.table(cursor.sql(query)).take(keys.indices)
            missed = keys.dictionary_decode().filter(~np.asarray(found["found"])).drop_null()
            total, lost = total + len(batch), lost + len(missed)
            example = example or (missed[0].as_py() if len(missed) else None)
            cells = {n: to_arrow(found[added[n]]) if n in added else batch.cells[own[n]] for n in columns}
            yield Batch(
                cells, batch.row_names, f"{batch.origin} joined with {self._side.name}", batch.decimal
            )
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
            cursor.register("wanted", pa.table({"key": self._key(batch)}))
            if not cursor.execute("SELECT count(*) FROM wanted JOIN side USING (key)").fetchone()[0]:
                raise ValueError(
                    f"None of the first {len(batch):,} rows of {self.name} has a row in {self._side.name}. "
                    f"The key is every column that both have: {', '.join(self._keys)}. Rename any that is "
                    "not part of it, and check that both spell the ids alike."
                )
