"""From the options that name columns to a recipe and the kinds of the model's columns."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from keras_ctr._common.messages import option, options
from keras_ctr.data.event_log import EventLog
from keras_ctr.data.negatives import find_item_columns
from keras_ctr.data.recipe import Recipe
from keras_ctr.features import Categorical, Column, History
from keras_ctr.features.choosing import in_table, with_knots
from keras_ctr.features.inference import infer_columns
from keras_ctr.tables import Source
from keras_ctr.tables.source import find_columns, fold
from keras_ctr.training.options import Columns, Events

_ROWS_TO_FIND_ITEM_COLUMNS = 200_000


def plan_columns(
    source: Source, label: str | None, weight: str | None, task: str, columns: Columns, events: Events
) -> tuple[Recipe, dict[str, Column]]:
    def spelled(name: Any) -> Any:
        """Checks that the column exists, and takes the table's own spelling of it."""
        return name and source.columns[find_columns([name], source.columns, source.name)[name]]

    def all_spelled(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(spelled, [names] if isinstance(names, str) else names)))

    label, weight, user, item, time = map(spelled, (label, weight, events.user, events.item, events.time))
    derived = {
        name: dataclasses.replace(kind, columns=all_spelled(kind.sources))  # type: ignore[type-var]
        for name, kind in columns.kinds.items()
        if getattr(kind, "sources", ())
    }
    exclude, item_columns = (
        all_spelled(in_table(columns.exclude, source)),
        all_spelled(events.item_columns or ()),
    )
    given = {
        spelled(name): dataclasses.replace(kind, of=spelled(kind.of)) if isinstance(kind, History) else kind
        for name, kind in columns.kinds.items()
        if name not in derived
    }
    _check_roles(source, label, task, events)
    outputs = {option("label"): [label], option("weight"): [weight]}
    keys = {**outputs, option("user"): [user], option("time"): [time]}
    check_distinct({**keys, option("item"): [item]})
    check_distinct({**keys, option("item_columns"): item_columns})
    check_distinct({**outputs, "a kind": given})
    check_distinct({"a kind": given, option("exclude"): exclude})

    # As in inferred columns, values seen once teach the embedding that every new id will get.
    given = {name: Categorical(min_count=2) for name in (user, item) if name and name not in exclude} | given
    # A model cannot use times that lie beyond all it was trained on, so time only orders the rows.
    unused = all_spelled(filter(None, [label, weight, *exclude, None if time in given else time]))
    kinds = infer_columns(source, exclude=unused, columns=given)
    for name, kind in kinds.items():
        if columns.min_count and hasattr(kind, "min_count") and not getattr(kind, "hash_bins", None):
            kinds[name] = dataclasses.replace(kind, min_count=columns.min_count)  # type: ignore[type-var]

    if item and events.item_columns is None:
        others = [
            n for n, kind in kinds.items() if n not in (item, user, time) and not isinstance(kind, History)
        ]
        sample = EventLog(next(source.batches([item, *others], _ROWS_TO_FIND_ITEM_COLUMNS)).frame())
        item_columns = find_item_columns(sample.frame[others], sample.codes(item))
    item_columns = [name for name in item_columns if name != item]
    histories, taken = {}, set(map(fold, source.columns))
    if user and item and time and events.max_history:
        collected = [name for name in (item, *item_columns) if isinstance(kinds.get(name), Categorical)]
        histories = {_unused_name(f"{name}_history", taken): name for name in collected}
        sequences = {kind.sequence for kind in kinds.values() if isinstance(kind, History)}
        sequence = _unused_name("events", sequences)
        kinds |= {name: History(of, events.max_history, sequence) for name, of in histories.items()}
    negatives, label = 0 if label else events.negatives or 1, label or _unused_name("clicked", taken)
    recipe = Recipe(
        label, task, weight, user, item, time, item_columns, histories, events.max_history, negatives
    )
    return recipe, (with_knots(kinds, given) if columns.derive else kinds) | derived


def _check_roles(source: Source, label: str | None, task: str, events: Events) -> None:
    if label is None and not (events.user and events.item and events.time):
        raise ValueError(
            f"Name the column to predict with {option('label')}. The columns of {source.name} are "
            f"{', '.join(source.columns[:50])}.\nFor a log with only positive events, pass "
            f"{options('user', 'item', 'time')}, and negatives will be sampled."
        )
    if label is None and task == "regression":
        raise ValueError(f"Regression needs a number to predict. Name its column with {option('label')}.")
    if label is not None and events.negatives:
        raise ValueError(f"{option('negatives')} is for logs with no label. Drop either it or the label.")
    if events.item_columns and events.item is None:
        raise ValueError(f"{option('item_columns')} describe an item, so name it too, with {option('item')}.")


def check_distinct(roles: Mapping[str, Iterable[str | None]]) -> None:
    seen: dict[str, str] = {}
    for role, names in roles.items():
        for name in filter(None, names):
            if seen.setdefault(name, role) != role:
                raise ValueError(f"Column {name!r} was given both {seen[name]} and {role}. Choose one.")


def _unused_name(name: str, taken: set[str]) -> str:
    while fold(name) in taken:
        name += "_"
    return name
