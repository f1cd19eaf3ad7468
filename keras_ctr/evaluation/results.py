"""What a run found, as `metrics.json` and as the table that `train` prints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr.data.recipe import Recipe, sample_rows
from keras_ctr.evaluation.comparison import paired_intervals
from keras_ctr.evaluation.explanation import explain
from keras_ctr.evaluation.metrics import Outcomes, collect_outcomes, summarize
from keras_ctr.evaluation.tracing import has_attention
from keras_ctr.features import Schema
from keras_ctr.tables import Source

_ROWS_TO_EXPLAIN = 2_000
_EVENTS_IN_EXAMPLE = 12
METRIC_NAMES = {
    "auc": "AUC",
    "log_loss": "log loss",
    "gauc": "GAUC",
    "predicted_over_observed": "predicted/observed",
    "rmse": "RMSE",
    "mae": "MAE",
}


@dataclass
class Result:
    """One trained model, without its weights.

    Attributes:
        outcomes: Its scores on the test rows.
        valid_outcomes: The same on the validation rows.
        attention: Its average attention on test rows, if it has attention.
        example: Its attention over the history of one test row, if it attends to histories.
        gain: Its test AUC less the first model's, or the first model's RMSE less its own.
        gain_interval: A 95% interval for `gain`.
        blend: For a blend, the weight of each member.
    """

    name: str
    valid: dict[str, float]
    test: dict[str, float]
    parameters: int
    seconds: float
    best_epoch: int
    epochs: list[dict[str, float]]
    outcomes: Outcomes
    valid_outcomes: Outcomes
    attention: pd.DataFrame | None = None
    example: pd.DataFrame | None = None
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None
    blend: dict[str, float] | None = None

    def to_record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_STORED}


_NOT_STORED = ("name", "outcomes", "valid_outcomes", "attention", "example")


def merit(metrics: Mapping[str, float]) -> float:
    """The figure that models and epochs are chosen by. Higher is better."""
    return metrics["auc"] if "auc" in metrics else -metrics["rmse"]


def measure(
    name: str,
    model: keras.Model,
    recipe: Recipe,
    valid: Source,
    test: Source,
    *,
    epochs: list[dict[str, float]],
    seconds: float,
) -> Result:
    on_valid, on_test = (
        collect_outcomes(
            model, rows, recipe.task, label=recipe.label, group=recipe.user, weight=recipe.weight
        )
        for rows in (valid, test)
    )
    merits = [merit({key.removeprefix("val_"): value for key, value in epoch.items()}) for epoch in epochs]
    metrics = summarize(on_valid, recipe.task), summarize(on_test, recipe.task)
    best_epoch = int(np.nanargmax(merits)) + 1
    return Result(name, *metrics, model.count_params(), seconds, best_epoch, epochs, on_test, on_valid)


def add_attention(result: Result, model: keras.Model, test: Source) -> None:
    if has_attention(model):
        every = -(-len(result.outcomes.labels) // _ROWS_TO_EXPLAIN)
        sample = sample_rows(test, every, Schema.from_model(model))
        result.attention = explain(model, sample, average=True)
        if (result.attention["kind"] == "history").any():
            # A row that the model likes, with enough events to be worth a picture.
            lines = explain(model, sample.iloc[np.argsort(-result.outcomes.scores[::every])[:100]])
            lines = lines[lines["kind"] == "history"]
            lines = lines[lines["layer"] == lines["layer"].iloc[0]] if len(lines) else lines
            events = lines.groupby("row").size().clip(upper=_EVENTS_IN_EXAMPLE)
            result.example = lines[lines["row"] == events.idxmax()] if len(events) else None


def winner_of(results: list[Result]) -> Result:
    return max(results, key=lambda result: merit(result.valid))


def compare(results: list[Result], recipe: Recipe) -> None:
    """Gives each model but the first its gain over the first."""
    intervals = paired_intervals({each.name: each.outcomes for each in results}, recipe.task, recipe.seed)
    for result in results[1:]:
        result.gain, result.gain_interval = (
            merit(result.test) - merit(results[0].test),
            intervals[result.name],
        )


def results_table(summary: Mapping[str, Any]) -> list[list[str]]:
    """A header, and a row of test figures for each model and then each baseline of `metrics.json`."""
    records = summary["models"] | summary["baselines"]
    first = next(iter(records))
    metrics = [metric for metric in METRIC_NAMES if metric in records[first]["test"]]
    gain_header = [f"gain over {first}", "95% interval"] if len(summary["models"]) > 1 else []
    table = [["model", *(METRIC_NAMES[metric] for metric in metrics), *gain_header, "parameters", "seconds"]]
    for name, record in records.items():
        gain = [""] * len(gain_header)
        if record["gain_interval"] is not None:
            gain = [f"{record['gain']:+.4f}", "{:+.4f} to {:+.4f}".format(*record["gain_interval"])]
        figures = [
            "n/a" if pd.isna(value := record["test"][metric]) else f"{value:.4f}" for metric in metrics
        ]
        table.append([name, *figures, *gain, f"{record['parameters']:,}", f"{record['seconds']:.0f}"])
    return table
