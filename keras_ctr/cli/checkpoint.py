"""The state of one model's training, in one file that is replaced whole or not at all."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass
class Progress:
    """How far a model's training has come.

    Attributes:
        epochs: For each finished epoch, its training loss, learning rate and validation metrics.
        best_epoch: The epoch whose weights are kept, counted from 1.
        best_score: Its validation AUC, or its negated RMSE.
        stale_epochs: Epochs since the last real gain.
    """

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float = -np.inf
    stale_epochs: int = 0
    seconds: float = 0.0
    best_weights: list[np.ndarray] = field(default_factory=list)


def save_checkpoint(path: Path, progress: Progress, variables: Sequence[Any]) -> None:
    """The path names this release, so the layout needs no version of its own."""
    record = {**vars(progress), "best_weights": len(progress.best_weights)}
    arrays = [*(variable.numpy() for variable in variables), *progress.best_weights]
    partial = path.with_suffix(".partial")
    with partial.open("wb") as file:
        np.savez(file, *arrays, progress=json.dumps(record))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def restore_checkpoint(path: Path, variables: Sequence[Any]) -> Progress:
    with np.load(path, allow_pickle=False) as stored:
        record = json.loads(str(stored["progress"]))
        for index, variable in enumerate(variables):
            variable.assign(stored[f"arr_{index}"])
        best = [stored[f"arr_{len(variables) + index}"] for index in range(record.pop("best_weights"))]
    return Progress(**record, best_weights=best)
