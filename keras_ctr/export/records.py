"""What a version says of how it was made."""

import datetime
import hashlib
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_ctr._common import __version__
from keras_ctr.export.versions import RECORD_VERSION, read_records


def record_of(model: keras.Model, base: Path, negative_sample_rate: float | None) -> dict[str, Any]:
    weights, records = fingerprint(model), read_records(base)
    if negative_sample_rate is None:
        negative_sample_rate = _remembered_rate(weights, base)
    last = records[max(records)].get("negative_sample_rate", 1) if records else 1
    if negative_sample_rate is None and last != 1:
        warnings.warn(
            f"The last version in {base} has negative_sample_rate={last}, and this one has none. If this "
            "model was also trained on sampled rows, its scores are too high: export it again with the rate.",
            stacklevel=4,
        )
    return {
        "format_version": RECORD_VERSION,
        "keras_ctr_version": __version__,
        "created": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "model": model.name,
        "weights": weights,
        "negative_sample_rate": 1.0 if negative_sample_rate is None else float(negative_sample_rate),
    }


def fingerprint(model: keras.Model) -> str:
    """Of what the model has learned, whatever the order of its layers."""
    parts = sorted(
        hashlib.sha256(np.ascontiguousarray(w.numpy()).data).digest() for w in model.trainable_weights
    )
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _remembered_rate(weights: str, base: Path) -> float | None:
    same = [record for record in read_records(base).values() if record.get("weights") == weights]
    return same[-1]["negative_sample_rate"] if same else None


def refuse_untrained(model: keras.Model, base: Path) -> None:
    """Training moves every bias away from 0."""
    biases = [weight.numpy() for weight in model.weights if weight.name == "bias"]
    if (base.parent / "run.json").exists() and read_records(base) and biases and not any(map(np.any, biases)):
        raise ValueError(
            f"Model {model.name!r} has not been trained, and in {base} it would at once take the place of a "
            "run's model. Train it first, or export it to another folder."
        )
