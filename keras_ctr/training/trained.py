"""What training a click model or a recommender gives."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras

from keras_ctr.tables import Source


class Trained(NamedTuple):
    """A measured model.

    Attributes:
        model: In float32, and not compiled.
        metrics: Its part of `metrics.json`, with the `verdict`.
        draw_report: Gives the report's HTML for the run's whole metrics.
        rows: For "train", "valid" and "test", the number of `rows` and of `positives`.
        tables: What a run must keep for this model's later scoring and updates, by name.
    """

    model: keras.Model
    metrics: dict[str, Any]
    draw_report: Callable[[dict[str, Any]], str]
    rows: dict[str, dict[str, int]]
    tables: dict[str, Source]
