"""Lazy views of some of a table's rows, chosen by their labels."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from keras_ctr._common.messages import option
from keras_ctr.data.holding_out import Part
from keras_ctr.events.event_rows import OFFSET
from keras_ctr.events.recipe import Recipe
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.labels import labels_or_nan


def with_label(part: Part, label: str, task: str) -> Part:
    """The rows in which one of several labels is not empty."""
    if part.labels[label].share == 1:
        return part
    known = np.concatenate(
        [~np.isnan(labels_or_nan(batch, label, task)) for batch in part.source.batches([label])]
    )
    return part._replace(source=part.source.subset(known.__getitem__), rows=int(known.sum()))


def down_sampled(train: Source, valid: Source, recipe: Recipe, rate: float) -> tuple[Source, Source]:
    """Keeps a share of the training rows without a click. Their `OFFSET` makes up for it in the logit."""
    if recipe.tasks != {recipe.label: "binary"} or recipe.negatives:
        raise ValueError(
            f"{option('negative_sample_rate')} is for a table with one label of clicks. Drop it."
        )
    clicked = np.concatenate([batch.labels(recipe.label) > 0 for batch in train.batches([recipe.label])])
    kept = clicked | (np.random.default_rng(recipe.seed).random(len(clicked), np.float32) < rate)
    return _WithOffset(train.subset(kept.__getitem__), -math.log(rate)), _WithOffset(valid, 0.0)


class _WithOffset(Source):
    def __init__(self, rows: Source, offset: float) -> None:
        super().__init__(rows.name, rows.columns)
        self._rows, self._offset = rows, offset

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for batch in self._rows.batches([name for name in columns if name != OFFSET], rows):
            yield dataclasses.replace(
                batch, cells={**batch.cells, OFFSET: pa.repeat(self._offset, len(batch))}
            )
