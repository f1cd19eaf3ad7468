"""What a run says of its model: `metrics.json`, the verdict on whether to ship it, and the report."""

import dataclasses
import itertools
import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any
from warnings import catch_warnings

import keras
import numpy as np
import pandas as pd

from keras_ctr._common.messages import to_json
from keras_ctr.clicks.baselines import WITHOUT_BEHAVIOR
from keras_ctr.clicks.order_shown import order_shown
from keras_ctr.clicks.preparation import Prepared
from keras_ctr.clicks.waiting_rows import WAITING, waiting_table
from keras_ctr.evaluation.importance import permutation_importance
from keras_ctr.evaluation.intervals import Z, gain
from keras_ctr.evaluation.metrics import concerns, summarize
from keras_ctr.evaluation.report import Notes, render_report
from keras_ctr.evaluation.results import METRIC_NAMES, Result, add_attention, compare, selection_score
from keras_ctr.evaluation.unknown_values import EXPIRING, expiring_columns
from keras_ctr.features import Schema
from keras_ctr.tables import Source, open_table
from keras_ctr.training.trained import Trained

_TOO_WIDE = 0.1
_MOST_SLICES, _SLICED_COLUMNS = 12, 2

Baselines = Mapping[str, Mapping[str, Result]]  # by label and name, with the constant first


def with_verdict(
    prepared: Prepared,
    model: keras.Model,
    winner: Result,
    results: list[Result],
    baselines: Baselines,
    notes: list[str],
    extra: Mapping[str, Any],
    report: bool = True,
) -> Trained:
    """Gathers the metrics and the report. `extra` adds metrics.

    Without `report`, the columns' importance waits until someone asks for the report after all.
    """
    recipe, test = prepared.recipe, prepared.parts["test"]
    importance = cache(
        partial(permutation_importance, model, test.source, test.rows, recipe.tasks, recipe.weight)
    )
    by_label: dict[str, dict[str, Any]] = {}
    warnings, doubts, gains = [], [], []
    groups = None if recipe.user or winner.others else prepared.dependence.keys(test.source)
    for label, task in recipe.tasks.items():
        compare([result.of(label) for result in results], task)
        own, whose = winner.of(label), f"{winner.name} on {label!r}" if winner.others else winner.name
        if groups is not None:  # Dependent rows move a figure together, which widens its interval.
            own.outcomes = dataclasses.replace(own.outcomes, groups=groups + 1)
            own.test |= _intervals(own, task)
        by_label[label] = {
            "test": own.test,
            "valid": own.valid,
            "models": {result.name: result.of(label).to_record() for result in results},
            "baselines": {name: result.to_record() for name, result in baselines[label].items()},
        } | ({"importance": importance()[label]} if report else {})
        if "mrr" in own.test:
            by_label[label]["order_shown"] = order_shown(prepared, prepared.encoded.held_out.test, label)
        simple = dict(itertools.islice(baselines[label].items(), 2))
        warnings += _shortfalls(whose, own, simple, task)
        doubts += concerns(own.test, label)
        # An update has few test rows, and the model before it to stand on.
        doubts += [] if "update" in extra else _uncertainty(own.test, label)
        gains.append(_gain_sentence(whose, own, simple, task))
        if shown := by_label[label].get("order_shown"):
            gains.append(f"Its MRR is {own.test['mrr']:.4f}, and that of the order shown {shown['mrr']:.4f}.")
        if blind := baselines[label].get(WITHOUT_BEHAVIOR):
            by_label[label]["behavior_gain"], sentence = _behavior_gain(own, blind, task)
            notes = [*notes, sentence]
            gains.append(sentence)
    against = [*extra.get("update", {}).get("objections", ()), *warnings, *doubts]
    summary = by_label[recipe.label]
    if winner.others:
        summary = {part: {label: by_label[label][part] for label in by_label} for part in ("test", "valid")}
        summary["labels"] = by_label
    metrics = {
        "model": winner.name,
        **summary,
        **extra,
        "left_out": prepared.left_out,
        "warnings": warnings,
    }
    metrics["verdict"] = {"fit_to_ship": not against, "reasons": against or gains}

    def renderer() -> Callable[[dict[str, Any]], str]:
        """Reads all that the report needs of the rows, whose files may be gone when it is drawn."""
        if winner.attention is None:
            add_attention(winner, model, test.source)
        slices = {} if winner.others else _slices(prepared, winner, list(importance()[recipe.label]))
        sections = {label: by_label[label] | {"importance": importance()[label]} for label in by_label}
        row = prepared.encoded.held_out.test.pool(0).map(lambda array: array[:1].copy()).inputs
        return partial(
            render_report, prepared.name, _listed(prepared, notes), model, row, results, sections, slices
        )

    draw = renderer() if report else lambda all_metrics: renderer()(all_metrics)
    rows = {name: {"rows": part.rows, "positives": part.clicks} for name, part in prepared.parts.items()}
    return Trained(model, json.loads(to_json(metrics)), draw, rows, _tables(prepared, model))


