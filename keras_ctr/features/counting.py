"""Counts the rows that hold each value, in memory that grows with the values and not with the rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.features.base import FIRST_VALUE_INDEX, MISSING_INDEX, UNKNOWN_INDEX
from keras_ctr.features.vocabulary import MAX_VOCABULARY_SIZE, Vocabulary, hashed_indices
from keras_ctr.tables import Batch, Categories, Lists

Cells = Sequence[Categories | Lists]  # a column, then its histories


class ValueCounter:
    """Learns the vocabulary of a column and its histories, or extends the `known` one."""

    def __init__(
        self, names: list[str], min_count: int, max_size: int | None, known: Vocabulary | None
    ) -> None:
        self._names, self._min_count, self._max_size = names, min_count, max_size
        self._known = known or Vocabulary()
        self._rows = self._empty_lists = 0
        self._values: list[pa.Array] = []
        self._counts: list[np.ndarray] = []

    def add(self, by_name: Mapping[str, Categories | Lists], batch: Batch) -> None:
        cells = [by_name[name] for name in self._names]
        self._rows += len(batch)
        self._empty_lists += _empty_lists(cells)
        values, slots = _distinct([_items(column).values for column in cells])
        counts = _rows_holding(cells, slots, len(values))
        self._values.append(values.filter(counts > 0))
        self._counts.append(counts[counts > 0])
        # Merging only when the new counts outnumber the merged ones keeps the total work linear.
        if sum(map(len, self._values[1:])) > max(len(self._values[0]), 100_000) or len(self._values) > 500:
            self._merge()

    def result(self) -> Vocabulary:
        self._merge()
        values, counts = self._values[0], self._counts[0]
        totals = np.zeros(self._known.size, np.int64)
        if self._known.counts is not None:
            totals += self._known.counts
        # The two empty strings stand at the indices of missing and unknown; the first one is found.
        indices = pc.index_in(values, pa.array(["", "", *self._known.values], values.type))
        new = np.asarray(indices.is_null())
        totals[indices.drop_null().to_numpy()] += counts[~new]
        totals[MISSING_INDEX] += self._empty_lists

        found = pa.table({"value": values.filter(new), "count": counts[new]})
        found = found.filter(pc.field("count") >= self._min_count)
        found = found.sort_by([("count", "descending"), ("value", "ascending")])
        room = (self._max_size or MAX_VOCABULARY_SIZE) - len(self._known.values)
        kept_counts = found["count"].to_numpy()[:room]
        # Exact for one value a row. A row of several rare values counts more than once, hence the cap.
        totals[UNKNOWN_INDEX] += min(counts[new].sum() - kept_counts.sum(), self._rows)
        return Vocabulary(
            [*self._known.values, *found["value"][:room].to_pylist()], np.concatenate([totals, kept_counts])
        )

    def _merge(self) -> None:
        values, slots = _distinct([part.cast(pa.large_string()) for part in self._values])
        if len(values) > MAX_VOCABULARY_SIZE:
            raise ValueError(
                f"Column {self._names[0]!r} has more than {MAX_VOCABULARY_SIZE:,} distinct values, which "
                "is the limit for a vocabulary. Hash it, as in Categorical(hash_bins=1_000_000)."
            )
        counts = np.bincount(np.concatenate(slots), np.concatenate(self._counts), len(values))
        self._values, self._counts = [values], [counts.astype(np.int64)]


class BinCounter:
    """Counts the rows that fall in each bin of a hashed column."""

    def __init__(self, names: list[str], bins: int, known: Vocabulary | None) -> None:
        self._names, self._bins = names, bins
        self._counts = np.zeros(FIRST_VALUE_INDEX + bins, np.int64)
        if known is not None and known.counts is not None:
            self._counts += known.counts

    def add(self, by_name: Mapping[str, Categories | Lists], batch: Batch) -> None:
        cells = [by_name[name] for name in self._names]
        hashed = [hashed_indices(column.distinct_bytes(), self._bins).numpy() for column in cells]
        indices, slots = _distinct([pa.array(part) for part in hashed])
        self._counts[indices.to_numpy()] += _rows_holding(cells, slots, len(indices))
        self._counts[MISSING_INDEX] += _empty_lists(cells)

    def result(self) -> Vocabulary:
        return Vocabulary(counts=self._counts, hash_bins=self._bins)


def _items(column: Categories | Lists) -> Categories:
    return column.items if isinstance(column, Lists) else column


def _empty_lists(cells: Cells) -> int:
    return int(np.sum(cells[0].lengths() == 0)) if isinstance(cells[0], Lists) else 0


def _distinct(parts: list[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """The distinct values of all parts, and for each part the slots of its values among them."""
    encoded = pc.dictionary_encode(pa.concat_arrays(parts))
    ends = np.cumsum([len(part) for part in parts])
    return encoded.dictionary, np.split(encoded.indices.to_numpy(), ends[:-1])


def _rows_holding(cells: Cells, slots: list[np.ndarray], size: int) -> np.ndarray:
    """For each slot, the number of rows that hold it in any of the columns, once or more."""
    if len(cells) == 1 and isinstance(cells[0], Categories):
        return np.bincount(slots[0][cells[0].codes], minlength=size)
    pairs = []
    for column, slot in zip(cells, slots, strict=True):
        rows = column.rows() if isinstance(column, Lists) else np.arange(len(column.codes))
        pairs.append(rows * size + slot[_items(column).codes])
    ordered = np.sort(np.concatenate(pairs))
    return np.bincount(ordered[np.diff(ordered, prepend=-1) != 0] % max(size, 1), minlength=size)
