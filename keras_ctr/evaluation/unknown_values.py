"""Reads rows to score in training's spelling, and stops at a column that has become almost wholly unknown."""

import dataclasses
import warnings
import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from keras_ctr._common.messages import on_command_line, option
from keras_ctr.events.event_rows import EventRows
from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX, UNKNOWN_INDEX, unknown_column
from keras_ctr.features.kinds.numeric import Knots, time_unit
from keras_ctr.features.quantiles import as_float32
from keras_ctr.features.reading import rows_per_batch
from keras_ctr.features.spelling import Spelling
from keras_ctr.features.vocabulary import Vocabulary, hashed_indices
from keras_ctr.tables import Batch, Source, Table, open_table
from keras_ctr.tables.categories import Categories
from keras_ctr.tables.source import fold

EXPIRING = "expiring"  # the table of a run that lists those columns
MANY_VALUES = 10  # Fewer may be a few new users, each with many rows.
_ALMOST_ALL = 0.9
_FEWEST_CELLS, _CELLS_OF_ONE_VALUE = 20, 200
_SMALL_VOCABULARY = 20
_MOST_EXAMPLES = 200
_SAMPLED_CELLS, _FEW_UNKNOWN = 128, 0.25

_facts: Any = weakref.WeakKeyDictionary()  # by vocabulary


@dataclasses.dataclass
class _Tally:
    cells: int = 0  # that are not empty
    empty: int = 0
    unknown: int = 0
    examples: dict[Any, None] = dataclasses.field(default_factory=dict)  # distinct unknown values

    def add(self, cells: int, empty: int, unknown: int, examples: np.ndarray) -> None:
        self.cells, self.empty, self.unknown = self.cells + cells, self.empty + empty, self.unknown + unknown
        if len(self.examples) < _MOST_EXAMPLES:
            self.examples |= dict.fromkeys(examples[:_MOST_EXAMPLES].tolist())


@dataclasses.dataclass(frozen=True)
class Known:
    """What training knew of one column.

    Attributes:
        name: The column.
        encoding: Its vocabulary, or its knots.
        spelling: Its values, unless they are hashed or are numbers.
        separator: Splits its cells, if they are lists.
        recurs: Whether most of a new table's values should be known. Those of a row number are not.
        filled: Whether it would be odd for every cell to be empty.
    """

    name: str
    encoding: Vocabulary | Knots | None
    spelling: Spelling | None = None
    separator: str | None = None
    recurs: bool = True
    filled: bool = False

    def read(self, batch: Batch, column: str, tally: _Tally) -> Any:
        """Counts the unknown cells, and returns the column in training's spelling."""
        if isinstance(self.encoding, Knots):
            numbers = as_float32(batch.numbers(column))
            lowest, highest = np.float32(self.encoding.knots[0]), np.float32(self.encoding.knots[-1])
            outside, filled = numbers[(numbers < lowest) | (numbers > highest)], np.sum(~np.isnan(numbers))
            tally.add(filled, len(numbers) - filled, len(outside), np.unique(outside))
            return batch.cells[column]
        lists = batch.lists(column, self.separator) if self.separator else None
        distinct, codes = cells = batch.ids(column) if lists is None else lists.items
        if self._is_plainly_known(cells, tally):
            return batch.cells[column]
        written, counts = distinct.to_numpy(zero_copy_only=False), np.bincount(codes, minlength=len(distinct))
        values = written if self.spelling is None else self.spelling.respelled(written, counts)
        unknown, empty = self._unknown(values), counts[values == ""].sum()
        # One example for each list, or one new user's history would pass for many values.
        shown = slice(None) if lists is None else np.unique(codes[lists.offsets[1:][lists.lengths() > 0] - 1])
        tally.add(len(codes) - empty, empty, counts[unknown].sum(), values[shown][unknown[shown]])
        if np.array_equal(values, written):
            return batch.cells[column]
        text = pa.array(values, pa.string()).take(codes)
        return text if lists is None else pa.LargeListArray.from_arrays(lists.offsets, text)

    def _is_plainly_known(self, cells: Categories, tally: _Tally) -> bool:
        """Counts by a sample, if that shows that no value needs respelling. Looking up all is slow."""
        if len(cells.values) < 2 * _SAMPLED_CELLS or (
            self.spelling and self.spelling.may_differ(cells.values)
        ):
            return False
        filled = cells.codes[cells.present()]
        sample = cells.values.take(np.random.default_rng(0).choice(filled, _SAMPLED_CELLS))
        if (share := self._unknown(sample.to_numpy(zero_copy_only=False)).mean()) > _FEW_UNKNOWN:
            return False
        tally.add(len(filled), len(cells.codes) - len(filled), round(share * len(filled)), np.empty(0))
        return True

    def _unknown(self, values: np.ndarray) -> np.ndarray:
        if self.spelling is not None:
            return self.spelling.unknown(values)
        hashed: Any = self.encoding
        bins = hashed_indices(values, hashed.hash_bins).numpy() if len(values) else np.zeros(0, int)
        return (hashed.counts[bins] == 0) & (values != "")

    def check(self, tally: _Tally, origin: str) -> None:
        """Refuses a column of unknown values in another format than training's. Others draw a warning."""
        where, rows = f"Column {self.name!r} of {origin}", tally.cells + tally.empty
        way_out = (
            option("allow_unknown", self.name) if on_command_line.get() else f"allow_unknown={[self.name]}"
        )
        if self.filled and rows >= _CELLS_OF_ONE_VALUE and not tally.cells:
            message = f"{where} is empty in all {rows:,} rows, but had values in training."
            warnings.warn(f"{message} If that is right, pass {way_out}.", stacklevel=2)
        if not self.recurs or tally.cells < _FEWEST_CELLS or tally.unknown < _ALMOST_ALL * tally.cells:
            return
        size = np.inf if self.spelling is None else len(self.spelling.values)
        message = f"{where} is {tally.unknown / tally.cells:.0%} unknown to the model: it holds "
        message += f"{some(tally.examples)}, and training had {self._examples()}."
        many = len(tally.examples) >= np.clip(size / 2, 2, MANY_VALUES)
        if many and self.spelling is not None and not self.spelling.could_be_new(tally.examples):
            raise ValueError(f"{message}\nWrite the values as in training. If they are new, pass {way_out}.")
        if many or (size <= _SMALL_VOCABULARY and tally.cells >= _CELLS_OF_ONE_VALUE):
            warnings.warn(f"{message} They are scored as new. If they are, pass {way_out}.", stacklevel=2)

    def _examples(self) -> str:
        if isinstance(self.encoding, Knots):
            return f"numbers from {self.encoding.knots[0]:g} to {self.encoding.knots[-1]:g}"
        return "others" if self.spelling is None else some(self.spelling.values)


