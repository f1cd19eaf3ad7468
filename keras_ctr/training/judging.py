"""What a run says of its model: `metrics.json`, the verdict on whether to ship it, and the report."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from warnings import catch_warnings

import keras
import numpy as np
import pandas as pd

from keras_ctr._common.messages import to_json
from keras_ctr.evaluation.importance import permutation_importance
from keras_ctr.evaluation.metrics import concerns, mean_loss, summarize
from keras_ctr.evaluation.report import render_report
from keras_ctr.evaluation.results import METRIC_NAMES, Result, compare
from keras_ctr.features import Schema
from keras_ctr.training.callbacks.keep_best import MIN_GAIN
from keras_ctr.training.preparation import Prepared
from keras_ctr.training.run_folder import FORMAT_VERSION

_TOO_GOOD, _TOO_WIDE = 0.999, 0.1
_MOST_SLICES, _SLICED_COLUMNS = 12, 2

Baselines = Mapping[str, Mapping[str, Result]]  # by label and name, with the constant first


def judge(
    prepared: Prepared,
    model: keras.Model,
    winner: Result,
    results: list[Result],
    baselines: Baselines,
    notes: list[str],
    extra: Mapping[str, Any],
) -> tuple[dict[str, Any], Callable[[], str]]:
    """Returns the metrics, which `extra` joins, and a function that draws the report."""
    recipe, test = prepared.recipe, prepared.parts["test"]
    importance = permutation_importance(model, test.source, test.rows, recipe)
    by_label, warnings, doubts, merits = {}, list(prepared.giveaways), [], []
    for label, task in recipe.tasks.items():
        compare([result.of(label) for result in results], task)
        own, whose = winner.of(label), f"{winner.name} on {label!r}" if winner.others else winner.name
        by_label[label] = {
            "test": own.test,
            "valid": own.valid,
            "models": {result.name: result.of(label).to_record() for result in results},
            "baselines": {name: result.to_record() for name, result in baselines[label].items()},
            "importance": importance[label],
        }
        warnings += _suspicions(whose, own, baselines[label], importance[label], task)
        doubts += [*concerns(own.test, label), *_uncertainty(own.test, label)]
        merits.append(_merit(whose, own.test))
    warnings += _of_top(winner.name, extra.get("top_k"))
    against = [*extra.get("update", {}).get("objections", ()), *warnings, *doubts]
    summary = by_label[recipe.label]
    if winner.others:
        summary = {part: {label: by_label[label][part] for label in by_label} for part in ("test", "valid")}
        summary["labels"] = by_label
    metrics = {
        "format_version": FORMAT_VERSION,
        "model": winner.name,
        **summary,
        **extra,
        "warnings": warnings,
    }
    metrics["verdict"] = {"fit_to_ship": not against, "reasons": against or merits}
    slices = {} if winner.others else _slices(prepared, winner, list(importance[recipe.label]))
    contents = prepared.name, notes, Schema.from_model(model), results, metrics, by_label, slices
    return json.loads(to_json(metrics)), partial(render_report, *contents)


def _merit(name: str, test: Mapping[str, float]) -> str:
    metric = "auc" if "auc" in test else "rmse"
    sentence = (
        f"On {test['rows']:,} test rows, {name} has an {METRIC_NAMES[metric]} of {test[metric]:.4f} "
        f"({test[f'{metric}_low']:.4f} to {test[f'{metric}_high']:.4f}) and beats the simple baselines."
    )
    ratio = test.get("predicted_over_observed")
    return sentence if ratio is None else f"{sentence} It predicts {ratio:.2f} times the observed rate."


def _uncertainty(test: Mapping[str, float], label: str) -> list[str]:
    if "auc" not in test or (test["auc_high"] - test["auc_low"] < _TOO_WIDE and test["auc_low"] > 0.5):
        return []
    return [
        f"The test rows cannot tell how well {label!r} is ranked: with "
        f"{test['click_rate'] * test['rows']:,.0f} positives, the AUC lies anywhere from "
        f"{test['auc_low']:.3f} to {test['auc_high']:.3f}."
    ]


def _suspicions(
    name: str, winner: Result, simple: Mapping[str, Result], importance: Mapping[str, float], task: str
) -> list[str]:
    """Sentences about a model that does not beat a simple baseline, or is all but perfect."""
    sentences = []
    for (other, baseline), metric in zip(simple.items(), ("log_loss", "auc"), strict=False):
        metric = metric if task == "binary" else "rmse"
        ours, theirs = winner.test[metric], baseline.test[metric]
        # A model that has learned nothing is calibrated to about the constant, and may win by a hair.
        if (ours <= theirs) if metric == "auc" else (ours >= theirs * (1 - MIN_GAIN)):
            sentences.append(
                f"{name} does not beat the {other} on the test rows: its {METRIC_NAMES[metric]} is "
                f"{ours:.4f} against {theirs:.4f}. It may need more rows, or more telling columns."
            )
    constant = mean_loss(next(iter(simple.values())).outcomes, task)
    explained = 1 - (mean_loss(winner.outcomes, task) / (constant + 1e-12)) ** 2
    if winner.test.get("auc", explained) > _TOO_GOOD and importance:
        sentences.append(
            f"{name} is all but perfect on the test rows, and relies most on column "
            f"{next(iter(importance))!r}. Check that this column is known before the outcome."
        )
    return sentences


def _of_top(name: str, top: Mapping[str, Mapping[str, float]] | None) -> list[str]:
    if not top:
        return []
    rival = max(
        (method for method in top if method.startswith(("popular", "buy"))), key=lambda m: top[m]["ndcg"]
    )
    ours, theirs = top[name]["ndcg"], top[rival]["ndcg"]
    if ours > theirs:
        return []
    return [
        f'The top {top[name]["k"]} of {name} do not beat "{rival}": NDCG is {ours:.4f} against {theirs:.4f}.'
    ]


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
