"""Pictures of attention and calibration. Each function returns its matplotlib axes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.calibration import calibration_curve

from keras_ctr._common.contexts import switched_on

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_LENGTH = 32
_INCHES_PER_LABEL = 0.2
_INCHES_PER_CHARACTER = 0.07

_off_screen = ContextVar("off_screen", default=False)


def plot_fields(
    explanation: pd.DataFrame, *, values: str = "weight", max_fields: int = 40, ax: Axes | None = None
) -> Axes:
    """Draws a field-by-field heat map, with the strongest fields first.

    Everything in `explanation` is averaged. Filter it first to see one row, layer or head. TabM has no
    pairs, so it gets a bar for each field.

    Args:
        explanation: What `explain` returned for a model with pair attention or self-attention.
        values: The column to draw: `"weight"`, or for AFM `"contribution"` or `"importance"`.
        max_fields: Draw no more than this many fields.
        ax: Where to draw. By default, a new figure that fits the labels.
    """
    lines = _lines_of(explanation, ["pair", "field", "column"], "pair attention or self-attention")
    values = "contribution" if values == "weight" and "column" in set(lines["kind"]) else values
    if values not in lines or not pd.api.types.is_float_dtype(lines[values]):
        available = list(lines.select_dtypes("floating"))
        raise ValueError(f"Got values={values!r}, but this explanation has {available}. Pass one of those.")
    if not (columns := lines[lines["kind"] == "column"]).empty:
        return _bars(columns.groupby("column")[values].mean(), max_fields, ax)
    pairs = lines[lines["kind"] == "pair"]
    mirrored = pairs.rename(columns={"column": "other_column", "other_column": "column"})
    grid = pd.concat([lines, mirrored]).groupby(["column", "other_column"])[values].mean().unstack()
    names = grid.abs().sum().nlargest(max_fields).index
    cells = grid.reindex(index=names, columns=names).to_numpy(float)

    labels = _distinct_labels(list(names))
    side = max(3.0, _INCHES_PER_LABEL * len(names)) + _INCHES_PER_CHARACTER * max(map(len, labels))
    ax = ax or new_axes(side + 1.9, side + 0.9)
    top = float(np.nanmax(np.abs(cells))) or 1.0
    colours, bottom = ("RdBu_r", -top) if values == "contribution" else ("Blues", 0)
    image = ax.imshow(cells, cmap=colours, vmin=bottom, vmax=top, interpolation="none")
    ax.set_xticks(range(len(names)), labels, rotation=90, fontsize=9, parse_math=False)
    ax.set_yticks(range(len(names)), labels, fontsize=9, parse_math=False)
    if pairs.empty:
        ax.set(xlabel="attends to", ylabel="field")
    if len(names) < len(grid):
        ax.set_title(f"The {len(names)} strongest of {len(grid):,} fields")
    ax.figure.colorbar(image, ax=ax, label=values, shrink=0.7)
    return ax


def _bars(figures: pd.Series, most: int, ax: Axes | None) -> Axes:
    figures = figures[figures.abs().nlargest(most).index[::-1]]
    ax = ax or new_axes(6.4, 1.3 + _INCHES_PER_LABEL * max(len(figures), 5))
    ax.barh(range(len(figures)), figures)
    ax.set_yticks(range(len(figures)), _distinct_labels(list(figures.index)), fontsize=9, parse_math=False)
    ax.set_xlabel(str(figures.name))
    return ax


def plot_history(
    explanation: pd.DataFrame, *, row: int | None = None, max_events: int = 50, ax: Axes | None = None
) -> Axes:
    """Draws the weight of each past event as a bar, with the latest on top.

    Args:
        explanation: What `explain` returned for a model that attends to a history, averaged or not.
            For a model with several sequences, filter it to one `column` first.
        row: The table row to draw. By default, the first that has a history.
        max_events: Draw no more than this many of the latest events.
        ax: Where to draw. By default, a new figure that fits the labels.
    """
    lines = _lines_of(explanation, ["history"], "attention over a history that is not empty")
    if "row" in lines:
        row = lines["row"].min() if row is None else row
        lines = lines[lines["row"] == row]
        if lines.empty:
            raise ValueError(f"Row {row} has no past events in this explanation. Pass another row.")
    if lines["events_ago"].duplicated().any():
        raise ValueError(
            f"This explanation covers several histories, in layers {sorted(set(lines['layer']))}. "
            "Pass one of them: explanation[explanation['layer'] == name]."
        )
    lines = lines.nsmallest(max_events, "events_ago")
    first = lines.iloc[0]
    labels = [_label(value) for value in lines["value" if "value" in lines else "events_ago"]]

    ax = ax or new_axes(6.4, 1.3 + _INCHES_PER_LABEL * max(len(lines), 5))
    ax.barh(range(len(lines)), lines["weight"])
    ax.set_yticks(range(len(lines)), labels, fontsize=9, parse_math=False)
    ax.set_ylim(len(lines) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel("weight" if "value" in lines else "mean weight")
    ax.set_ylabel("latest first" if "value" in lines else "events ago")
    title = _label(first["column"])
    if pd.notna(first.get("other_value")):
        title += f"\nfor {_label(first['other_column'])} = {_label(first['other_value'])}"
    ax.set_title(title, parse_math=False)
    return ax


def plot_calibration(
    labels: ArrayLike, scores: ArrayLike, *, bins: int = 10, name: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draws the observed click rate against the predicted one. A calibrated model is on the diagonal.

    Args:
        labels: 0 or 1 for each row.
        scores: The probabilities that `predict` returned.
        bins: How many groups of equal size to cut the rows into, by score.
        name: The curve's name in a legend, for several models on one `ax`.
        ax: Where to draw. By default, a new figure.

    Examples:
        >>> plot_calibration([0, 0, 1, 1], [0.1, 0.3, 0.6, 0.9], bins=2).get_xlabel()
        'predicted click rate'
    """
    observed, predicted = calibration_curve(labels, scores, n_bins=bins, strategy="quantile")
    ax = ax or new_axes(4.4, 4.0)
    ax.plot(predicted, observed, marker="o", label=name)
    # Anchored on the curve, so that the diagonal does not stretch the axes when clicks are rare.
    ax.axline((predicted[0], predicted[0]), slope=1, color="gray", linestyle=":", linewidth=1)
    ax.set(xlabel="predicted click rate", ylabel="observed click rate")
    if name is not None:
        for text in ax.legend().get_texts():
            text.set_parse_math(False)
    return ax


