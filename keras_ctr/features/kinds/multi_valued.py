"""Several categories a row, and what all kinds of lists share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import Column, Columns, Tensor
from keras_ctr.features.kinds.categorical import Categorical, Indexed
from keras_ctr.features.vocabulary import Vocabulary

MAX_VALUES_PER_CELL = 1_000


class Listed(Column):
    """A column with a list of categories in each cell."""

    separator: str
    is_list = True

    def list_shape(self) -> tuple[int | None, ...]:
        return (None,)

    def plain(self, batch: Any, name: str) -> Any:
        return batch.lists(name, self.separator).arrow()

    def spread(self, cells: Any, encoded: np.ndarray) -> np.ndarray:
        return cells.padded(encoded, *self.list_shape())

    def request(self, cells: Any) -> np.ndarray:
        return cells.padded(cells.items.values.to_numpy(zero_copy_only=False), fill="")

    def examples(self, encoding: Vocabulary) -> list[Any]:
        first, second, unseen, _ = Categorical().examples(encoding)
        return [[second, first], [first], [unseen, second], []]

    def _texts(self, cells: Any) -> list[np.ndarray]:
        return np.split(cells.items.text().to_numpy(zero_copy_only=False), cells.offsets[1:-1])


@dataclass(frozen=True)
class MultiValued(Listed, Indexed):
    """Several categories a row, such as genres or tags. Their embeddings are averaged.

    Args:
        separator: Splits cells that are text. Cells may also be lists.
        min_count: As for `Categorical`.
        max_size: As for `Categorical`.
        hash_bins: As for `Categorical`.
    """

    separator: str = "|"

    kind = "multi_valued"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_text("separator")

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        """A cell loses its missing items."""
        lists = batch.lists(name, self.separator)
        lists = lists.filter(lists.items.present())
        longest = int(lists.lengths().argmax())
        if lists.lengths()[longest] > MAX_VALUES_PER_CELL:
            raise ValueError(
                f"Column {name!r} has {lists.lengths()[longest]:,} values in {batch.where(longest)}, and the "
                f"limit for a multi-valued cell is {MAX_VALUES_PER_CELL:,}. Keep the most telling ones."
            )
        return {name: lists}

    def arrange(self, encoded: Mapping[str, Tensor], name: str, columns: Columns) -> dict[str, Tensor]:
        import tensorflow as tf

        return {name: tf.pad(encoded[name], [[0, 0], [0, tf.maximum(0, 1 - tf.shape(encoded[name])[1])]])}

    def shown(self, cells: Any) -> np.ndarray:
        return np.array([[self.separator.join(cell)] for cell in self._texts(cells)], object)
