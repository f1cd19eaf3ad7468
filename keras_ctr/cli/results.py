"""What a run found, as `metrics.json` and as the table that `train` prints."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

    from keras_ctr.evaluation.metrics import Outcomes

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
        attention: Its average attention on test rows, if it has attention.
        example: Its attention over the history of one test row, if it attends to histories.
        gain: Its test AUC less the first model's, or the first model's RMSE less its own.
        gain_interval: A 95% interval for `gain`.
    """

    name: str
    valid: dict[str, float]
    test: dict[str, float]
    parameters: int
    seconds: float
    best_epoch: int
    epochs: list[dict[str, float]]
    outcomes: "Outcomes"
    attention: "pd.DataFrame | None" = None
    example: "pd.DataFrame | None" = None
    gain: float | None = None
    gain_interval: tuple[float, float] | None = None

    def to_record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_STORED}


_NOT_STORED = ("name", "outcomes", "attention", "example")


def merit(metrics: dict[str, float]) -> float:
    """The figure that models and epochs are chosen by. Higher is better."""
    return metrics["auc"] if "auc" in metrics else -metrics["rmse"]


def results_table(results: list[Result]) -> list[list[str]]:
    """A header, and a row of test figures for each model."""
    metrics = [metric for metric in METRIC_NAMES if metric in results[0].test]
    compared = len(results) > 1
    gain_header = [f"gain over {results[0].name}", "95% interval"] if compared else []
    table = [["model", *(METRIC_NAMES[metric] for metric in metrics), *gain_header, "parameters", "seconds"]]
    for result in results:
        gain = [""] * len(gain_header)
        if result.gain_interval is not None:
            gain = [f"{result.gain:+.4f}", "{:+.4f} to {:+.4f}".format(*result.gain_interval)]
        figures = [
            "n/a" if math.isnan(value := result.test[metric]) else f"{value:.4f}" for metric in metrics
        ]
        table.append([result.name, *figures, *gain, f"{result.parameters:,}", f"{result.seconds:.0f}"])
    return table
