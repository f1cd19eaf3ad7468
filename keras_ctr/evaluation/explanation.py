"""A model's attention as a table, in the user's own column and item names."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr.evaluation.scoring import check_scores, check_weights
from keras_ctr.evaluation.terms import Slot, Terms
from keras_ctr.evaluation.tracing import event_counts, has_attention, trace
from keras_ctr.evaluation.unknown_values import recognised
from keras_ctr.features import Schema
from keras_ctr.features.encoder import encoded_batches
from keras_ctr.features.kinds.event_times import EventTimes
from keras_ctr.features.kinds.signal import LastAction
from keras_ctr.features.reading import read_cells
from keras_ctr.tables import Batch, Table

MAX_LINES = 20_000_000
_COLUMNS = [
    *("row", "kind", "layer", "task", "head", "column", "value", "events_ago", "action", "seconds_ago"),
    *("other_column", "other_value", "other_events_ago", "weight", "contribution", "importance"),
]


def explain(
    model: keras.Model, table: Table, *, average: bool = False, allow_unknown: Collection[str] | bool = False
) -> pd.DataFrame:
    """Shows where a model's attention goes, for each row or on average.

    It reads the library's attention layers in any functional model, also after loading.

    Args:
        model: TabM, AFM, AutoInt, DIN, DIEN, or your own model with `EnsembleTower`, `AttentionPooling`,
            `MultiHeadSelfAttention` or `TargetAttention`.
        table: Rows with the schema's columns.
        average: Return means over the rows. The table is then streamed, and may have any size.
        allow_unknown: As for `predict`.

    Returns:
        A line for each thing attended to, strongest first within each row, layer and head. Columns that
        a model has no use for are left out.

        - `row`: the row's position in `table`, from 0.
        - `kind`: `"column"` and `"bias"` for TabM; `"pair"`, `"linear"` and `"bias"` for AFM;
          `"field"` for AutoInt, where `column`
          attends to `other_column`; `"history"` for DIN and DIEN, where `other_value` is the
          candidate; `"gate"` for MMoE and PLE, where `task` takes `weight` of the expert in `column`. Your
          own models may add `"pooled"` (pooling over fields) and `"event"` (self-attention over a history).
        - `layer`, `head`: where in the model.
        - `column`, `value`, `events_ago` (1 is the latest), and the same with `other_`.
        - `action`, `seconds_ago`: for an event from a log of behavior, what the user did and how long before.
        - `weight`: the attention weight.
        - `contribution`: the signed share of the logit. A row's shares add up to its logit.
        - `importance`: in averages, the contribution's standard deviation, so that a constant has none.

    Examples:
        >>> import keras_ctr as ctr
        >>> table = {"user": ["ann"], "item": ["tea"]}
        >>> schema = ctr.Schema({"user": ctr.Categorical(), "item": ctr.Categorical()}).adapt(table)
        >>> lines = ctr.explain(ctr.models.AFM(schema), table)
        >>> lines.loc[0, ["kind", "value", "other_value"]].tolist()
        ['pair', 'ann', 'tea']
    """
    check_weights(model)
    chunks = _chunks(model, recognised(table, Schema.from_model(model), allow_unknown))
    frame = _averages(chunks) if average else _lines(chunks)
    frame = frame[[column for column in _COLUMNS if column in frame]].reset_index(drop=True)
    whole_numbers = [
        column for column in ("head", "events_ago", "seconds_ago", "other_events_ago") if column in frame
    ]
    return frame.astype(dict.fromkeys(whole_numbers, "Int64"))


class _Chunk:
    """A few rows, with the terms that the model gave them."""

    def __init__(self, model: keras.Model, schema: Schema, batch: Batch, encoded: Mapping[str, Any]) -> None:
        self.terms = trace(model, schema, encoded)
        for terms in self.terms:
            check_scores(terms.strength)
        self.rows = len(batch)
        self._schema, self._batch = schema, batch
        self._counts = {
            column: event_counts(schema, encoded, column) for column in schema if column not in schema.fields
        }
        self._values: dict[str, np.ndarray] = {}

    def present(self, terms: Terms) -> np.ndarray:
        """Which of the `(rows, N)` lines are not about padding."""
        present = np.ones(terms.strength.shape, bool)
        for slots in (terms.slots, terms.other_slots):
            if slots and slots[0].events_ago is not None:
                present &= [slot.events_ago for slot in slots] <= self._counts[slots[0].column][:, None]
        return present

    def values(self, slots: list[Slot]) -> np.ndarray:
        """The `(rows, N)` raw values at the slots."""
        values = np.empty((self.rows, len(slots)), object)
        for index, (column, events_ago) in enumerate(slots):
            if column in self._schema:
                if column not in self._values:
                    cells = read_cells(self._batch, self._schema, [column])
                    self._values[column] = self._schema[column].shown(cells[column])
                values[:, index] = self._values[column][:, (events_ago or 0)]
        return values

    def details(self, slots: list[Slot]) -> dict[str, np.ndarray]:
        """The `(rows, N)` actions and ages at slots that are events of behavior."""
        schema, column = self._schema, slots[0].column if slots else ""
        if column not in schema or not (sequence := schema[column].sequence):
            return {}
        found, ago = {}, np.array([slot.events_ago or 1 for slot in slots])
        for name in (name for name in schema.sequences[sequence] if not schema[name].sources):
            if isinstance(schema[schema[name].owner(name)], LastAction):
                found["action"] = self.values([Slot(name, slot.events_ago) for slot in slots])
            elif isinstance(schema[name], EventTimes):
                times = read_cells(self._batch, schema, [name])[name]
                found["seconds_ago"] = np.append(times.ages, 0)[
                    (times.lists.offsets[1:, None] - ago).clip(min=0)
                ]
        return found


def _chunks(model: keras.Model, table: Table) -> Iterator[_Chunk]:
    schema = Schema.from_model(model)
    lines = len(schema) ** 2 if has_attention(model) else len(schema)  # for each row, at most
    step = int(np.clip(500_000 // lines, 1, 512))
    for batch, encoded in encoded_batches(table, schema):
        for start in range(0, len(batch), step):
            rows = np.arange(start, min(start + step, len(batch)))
            inputs = {name: array[rows] for name, array in encoded.items()}
            yield _Chunk(model, schema, batch.take(rows), inputs)


def _names(terms: Terms, lines: np.ndarray) -> dict[str, Any]:
    """The columns that say what each of these lines is about."""
    names: dict[str, Any] = {"kind": terms.kind, "layer": terms.layer}
    if terms.task is not None:
        names["task"] = terms.task
    if terms.head is not None:
        names["head"] = terms.head
    for prefix, slots in (("", terms.slots), ("other_", terms.other_slots)):
        if slots:
            names[f"{prefix}column"] = np.array([slot.column for slot in slots], object)[lines]
            if slots[0].events_ago is not None:
                names[f"{prefix}events_ago"] = np.array([slot.events_ago for slot in slots])[lines]
    return names


def _figures(terms: Terms) -> dict[str, np.ndarray]:
    figures = {"weight": terms.weight, "contribution": terms.contribution}
    return {name: values for name, values in figures.items() if values is not None}


def _lines(chunks: Iterator[_Chunk]) -> pd.DataFrame:
    frames, first_row, count = [], 0, 0
    for chunk in chunks:
        for terms in chunk.terms:
            ranking = np.argsort(-terms.strength, axis=1, kind="stable")
            rows, ranks = np.nonzero(np.take_along_axis(chunk.present(terms), ranking, axis=1))
            lines = ranking[rows, ranks]
            columns = {"row": first_row + rows, **_names(terms, lines)}
            for name, slots in (("value", terms.slots), ("other_value", terms.other_slots)):
                if slots:
                    columns[name] = pd.Series(chunk.values(slots)[rows, lines], dtype=object)
            facts = chunk.details(terms.slots or []) | _figures(terms)
            columns |= {name: values[rows, lines] for name, values in facts.items()}
            frames.append(pd.DataFrame(columns))
            count += len(rows)
        first_row += chunk.rows
        if count > MAX_LINES:
            raise ValueError(
                f"The first {first_row:,} rows already take {count:,} lines to explain, and the limit is "
                f"{MAX_LINES:,}. Pass fewer rows, or average=True."
            )
    return _stack(frames).sort_values("row", kind="stable")


def _averages(chunks: Iterator[_Chunk]) -> pd.DataFrame:
    sums: dict[int, dict[str, np.ndarray]] = {}
    for chunk in chunks:
        for index, terms in enumerate(chunk.terms):
            present = chunk.present(terms)
            figures = {"rows": present, "strength": terms.strength, **_figures(terms)}
            if terms.contribution is not None:
                figures["squares"] = terms.contribution.astype(np.float64) ** 2
            totals = sums.setdefault(index, {})
            for name, values in figures.items():
                totals[name] = totals.get(name, 0) + values.sum(axis=0, where=present, dtype=np.float64)
    frames = []
    for terms, totals in zip(chunk.terms, sums.values(), strict=True):
        lines = np.flatnonzero(totals["rows"])
        means = {name: total[lines] / totals["rows"][lines] for name, total in totals.items()}
        if "contribution" in means:
            variance = (means["squares"] - means["contribution"] ** 2).clip(min=0)
            means["importance"] = means["strength"] = np.sqrt(variance)
        frame = pd.DataFrame({**_names(terms, lines), **means})
        frames.append(frame.sort_values("strength", ascending=False, kind="stable"))
    return _stack(frames)


def _stack(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1])