def some(values: Iterable[Any]) -> str:
    """The first few values, for a message."""
    shown = [repr(value[:40]) if isinstance(value, str) else f"{value:g}" for value in islice(values, 4)]
    return ", ".join(shown[:3]) + " and others" * (len(shown) > 3)


def known_columns(schema: Schema) -> dict[str, Known]:
    """For each raw column whose encoding can tell a value that training never had."""
    found = {}
    for name in schema.raw_columns:
        if schema[name].kind == "text":  # Its vocabulary holds words, and new ones are to be expected.
            continue
        encoding, separator = schema.encoding(name), getattr(schema[name], "separator", None)
        if isinstance(encoding, Knots) and len(encoding.knots) > 1 and not time_unit(encoding.knots):
            found[name] = Known(name, encoding, filled=True)
        elif isinstance(encoding, Vocabulary) and (encoding.values or encoding.counts is not None):
            if encoding not in _facts:
                _facts[encoding] = _facts_of(encoding)
            spelling, recurs, filled = _facts[encoding]
            found[name] = Known(name, encoding, spelling, separator, recurs, filled and not separator)
    return found


def _facts_of(vocabulary: Vocabulary) -> tuple[Spelling | None, bool, bool]:
    """The `spelling`, `recurs` and `filled` of a `Known`."""
    spelling, counts = None if vocabulary.hash_bins else Spelling(vocabulary.values), vocabulary.counts
    if counts is None:
        return spelling, True, True
    # Good and Turing's estimate: new values come as often as those that were seen once.
    new, cells = counts[UNKNOWN_INDEX] + np.sum(counts[FIRST_VALUE_INDEX:] == 1), counts[UNKNOWN_INDEX:].sum()
    return spelling, 2 * new < cells, cells > _ALMOST_ALL * counts.sum()


def allowed_columns(names: Collection[str] | bool, columns: Collection[str]) -> list[str]:
    """The columns that an `allow_unknown` argument names."""
    if isinstance(names, bool):
        return list(columns) if names else []
    spelled = {fold(column): column for column in columns}
    names = [names] if isinstance(names, str) else names
    if wrong := [name for name in names if fold(name) not in spelled]:
        raise ValueError(
            f"{option('allow_unknown')} names {wrong[0]!r}, which the model does not read. "
            + unknown_column(wrong[0], columns)
        )
    return [spelled[fold(name)] for name in names]


class Recognised(Source):
    """A table in training's spelling. A column is checked when it has first been read to its end.

    Args:
        source: The rows.
        known: What training knew, by column.
        allowed: Columns that may be wholly unknown.
    """

    def __init__(self, source: Source, known: Mapping[str, Known], allowed: Iterable[str] = ()) -> None:
        super().__init__(source.name, source.columns)
        self._source, self._known, self._passed = source, known, set(allowed)
        self._by_folded_name = {fold(name): each for name, each in known.items()}

    @property
    def options(self) -> dict[str, Any]:
        return self._source.options

    def like(self, options: Mapping[str, Any]) -> Source:
        return Recognised(self._source.like(options), self._known, self._passed)

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        found = {name: self._known.get(name) or self._by_folded_name.get(fold(name)) for name in columns}
        watched = {name: (known, _Tally()) for name, known in found.items() if known}
        for batch in self._source.batches(columns, rows):
            cells = {name: known.read(batch, name, tally) for name, (known, tally) in watched.items()}
            yield dataclasses.replace(batch, cells={**batch.cells, **cells})
        for known, tally in watched.values():
            if known.name not in self._passed:
                known.check(tally, self.name)
                self._passed.add(known.name)


def recognised(table: Table, schema: Schema, allow_unknown: Collection[str] | bool) -> Source:
    """The rows for a model of this schema to score. Those that a run has read are recognised already."""
    source, allowed = open_table(table), allowed_columns(allow_unknown, schema)
    if isinstance(source, Recognised | EventRows):
        return source
    return Recognised(source, known_columns(schema), allowed)


def read_expiring(tables: Mapping[str, Source]) -> list[str]:
    return tables[EXPIRING].to_frame()["column"].tolist() if EXPIRING in tables else []


def expiring_columns(held_out: Source, schema: Schema) -> list[str]:
    """The columns whose values recur in training, but are mostly new in the held-out rows."""
    watched = {name: (known, _Tally()) for name, known in known_columns(schema).items() if known.recurs}
    for batch in held_out.batches(watched, rows_per_batch(schema)) if watched else ():
        for name, (known, tally) in watched.items():
            known.read(batch, name, tally)
    return [name for name, (_, tally) in watched.items() if 2 * tally.unknown > tally.cells]
