"""The key by which a side table is joined: as the user names it, or as the two tables show it."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr._common.messages import on_command_line
from keras_ctr.tables.batch import Batch
from keras_ctr.tables.cells import matches
from keras_ctr.tables.opening import Table, open_table
from keras_ctr.tables.scratch import Scratch, write_parquet
from keras_ctr.tables.source import Source, View, fold

_MAX_COLUMNS_TRIED = 6
_ROWS_TO_SHOW_A_KEY = 20  # In fewer rows, one part of a key is unique by chance.
_NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])(id|key|user|item))$|[a-z]I[dD]$")


class Join(View):
    """A side table and its key, for `join=`. Needed only where the tables do not show the key.

    Args:
        table: The side table.
        on: The key's column, or a list of its columns. Where the two tables call it differently, a dict
            from the name in the rows to the name in the side table.

    Examples:
        >>> artists = Join({"id": [51], "name": ["Duran Duran"]}, on={"artistID": "id"})
        >>> artists.keys
        ['artistID=id']
    """

    def __init__(self, table: Table, on: str | Sequence[str] | Mapping[str, str]) -> None:
        super().__init__(open_table(table))
        pairs = [f"{ours}={theirs}" for ours, theirs in on.items()] if isinstance(on, Mapping) else on
        self.keys = [pairs] if isinstance(pairs, str) else list(pairs)
        if not self.keys:
            raise ValueError(f"on must name at least one column of {self.name}.")


def split_key(key: str, side: Source) -> tuple[str, str]:
    """A key's name in the rows and in the side table, from `item_id` or `artistID=id`."""
    if "=" not in key or fold(key) in map(fold, side.columns):
        return key, key
    ours, _, theirs = key.partition("=")
    return ours.strip(), theirs.strip()


def naming_advice(side: Source) -> str:
    example = f"--join {side.name}:item_id=id" if on_command_line.get() else None
    example = example or "join=ctr.Join(table, on={'item_id': 'id'})"
    return f"Name the key in the rows and in the side table, as in {example}."


def find_keys(table: Source, side: Source) -> list[str]:
    """The fewest shared columns that tell the side table's rows apart and find the most of them."""
    if isinstance(side, Join):
        return side.keys
    own = set(map(fold, table.columns))
    shared = [name for name in side.columns if fold(name) in own]
    if not shared:
        raise ValueError(
            f"{side.name} cannot be joined, since none of its columns ({', '.join(side.columns[:20])}) is "
            f"in {table.name}. {naming_advice(side)}"
        )
    if len(shared) == len(side.columns):
        raise ValueError(f"{side.name} has no column that {table.name} lacks, so a join would add nothing.")
    if len(shared) == 1:
        _check_not_a_row_number(table, side, shared[0])
        return shared
    candidates = _candidates(table, side, shared)
    ids = {name for name in shared if _NAMED_AS_ID.search(name)}
    # Sparse pairs of users and items may name each user once, and are still keyed by both.
    candidates = [one for one in candidates if ids <= {*one.names} or one.covers_the_rows]
    best = max((one for one in candidates if one.unique == 1), key=lambda one: one.found, default=None)
    # A key with a few conflicting rows is still the key: the join then names those rows.
    flawed = [one for one in candidates if one.unique > 0.9 and one.found > 2 * (best.found if best else 0)]
    return flawed[0].names if flawed else best.names if best else shared


def _check_not_a_row_number(table: Source, side: Source, key: str) -> None:
    """In a database's export, each table's `id` is its own, and the key is a column such as `item_id`."""
    others = [name for name in table.columns if _NAMED_AS_ID.search(name) and fold(name) != "id"]
    if fold(key) != "id" or not others:
        return
    rows, known = next(table.batches([key, *others])), _text(next(side.batches([key])), key)
    found = {name: np.mean(pc.is_in(_text(rows, name), known)) for name in rows.cells}
    better = [name for name in others if found[name] > max(found[key], 0.9)]
    if better and len(rows.categories(key).values) == len(rows):
        raise ValueError(
            f"The only column that {side.name} shares with {table.name} is {key!r}, but that seems to number "
            f"the rows, and {' or '.join(better)} may be the key. {naming_advice(side)}"
        )


class _Candidate(NamedTuple):
    names: list[str]
    unique: float  # Distinct keys for each distinct row of the side table.
    found: float  # The share of the first rows that have a row in the side table.
    covers_the_rows: bool


def _candidates(table: Source, side: Source, shared: list[str]) -> list[_Candidate]:
    """How well each combination of the shared columns would do as the key."""

    def texts(batch: Batch, names: Sequence[str]) -> pa.Table:
        return pa.table({f"c{number}": _text(batch, name) for number, name in enumerate(names)})

    names = shared + [name for name in side.columns if name not in shared]
    scratch = Scratch()
    write_parquet(
        (texts(batch, names) for batch in side.batches(names)), path := scratch.folder / "side.parquet"
    )
    first, candidates = texts(next(table.batches(shared)), shared), []
    combinations = _combinations(next(side.batches(shared)))
    with scratch.connect() as database:
        database.execute("CREATE TABLE side AS SELECT DISTINCT * FROM read_parquet(?)", [str(path)])
        database.register("wanted", first)
        for positions in combinations:
            key = ", ".join(f"c{at}" for at in positions)
            filled = " AND ".join(f"c{at} <> ''" for at in positions)
            rows, keys, found = database.execute(
                f"WITH keyed AS (SELECT {key} FROM side WHERE {filled}) SELECT (SELECT count(*) FROM keyed), "
                f"(SELECT count(*) FROM (SELECT DISTINCT * FROM keyed)), "
                f"(SELECT count(*) FROM wanted SEMI JOIN keyed USING ({key}))"
            ).fetchone()
            covers = rows >= _ROWS_TO_SHOW_A_KEY and 2 * found >= len(first)
            chosen = [shared[at] for at in sorted(positions)]
            candidates.append(_Candidate(chosen, keys / max(rows, 1), found / len(first), covers))
    return candidates


def _combinations(shared: Batch) -> list[Sequence[int]]:
    """The positions of a few of these columns, the fewest first, and then of all of them."""
    names = list(shared.cells)
    ids = [at for at, name in enumerate(names) if _NAMED_AS_ID.search(name)]
    # A column with fractions, such as a mean rating, is unique by chance.
    whole = [at for at, name in enumerate(names) if not matches(_text(shared, name), r"^-?\d*\.\d+$").any()]
    likely = list(dict.fromkeys(ids + whole))[:_MAX_COLUMNS_TRIED]
    few = (one for size in (1, 2, 3) for one in itertools.combinations(likely, size))
    return [*few, range(len(names))]


def _text(batch: Batch, name: str) -> pa.Array:
    cells = batch.arrow(name)
    if pa.types.is_nested(cells.type):  # A list is no key.
        return pa.array(np.full(len(batch), ""))
    return batch.categories(name).text()