def off_screen() -> AbstractContextManager[None]:
    """Keeps new figures from pyplot. Started inside an `rc_context`, it would lose a notebook's display."""
    return switched_on(_off_screen)


def new_axes(width: float, height: float) -> Axes:
    # Slow to import, and `predict` has no use for them.
    if _off_screen.get():
        from matplotlib.figure import Figure

        return Figure(figsize=(width, height), layout="constrained").subplots()
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(width, height), layout="constrained")[1]


def _lines_of(explanation: pd.DataFrame, kinds: list[str], needed: str) -> pd.DataFrame:
    if "kind" not in explanation:
        raise ValueError("This table has no 'kind' column. Pass the DataFrame that ctr.explain returned.")
    lines = explanation[explanation["kind"].isin(kinds)]
    if lines.empty:
        raise ValueError(
            f"This plot needs {needed}, but the explanation's lines are of kinds "
            f"{sorted(set(explanation['kind']))}. Use plot_fields for 'pair' and 'field', and "
            "plot_history for 'history'."
        )
    return lines


def _distinct_labels(names: Sequence[str]) -> list[str]:
    """Names that would be shortened alike show the part where they differ."""
    labels = [_label(name) for name in names]
    result = []
    for name, label in zip(names, labels, strict=True):
        alike = [other for other, its_label in zip(names, labels, strict=True) if its_label == label]
        start = max(0, len(os.path.commonprefix(alike)) - 8)  # noqa: RUF071 (names, not paths)
        result.append(label if len(alike) == 1 else _label(f"…{name[start : start + _LABEL_LENGTH - 2]}…"))
    return result


def _label(name: object) -> str:
    """Shortens a name in the middle, since long names tend to differ at their ends."""
    text = "".join(character if character.isprintable() else " " for character in str(name))
    half = _LABEL_LENGTH // 2
    return text if len(text) <= _LABEL_LENGTH else f"{text[: half - 1]}…{text[-half:]}"
