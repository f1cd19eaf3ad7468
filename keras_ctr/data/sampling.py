"""Training on a share of the rows without a click, and the correction that undoes it."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from keras_ctr._common.messages import option
from keras_ctr.tables import Batch, Source

# A header is stripped of its spaces, so no file has this column.
OFFSET = " offset"


def sampling_shift(rate: float) -> float:
    """What to add to the logit of rows that kept a share `rate` of their negatives (He et al., ADKDD 2014).

    Sampling divides the odds of a click by that share. Training takes this shift off the model's logit, and
    `calibrate` and the export add it with a `layers.Calibration`.
    """
    return math.log(rate)


def down_sampled(
    train: Source, valid: Source, tasks: Mapping[str, str], rate: float, seed: int
) -> tuple[Source, Source]:
    """Keeps a share of the training rows without a click. Their `OFFSET` makes up for it in the logit."""
    if list(tasks.values()) != ["binary"]:
        raise ValueError(
            f"{option('negative_sample_rate')} is for a table with one label of clicks. Drop it."
        )
    (label,) = tasks
    clicked = np.concatenate([batch.labels(label) > 0 for batch in train.batches([label])])
    kept = clicked | (np.random.default_rng(seed).random(len(clicked), np.float32) < rate)
    return _WithOffset(train.subset(kept.__getitem__), -sampling_shift(rate)), _WithOffset(valid, 0.0)


class _WithOffset(Source):
    def __init__(self, rows: Source, offset: float) -> None:
        super().__init__(rows.name, rows.columns)
        self._rows, self._offset = rows, offset

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        for batch in self._rows.batches([name for name in columns if name != OFFSET], rows):
            yield dataclasses.replace(
                batch, cells={**batch.cells, OFFSET: pa.repeat(self._offset, len(batch))}
            )