def _listed(prepared: Prepared, notes: list[str]) -> Notes:
    """Leaks and ids that were left out come first, and then drift."""
    serious = [*prepared.left_out.values(), *prepared.encoded.held_out.drift]
    cautions = [note for start in serious for note in notes if note.startswith(start)]
    return Notes(cautions, [note for note in notes if note not in cautions])


def _tables(prepared: Prepared, model: keras.Model) -> dict[str, Source]:
    """The rows that the next update learns, and the columns whose values are expected to be new."""
    tables = {}
    if held_out := [prepared.parts[name].source for name in prepared.held_out]:
        tables[WAITING] = waiting_table(held_out, prepared.recipe, Schema.from_model(model))
    if expiring := expiring_columns(prepared.parts["test"].source, prepared.schema):
        tables[EXPIRING] = open_table({"column": expiring})
    return tables


def _intervals(result: Result, task: str) -> dict[str, float]:
    with catch_warnings(action="ignore"):  # The groups may have no GAUC, which is not asked for.
        figures = summarize(result.outcomes, task, intervals=True)
    return {name: figure for name, figure in figures.items() if name.endswith(("_low", "_high"))}


def _gain_sentence(name: str, result: Result, simple: Mapping[str, Result], task: str) -> str:
    metric, test = "auc" if task == "binary" else "rmse", result.test
    best = max(simple, key=lambda other: selection_score(simple[other].test))
    better, error = gain(metric, result.outcomes, simple[best].outcomes)
    reach = f"{better:+.4f}, from {better - Z * error:+.4f} to {better + Z * error:+.4f}"
    sentence = (
        f"On {test['rows']:,} test rows, {name} has an {METRIC_NAMES[metric]} of {test[metric]:.4f} "
        f"({test[f'{metric}_low']:.4f} to {test[f'{metric}_high']:.4f}), and "
        f"{'beats' if better > Z * error else 'is level with'} the {best} (a gain of {reach})."
    )
    ratio = test.get("predicted_over_observed")
    return sentence if ratio is None else f"{sentence} It predicts {ratio:.2f} times the observed rate."


def _behavior_gain(result: Result, blind: Result, task: str) -> tuple[dict[str, float], str]:
    metric = "auc" if task == "binary" else "rmse"
    better, error = gain(metric, result.outcomes, blind.outcomes)
    figures = {metric: better, f"{metric}_low": better - Z * error, f"{metric}_high": better + Z * error}
    sentence = "The behavior gains {:+.4f} of {}, from {:+.4f} to {:+.4f}".format(
        better, METRIC_NAMES[metric], *[*figures.values()][1:]
    )
    if "mrr" in result.test:
        figures["mrr"] = result.test["mrr"] - blind.test["mrr"]
        sentence += f", and {figures['mrr']:+.4f} of MRR"
    return figures, f"{sentence}."


def _uncertainty(test: Mapping[str, float], label: str) -> list[str]:
    if "auc" not in test or (test["auc_high"] - test["auc_low"] < _TOO_WIDE and test["auc_low"] > 0.5):
        return []
    return [
        f"The test rows cannot tell how well {label!r} is ranked: with "
        f"{test['click_rate'] * test['rows']:,.0f} positives, the AUC lies anywhere from "
        f"{test['auc_low']:.3f} to {test['auc_high']:.3f}."
    ]


def _shortfalls(name: str, winner: Result, simple: Mapping[str, Result], task: str) -> list[str]:
    """A model must clearly rank better than the constant, and be clearly worse than no baseline."""
    sentences, constant = [], next(iter(simple))
    for other, baseline in simple.items():
        for metric in ("auc", "log_loss") if task == "binary" else ("rmse",):
            better, error = gain(metric, winner.outcomes, baseline.outcomes)
            must_win = other == constant and metric != "log_loss"
            if (not better > Z * error) if must_win else better < -Z * error:
                how = " beyond chance" if better > 0 else ""
                sentences.append(
                    f"{name} does not beat the {other} on the test rows{how}: "
                    f"its {METRIC_NAMES[metric]} is {winner.test[metric]:.4f} against "
                    f"{baseline.test[metric]:.4f}. It may need more rows, or more telling columns."
                )
                break
    return sentences


def _slices(prepared: Prepared, winner: Result, by_importance: list[str]) -> dict[str, pd.DataFrame]:
    """The test metrics by each of the most important columns that have few values."""
    schema, task, slices = prepared.schema, prepared.recipe.task, {}
    few = [n for n in by_importance if schema[n].is_id and 2 <= schema.outline(n).size - 2 <= _MOST_SLICES]
    for name in few[:_SLICED_COLUMNS]:
        known = pd.Index(getattr(schema.encoding(name), "values", ()))
        cells = (batch.categories(name) for batch in prepared.parts["test"].source.batches([name]))
        codes = np.concatenate([known.get_indexer(each.values.to_pylist())[each.codes] for each in cells])
        with catch_warnings(action="ignore"):  # A small slice may have no GAUC.
            rows = {
                [*known, "(any other)"][code]: summarize(winner.outcomes.take(codes == code), task, True)
                for code in np.unique(codes)
            }
        slices[name] = pd.DataFrame(rows).T
    return slices
