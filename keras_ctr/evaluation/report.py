"""`report.html`: one file, with no scripts and nothing to fetch."""

import base64
import io
import math
import timeit
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import keras
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import precision_recall_curve, roc_curve

from keras_ctr._common import __version__
from keras_ctr._cpu.switch import without_kernels
from keras_ctr.evaluation.plots import new_axes, off_screen, plot_calibration, plot_fields, plot_history
from keras_ctr.evaluation.results import METRIC_NAMES, Result, results_table, slice_table, top_table
from keras_ctr.evaluation.scoring import inputs_of, score
from keras_ctr.evaluation.thresholds import at_shares, threshold_table
from keras_ctr.features import Schema

_SIZE = (4.4, 3.8)
_TOP_LINES, _TOP_COLUMNS = 10, 30


class Picture(NamedTuple):
    svg_base64: str
    caption: str


class Notes(NamedTuple):
    """Sentences on how a run was made. The `cautions` may change a decision, the most serious first."""

    cautions: list[str]
    others: list[str]


def render_report(
    name: str,
    notes: Notes,
    model: keras.Model,
    row: Mapping[str, np.ndarray],
    results: list[Result],
    by_label: Mapping[str, Mapping[str, Any]],
    slices: Mapping[str, pd.DataFrame],
    metrics: dict[str, Any],
) -> str:
    """`row` is one encoded row, to time the model on."""
    winner = next(result for result in results if result.name == metrics["model"])
    with _drawing():
        sections = [
            _section(label, [r.of(label) for r in results], winner.of(label), by_label[label])
            for label in by_label
        ]
        curves = list(_learning_curves({r.name: r.to_record() for r in results if r.epochs and not r.blend}))
        attention = [_attention(result) for result in results if result.attention is not None]
    shown: dict[str, Any] = {
        "results": results,
        "sections": sections,
        "curves": curves,
        "attention": attention,
    }
    tables = {column: slice_table(frame) for column, frame in slices.items()}
    by_user = winner.outcomes.groups is not None
    shown |= {"winner": winner, "by_user": by_user, "slices": tables, "cost": _cost(model, row)}
    return _page(name, notes, Schema.from_model(model), metrics, **shown)


def _cost(model: keras.Model, inputs: Mapping[str, np.ndarray]) -> dict[str, float]:
    row = {name: inputs[name] for name in inputs_of(model)}
    with without_kernels():  # An export has none, and loading them would cost a small run time and memory.
        seconds = timeit.repeat(lambda: score(model, row), number=1, repeat=15)
    return {
        "parameters": model.count_params(),
        "megabytes": sum(math.prod(w.shape) * np.dtype(w.dtype).itemsize for w in model.weights) / 1e6,
        "milliseconds": 1000 * float(np.median(seconds)),
    }


def render_lists_report(
    name: str, notes: Notes, schema: Schema, examples: list[dict[str, list[str]]], metrics: dict[str, Any]
) -> str:
    """The report of a run that has a recommender and no click model."""
    with _drawing():
        curves = list(_learning_curves(metrics["models"]))
    return _page(
        name, notes, schema, metrics, winner={"name": metrics["model"]}, curves=curves, examples=examples
    )


