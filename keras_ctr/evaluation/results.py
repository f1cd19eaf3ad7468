"""What a run found, as `metrics.json` and as the table that `train` prints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr.data.encoded_rows import EncodedRows
from keras_ctr.evaluation.explanation import explain
from keras_ctr.evaluation.intervals import METRICS, Z, paired_intervals
from keras_ctr.evaluation.metrics import check_measurable, joint_score, summarize
from keras_ctr.evaluation.outcomes import Outcomes, collect_outcomes, observed, with_scores
from keras_ctr.evaluation.scoring import check_scores, score_batches
from keras_ctr.evaluation.tracing import has_attention
from keras_ctr.events.recipe import Recipe, sample_rows
from keras_ctr.features import Schema
from keras_ctr.tables import Source

_ROWS_TO_EXPLAIN = 2_000
_EVENTS_IN_EXAMPLE = 12
METRIC_NAMES = {
    "auc": "AUC",
    "log_loss": "log loss",
    "gauc": "GAUC",
    "mrr": "MRR",
    "ndcg": "NDCG",
    "predicted_over_observed": "predicted/observed",
    "rmse": "RMSE",
    "mae": "MAE",
}
TOP_METRICS = {"hit_rate": "hit rate", "precision": "precision", "recall": "recall", "ndcg": "NDCG"}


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
        others: For a model of several labels, its result for each but the first.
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
    others: dict[str, "Result"] = field(default_factory=dict)

    def of(self, label: str) -> "Result":
        return self.others.get(label, self)

    def to_record(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _NOT_STORED}


_NOT_STORED = ("name", "outcomes", "valid_outcomes", "attention", "example", "others")


def selection_score(metrics: Mapping[str, float]) -> float:
    """The figure that models and epochs are chosen by, from metrics or an epoch's logs. Higher is better."""
    found = {name.removeprefix("val_"): value for name, value in metrics.items()}
    return found["merit"] if "merit" in found else found["auc"] if "auc" in found else -found["rmse"]


def measure(
    name: str,
    model: keras.Model,
    tasks: Mapping[str, str],
    weight: str | None,
    valid: EncodedRows,
    test: EncodedRows,
    *,
    epochs: list[dict[str, float]],
    seconds: float,
) -> Result:
    """Scores the held-out rows. `weight` is the name of their column of weights, for messages."""

    def outcomes_on(rows: EncodedRows) -> dict[str, Outcomes]:
        scores = score_batches(model, (batch.inputs for batch in rows))
        check_scores(scores)
        return with_scores(observed(rows), model, scores, tasks)

    on_valid, on_test = outcomes_on(valid), outcomes_on(test)
    facts = model.count_params(), seconds, int(np.nanargmax([-np.inf, *map(selection_score, epochs)])), epochs
    results = {}
    for label, task in tasks.items():
        for outcomes in (on_valid, on_test):
            check_measurable(outcomes[label], task, label, weight)
        metrics = summarize(on_valid[label], task), summarize(on_test[label], task, intervals=True)
        results[label] = Result(name, metrics[0], metrics[1], *facts, on_test[label], on_valid[label])
    first = results.pop(next(iter(tasks)))
    first.others = results
    return first


def outcomes_of(
    model: keras.Model, rows: Source, recipe: Recipe, order: Any = slice(None)
) -> dict[str, Outcomes]:
    found = collect_outcomes(model, rows, recipe.tasks, recipe.user, recipe.weight)
    return {label: outcomes.take(order).labelled() for label, outcomes in found.items()}


def paired_table(
    first: Mapping[str, Outcomes], second: Mapping[str, Outcomes], tasks: Mapping[str, str]
) -> pd.DataFrame:
    rows = {}
    for label, task in tasks.items():
        for metric in ("auc", "log_loss") if task == "binary" else ("rmse",):
            old, new = (METRICS[metric](outcomes[label]) for outcomes in (first, second))
            difference, reach = new.value - old.value, Z * (new - old).error(first[label].groups)
            name = f"{label} {metric}" if len(tasks) > 1 else metric
            rows[name] = old.value, new.value, difference, difference - reach, difference + reach
    return pd.DataFrame(rows, ["first", "second", "difference", "low", "high"]).T


def add_attention(result: Result, model: keras.Model, test: Source) -> None:
    if has_attention(model):
        every = -(-len(result.outcomes.labels) // _ROWS_TO_EXPLAIN)
        sample = sample_rows(test, every, Schema.from_model(model))
        result.attention = explain(model, sample, average=True, allow_unknown=True)
        if (result.attention["kind"] == "history").any() and not result.others:
            # A row that the model likes, with enough events to be worth a picture.
            lines = explain(
                model, sample.iloc[np.argsort(-result.outcomes.scores[::every])[:100]], allow_unknown=True
            )
            lines = lines[lines["kind"] == "history"]
            lines = lines[lines["layer"] == lines["layer"].iloc[0]] if len(lines) else lines
            events = lines.groupby("row").size().clip(upper=_EVENTS_IN_EXAMPLE)
            result.example = lines[lines["row"] == events.idxmax()] if len(events) else None


def winner_of(results: list[Result], tasks: Mapping[str, str]) -> Result:
    def figure(result: Result) -> float:
        outcomes = {label: result.of(label).valid_outcomes for label in tasks}
        return joint_score(outcomes, tasks) if result.others else selection_score(result.valid)

    return max(results, key=figure)


def compare(results: list[Result], task: str) -> None:
    """Gives each model but the first its gain over the first."""
    intervals = paired_intervals({each.name: each.outcomes for each in results}, task)
    for result in results[1:]:
        result.gain, result.gain_interval = (
            selection_score(result.test) - selection_score(results[0].test),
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
    if shown := summary.get("order_shown"):
        figures = [f"{shown[metric]:.4f}" if shown.get(metric) else "" for metric in metrics]
        table.append(["the order shown", *figures, *[""] * (len(gain_header) + 2)])
    return table


def top_table(top: Mapping[str, Mapping[str, float]]) -> list[list[str]]:
    """A header, and a row for each way to recommend."""
    k = next(iter(top.values()))["k"]
    table = [["method", *(f"{name} at {k}" for name in TOP_METRICS.values()), "95% interval"]]
    for name, figures in top.items():
        interval = "{ndcg_low:.4f} to {ndcg_high:.4f}".format(**figures) if "ndcg_low" in figures else ""
        table.append([name, *(f"{figures[metric]:.4f}" for metric in TOP_METRICS), interval])
    return table


def slice_table(slices: pd.DataFrame) -> list[list[str]]:
    main = "auc" if "auc" in slices else "rmse"
    names = {"click_rate": "click rate", **METRIC_NAMES, f"{main}_low": "from", f"{main}_high": "to"}
    order = [main, f"{main}_low", f"{main}_high", "click_rate", "predicted_over_observed", "mae"]
    shown = [name for name in order if name in slices]
    rows = [
        [str(value), f"{row['rows']:,.0f}", *("n/a" if pd.isna(row[n]) else f"{row[n]:.4f}" for n in shown)]
        for value, row in slices.iterrows()
    ]
    return [["value", "rows", *map(names.__getitem__, shown)], *rows]
