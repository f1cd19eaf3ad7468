"""One category a row, and what all kinds with a vocabulary share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import FIRST_VALUE_INDEX, Column, Columns, Encoding
from keras_ctr.features.vocabulary import MAX_VOCABULARY_SIZE, Vocabulary, VocabularyOutline


@dataclass(frozen=True, kw_only=True)
class Indexed(Column):
    """A column whose values each get a row of the embedding table."""

    min_count: int = 1
    max_size: int | None = None
    hash_bins: int | None = None

    vocabulary = Vocabulary

    def __post_init__(self) -> None:
        self._check_count("min_count", 1, 2**31)
        self._check_count("max_size", 1, MAX_VOCABULARY_SIZE, optional=True)
        self._check_count("hash_bins", 1, MAX_VOCABULARY_SIZE, optional=True)
        if self.hash_bins and (self.min_count, self.max_size) != (type(self).min_count, type(self).max_size):
            raise ValueError(
                f"{type(self).__name__} got hash_bins together with min_count or max_size, "
                "but a hashed column has no vocabulary to trim. Pass one or the other."
            )

    def first_encoding(self) -> Encoding | None:
        return self.vocabulary(hash_bins=self.hash_bins) if self.hash_bins else None

    def needs(self, name: str, columns: Columns) -> list[str]:
        """The column and its histories, but none of behavior.

        A clicked item is in all of its user's later behavior. If that earned it an embedding, training would
        tell the clicked rows by their having one.
        """
        behavior = {kind.sequence for kind in columns.values() if kind.kind == "event_times"}
        histories = [other for other, kind in columns.items() if other != name and kind.owner(other) == name]
        return [name, *(other for other in histories if columns[other].sequence not in behavior)]

    def learner(self, name: str, columns: Columns, known: Vocabulary | None, label: str | None) -> Any:
        from keras_ctr.features.counting import BinCounter, ValueCounter

        names = self.needs(name, columns)
        if self.hash_bins:
            return BinCounter(names, self.hash_bins, known)
        return ValueCounter(names, self.min_count, self.max_size, known)

    def load_encoding(self, record: dict[str, Any]) -> Encoding:
        return VocabularyOutline(**record) if "fingerprint" in record else self.vocabulary(**record)

    def describe(self, encoding: Encoding) -> str:
        size = encoding.size - FIRST_VALUE_INDEX
        return f"hashed into {size:,} bins" if self.hash_bins else f"{size:,} values"


@dataclass(frozen=True, kw_only=True)
class Categorical(Indexed):
    """One id or category a row. Values are compared as text, with `7`, `7.0` and `"7"` as one value.

    Args:
        min_count: Values held by fewer training rows than this are treated as unknown.
        max_size: Keep at most this many values, the most frequent first.
        hash_bins: Hash values into this many bins and keep no vocabulary.
    """

    kind = "categorical"
    is_id = True

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        return {name: batch.ids(name)}

    def plain(self, batch: Any, name: str) -> Any:
        return batch.ids(name).text()

    def spread(self, cells: Any, encoded: np.ndarray) -> np.ndarray:
        return encoded[cells.codes]

    def request(self, cells: Any) -> np.ndarray:
        return self.spread(cells, cells.values.to_numpy(zero_copy_only=False))

    def shown(self, cells: Any) -> np.ndarray:
        return self.request(cells)[:, None]

    def examples(self, encoding: Vocabulary) -> list[Any]:
        return [*(*encoding.values[:2], "a", "b")[:2], "unseen", None]