@contextmanager
def _drawing() -> Iterator[None]:
    # Text stays text in the SVG, so the browser's fonts draw the scripts that matplotlib's lack.
    as_text = matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False})
    with as_text, off_screen(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _page(name: str, notes: Notes, schema: Schema, metrics: dict[str, Any], **parts: Any) -> str:
    template = resources.files("keras_ctr.evaluation").joinpath("report.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        {"sections": [], "attention": [], "examples": [], "cost": None, **parts},
        data_name=name,
        notes=notes,
        verdict=metrics["verdict"],
        top=top_table(metrics["top_k"]) if metrics.get("top_k") else None,
        lists=metrics.get("lists"),
        columns=[
            (column, kind.kind.replace("_", "-"), schema.describe(column)) for column, kind in schema.items()
        ],
        version=__version__,
    )


def _section(label: str, results: list[Result], winner: Result, summary: Mapping[str, Any]) -> dict[str, Any]:
    binary = "auc" in summary["test"]
    return {
        "label": label,
        "metric": "AUC" if binary else "RMSE",
        "table": results_table(summary),
        "interval": [summary["test"][f"{'auc' if binary else 'rmse'}_{end}"] for end in ("low", "high")],
        "quality": [
            draw(results) for draw in ((_roc, _precision, _lift, _calibration) if binary else (_errors,))
        ],
        "thresholds": threshold_table(winner.outcomes) if binary else None,
        "importance": list(summary["importance"].items())[:_TOP_COLUMNS],
    }


def _picture(ax: Axes, caption: str) -> Picture:
    figure: Any = ax.figure
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Picture(base64.b64encode(svg.getvalue()).decode(), caption)


def _roc(results: list[Result]) -> Picture:
    ax = new_axes(*_SIZE)
    for result in results:
        outcomes = result.outcomes
        false, true, _ = roc_curve(outcomes.labels, outcomes.scores, sample_weight=outcomes.weights)
        points = np.linspace(0, len(false) - 1, 500).astype(int)
        ax.plot(false[points], true[points], label=result.name)
    ax.plot([0, 1], [0, 1], color="gray", linestyle=":", linewidth=1)
    ax.set(xlabel="false positive rate", ylabel="true positive rate")
    ax.legend(loc="lower right")
    return _picture(ax, "ROC. Guessing follows the dotted line.")


def _precision(results: list[Result]) -> Picture:
    ax = new_axes(*_SIZE)
    for result in results:
        outcomes = result.outcomes
        precision, recall, _ = precision_recall_curve(
            outcomes.labels, outcomes.scores, sample_weight=outcomes.weights
        )
        points = np.linspace(0, len(recall) - 2, 500).astype(int)
        ax.plot(recall[points], precision[points], label=result.name)
    ax.axhline(precision[0], color="gray", linestyle=":", linewidth=1)
    ax.set(xlabel="recall", ylabel="precision")
    ax.legend()
    return _picture(ax, "Precision and recall. Guessing follows the dotted line.")


def _lift(results: list[Result]) -> Picture:
    ax = new_axes(*_SIZE)
    for result in results:
        cuts = at_shares(result.outcomes, np.linspace(0.01, 1, 100))
        ax.plot(cuts["share"], cuts["lift"], label=result.name)
    ax.axhline(1, color="gray", linestyle=":", linewidth=1)
    ax.set(xlabel="share of the rows, from the highest score", ylabel="lift")
    ax.legend()
    return _picture(ax, "Lift: the rate of positives among the best rows, over that of all rows.")


def _calibration(results: list[Result]) -> Picture:
    ax = new_axes(*_SIZE)
    for result in results:
        plot_calibration(result.outcomes.labels, result.outcomes.scores, name=result.name, ax=ax)
    unweighted = "" if results[0].outcomes.weights is None else ", without their weights"
    return _picture(
        ax, f"Calibration, in tenths of the rows{unweighted}. On the dotted line, scores are true rates."
    )


def _errors(results: list[Result]) -> Picture:
    ax = new_axes(*_SIZE)
    for result in results:
        ax.hist(result.outcomes.scores - result.outcomes.labels, bins=40, histtype="step", label=result.name)
    ax.set(xlabel="prediction less label", ylabel="rows")
    ax.legend()
    return _picture(ax, "The errors.")


def _learning_curves(records: Mapping[str, Mapping[str, Any]]) -> Iterator[Picture]:
    titles = {f"val_{metric}": f"validation {name}" for metric, name in METRIC_NAMES.items()}
    titles |= {
        "val_merit": "the validation score that picks the best epoch",
        "val_loss": "validation loss",
        "loss": "training loss, with any penalties",
    }
    if any("val_log_loss" in record["epochs"][0] for record in records.values()):
        del titles["val_merit"]  # With one label it is that loss again.
    for key, title in titles.items():
        # The members of a blend may each log other figures.
        if logged := {name: record for name, record in records.items() if key in record["epochs"][0]}:
            ax = new_axes(3.5, 3.0)
            for name, record in logged.items():
                values, kept = [epoch[key] for epoch in record["epochs"]], [record["best_epoch"] - 1]
                ax.plot(range(1, len(values) + 1), values, marker="o", markevery=kept, label=name)
            ax.set_xlabel("epoch")
            ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            ax.legend()
            yield _picture(ax, f"{title[0].upper()}{title[1:]}.")


def _attention(result: Result) -> dict[str, Any]:
    lines = result.attention
    assert lines is not None
    kinds, pictures, strongest = set(lines["kind"]), [], []
    if "pair" in kinds:
        caption = "How far each pair of fields moves the score: the spread of its share of the logit."
        pictures.append(_picture(plot_fields(lines, values="importance"), caption))
        strongest = (
            lines[lines["kind"].isin(["pair", "linear"])]
            .nlargest(_TOP_LINES, "importance")
            .to_dict("records")
        )
    if "field" in kinds:
        pictures.append(_picture(plot_fields(lines), "Mean attention, over all layers and heads."))
    for _, history in lines[lines["kind"] == "history"].groupby("layer"):
        pictures.append(
            _picture(plot_history(history, max_events=20), "Mean weight of an event, by its age.")
        )
    if result.example is not None:
        pictures.append(
            _picture(plot_history(result.example, max_events=20), "One test row with a high score.")
        )
    gates = lines[lines["kind"] == "gate"].sort_values(["layer", "column"]).to_dict("records")
    return {"name": result.name, "pictures": pictures, "strongest": strongest, "gates": gates}
