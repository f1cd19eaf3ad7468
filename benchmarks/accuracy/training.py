"""Trains one model with one seed, keeps its best epoch on validation, and scores the test set once."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score, root_mean_squared_error

import keras_ctr as ctr
from benchmarks.accuracy.averaging import WeightAverage
from benchmarks.accuracy.encoded import Encoded, Split, load
from keras_ctr.features.encodings import digest


@dataclass(frozen=True)
class Recipe:
    """A model and how to train it. The learning rate falls along a cosine."""

    model: str
    options: dict[str, Any]
    learning_rate: float
    batch_size: int
    epochs: int
    table_decay: float | None = None
    final_rate: float = 0.0  # as a share of the first
    averaged_epochs: float = 0.0  # if set, what is scored is a moving average of the weights


def quality(model: Any, split: Split, metric: str) -> float:
    inputs, labels = split
    scores = model.predict(inputs, batch_size=4096, verbose=0)
    if metric == "RMSE":
        return float(root_mean_squared_error(2 * labels - 1, np.clip(scores, -1, 1)))
    return float(roc_auc_score(labels, scores))


def train(recipe: Recipe, data: Encoded, metric: str, seed: int) -> tuple[Any, list[float]]:
    """The model at its best epoch, and the validation figure of each epoch."""
    import keras

    inputs, labels = data.train
    task, loss, targets = (
        ("regression", "mse", 2 * labels - 1) if metric == "RMSE" else ("binary", "bce", labels)
    )
    model = getattr(ctr.models, recipe.model)(data.schema, task=task, **recipe.options)

    steps = len(labels) // recipe.batch_size
    schedule = keras.optimizers.schedules.CosineDecay(
        recipe.learning_rate, steps * recipe.epochs, alpha=recipe.final_rate
    )
    optimizer = ctr.optimizers.LazyAdam(schedule, weight_decay=recipe.table_decay)
    optimizer.exclude_from_weight_decay([w for w in model.trainable_weights if w.name != "embeddings"])
    model.compile(optimizer, loss)

    def batches() -> Any:
        random = np.random.default_rng(seed)
        while True:
            for rows in random.permutation(len(labels))[: steps * recipe.batch_size].reshape(steps, -1):
                yield {name: values[rows] for name, values in inputs.items()}, targets[rows]

    curve: list[float] = []
    best: list[np.ndarray] = []

    average = WeightAverage(model, recipe.averaged_epochs * steps) if recipe.averaged_epochs else None

    def validate(epoch: int, logs: Any) -> None:
        latest = model.get_weights()
        model.set_weights(average.weights if average else latest)
        curve.append(quality(model, data.valid, metric))
        if curve[-1] == best_of(curve, metric):
            best[:] = model.get_weights()
        model.set_weights(latest)

    callback = keras.callbacks.LambdaCallback(
        on_epoch_end=validate, on_train_batch_end=average.after_step if average else None
    )
    model.fit(
        batches(), steps_per_epoch=steps, epochs=recipe.epochs, callbacks=[callback], shuffle=False, verbose=0
    )
    model.set_weights(best)
    return model, curve


def best_of(curve: list[float], metric: str) -> float:
    return min(curve) if metric == "RMSE" else max(curve)


def run(
    recipe: Recipe, protocol: str, metric: str, seed: int, folder: Path, score_test: bool
) -> dict[str, Any]:
    import keras

    keras.utils.set_random_seed(seed)
    data = load(protocol, folder)
    started = time.process_time()
    model, curve = train(recipe, data, metric, seed)
    return {
        "seconds": time.process_time() - started,
        "curve": curve,
        "validation": best_of(curve, metric),
        "test": quality(model, data.test, metric) if score_test else None,
        "backend": keras.backend.backend(),
    }


def run_once(
    recipe: Recipe, protocol: str, metric: str, seed: int, folder: Path, score_test: bool
) -> dict[str, Any]:
    """As `run`, but the result is kept in the folder and never computed twice."""
    kept = folder / "runs" / f"{digest([protocol, metric, repr(recipe), seed, score_test])}.json"
    if not kept.exists():
        result = run(recipe, protocol, metric, seed, folder, score_test)
        kept.parent.mkdir(exist_ok=True)
        kept.write_text(json.dumps(result))
    return json.loads(kept.read_text())
