"""From the options that name columns to a recipe and the kinds of the model's columns."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_ctr._common.messages import option, options
from keras_ctr.data.signal_columns import with_signals
from keras_ctr.events.behavior import check_columns
from keras_ctr.events.event_log import EventLog
from keras_ctr.events.item_columns import Following
from keras_ctr.events.recipe import Recipe
from keras_ctr.events.sessions import in_random_order
from keras_ctr.features import Categorical, Column, History, Numeric, Time
from keras_ctr.features.choosing import in_order_of, in_table, with_knots
from keras_ctr.features.dependence import Dependence, content_columns, find_dependence, with_unread_ids
from keras_ctr.features.inference import infer_columns
from keras_ctr.features.leaks import find_leaks, needed_by, without_leaks
from keras_ctr.features.sample import Kinds, comparable, sample_of
from keras_ctr.features.time_column import choose_time_column
from keras_ctr.options import Columns, Events
from keras_ctr.tables import Source, open_table
from keras_ctr.tables.source import fold, unused_name

_ROWS_TO_FIND_ITEM_COLUMNS, _CELLS_TO_FIND_ITEM_COLUMNS = 200_000, 20_000_000
_USUAL_HISTORY = 50
_ROWS_FOR_A_USER = 100


class Plan(NamedTuple):
    recipe: Recipe
    kinds: dict[str, Column]
    notes: list[str]
    left_out: dict[str, str]  # the columns that give a label away, each with a sentence
    fixed: set[str]  # the columns that the user has chosen, and that therefore stay
    dependence: Dependence
    content: Kinds  # the columns in which a row and its copy agree


def plan_columns(
    source: Source,
    tasks: Mapping[str, str],
    weight: str | None,
    position: str | None,
    columns: Columns,
    events: Events,
    split: str | None = None,
    behavior: Source | None = None,
) -> Plan:
    """`tasks` is by label, and empty for a log of positives."""

    def spelled(name: Any) -> Any:
        return name and source.spelled(name)

    def all_spelled(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(map(spelled, [names] if isinstance(names, str) else names)))

    weight, position, user, item, time, request = map(
        spelled, (weight, position, events.user, events.item, events.time, events.request)
    )
    outcomes = all_spelled(tasks)  # A comparison's column is as much the answer as the label is.
    tasks = {label if source.comparison(label) else spelled(label): task for label, task in tasks.items()}
    exclude, item_columns = (
        all_spelled(in_table(columns.exclude, source)),
        all_spelled(events.item_columns or ()),
    )
    _check_roles(source, bool(tasks), events)
    _check_behavior(behavior, bool(tasks), events)
    action = events.action and (behavior or source).spelled(events.action)
    goal = None if events.goal is None or not action else _spelled_goal(source, action, events.goal)
    if action and behavior and source.has(action):  # A row's own action is its outcome.
        exclude.append(source.spelled(action))
    # A time that is found splits the rows and orders the rates. Only one that is named also builds histories.
    roles = [*outcomes, weight, position, user, item, request, *item_columns]
    order = choose_time_column(source, time, split, roles, exclude)
    derived = {
        name: in_order_of(order, dataclasses.replace(kind, columns=all_spelled(kind.sources)))  # type: ignore[type-var]
        for name, kind in columns.kinds.items()
        if getattr(kind, "sources", ())
    }
    given = {
        spelled(name): dataclasses.replace(kind, of=spelled(kind.of)) if isinstance(kind, History) else kind
        for name, kind in columns.kinds.items()
        if name not in derived
    }
    outputs = {option("label"): outcomes, option("weight"): [weight], option("position"): [position]}
    keys = {**outputs, option("user"): [user], option("time"): [time], option("action"): [action]}
    check_distinct({**outputs, option("item"): [item], option("request"): [request]})
    check_distinct({**keys, option("item"): [item]})
    check_distinct({**keys, option("item_columns"): item_columns})
    check_distinct({**outputs, "a kind": given})
    check_distinct({"a kind": given, option("exclude"): exclude})
    if not tasks:
        _check_unlabelled(item, exclude, given, weight, position)

    fixed = {*given, *item_columns, *filter(None, [item]), *needed_by([*given.values(), *derived.values()])}

    # As in inferred columns, values seen once teach the embedding that every new id will get.
    # Without labels, a user's own embedding learns their few events by heart, and their history says as much.
    least = {item: 2, user: 2 if tasks else _ROWS_FOR_A_USER}
    given = {
        name: Categorical(min_count=least[name]) for name in (user, item) if name and name not in exclude
    } | given
    given |= {action: Categorical()} if action and goal else {}
    given |= {time: Time()} if events.ages and not behavior else {}
    given = {name: kind for each in given.values() for name, kind in each.companions().items()} | given
    # A model cannot use times that lie beyond all it was trained on, so time only orders the rows.
    exclude += [request] if request and request not in (*given, order) else []
    unused = all_spelled(
        filter(None, [*outcomes, weight, position, *exclude, None if order in {*given, *fixed} else order])
    )
    kinds = infer_columns(source, exclude=unused, columns=given)
    for name, kind in kinds.items():
        if columns.min_count and hasattr(kind, "min_count") and not getattr(kind, "hash_bins", None):
            kinds[name] = dataclasses.replace(kind, min_count=columns.min_count)  # type: ignore[type-var]

    compared = with_unread_ids(kinds | ({order: Numeric()} if order else {}), source)
    sample = sample_of(source, compared, list(tasks))
    left_out = find_leaks(sample, [name for name in kinds if name not in fixed])
    kinds = without_leaks(kinds, left_out)
    content = content_columns(sample, {name: compared[name] for name in compared if name not in left_out})
    dependence = find_dependence(sample, compared, next(iter(tasks)), fixed) if tasks else Dependence()

    notes, length = [], events.max_history
    if length is None or not (length or tasks):  # Without a label, the history is all there is to learn from.
        length = _USUAL_HISTORY
    if item and (events.item_columns is None or not tasks):
        others = {
            n: kind for n, kind in kinds.items() if n not in (item, user, time, action) and not kind.sequence
        }
        following, values = _sample(source, others, item, user, time)
        item_columns = following.of_item(values) if events.item_columns is None else item_columns
        copied = {name: values[name] for name in values if name not in (*item_columns, *given) and not tasks}
        if outcomes := following.of_line(copied):
            kinds = {name: kind for name, kind in kinds.items() if name not in outcomes}
            notes.append(
                f"Left out: {', '.join(outcomes)}. They number a basket or differ within one, so they are "
                "not known before the user has chosen."
            )
        _check_copied(following.partly_of_item({n: copied[n] for n in copied if n in kinds}), item)
    item_columns = [name for name in item_columns if name != item]
    histories = {}
    if user and item and time and length and not behavior:
        collected = [
            name for name in (item, *item_columns, action or "") if isinstance(kinds.get(name), Categorical)
        ]
        histories = {unused_name(f"{name}_history", source.columns): name for name in collected}
        sequence = unused_name("events", {kind.sequence or "" for kind in kinds.values()})
        ages = {"times": unused_name(f"{time}_history", source.columns), "now": time} if events.ages else {}
        for number, (name, of) in enumerate(histories.items()):
            kinds[name] = History(of, length, sequence, **({} if number else ages))
        histories |= {ages["times"]: time} if ages and histories else {}
    (label, task), *later = (tasks or {unused_name("clicked", source.columns): "binary"}).items()
    negatives = 0 if tasks else events.negatives or 1
    recipe = Recipe(label, task, weight, user, item, order, item_columns, histories, length, negatives)
    recipe = dataclasses.replace(
        recipe, other_labels=dict(later), position=position, action=action, goal=goal
    )
    if behavior or request:
        recipe = dataclasses.replace(recipe, behavior=behavior is not None, request=request)
        recipe, kinds = with_signals(source, behavior, recipe, kinds, given)
    kinds = (with_knots(kinds, given) if columns.derive else kinds) | derived
    if order and not time:
        notes.append(
            f"Column {order!r} says when the rows happened, so it orders them. {option('time')} names "
            f"another, and {option('split', 'random')} reads it as any other column."
        )
    return Plan(recipe, kinds, notes, left_out, fixed, dependence, content)


def _sample(
    source: Source, kinds: Mapping[str, Column], item: str, user: str | None, time: str | None
) -> tuple[Following, dict[str, np.ndarray]]:
    keys = [name for name in (item, user, time) if name]
    cells = 1 + sum(kind.cell_size() for kind in kinds.values())
    rows = min(_ROWS_TO_FIND_ITEM_COLUMNS, _CELLS_TO_FIND_ITEM_COLUMNS // cells)
    batch = next(source.batches([*keys, *kinds], rows))
    log = EventLog(batch.frame(keys))
    users, times = log.users(user)[0] if user else None, batch.times(time) if user and time else None
    return Following(log.codes(item), users, times), {n: comparable(batch, n, kinds[n]) for n in kinds}


def _check_copied(columns: list[str], item: str) -> None:
    if columns:
        raise ValueError(
            f"Column {columns[0]!r} partly follows {item!r}. A negative would copy it from its positive, "
            f"and the mismatch would give the label away.\nAdd it to {option('item_columns')} or "
            f"{option('exclude')}. If it is known before the item is chosen, name its kind to keep it."
        )


def _check_roles(source: Source, labelled: bool, events: Events) -> None:
    whole = events.user and events.item and events.time
    if not labelled and not whole:
        raise ValueError(
            f"Name the column to predict with {option('label')}. The columns of {source.name} are "
            f"{', '.join(source.columns[:50])}.\nFor a log with only positive events, pass "
            f"{options('user', 'item', 'time')}, and negatives will be sampled."
        )
    if labelled and events.negatives:
        raise ValueError(f"{option('negatives')} is for logs with no label. Drop either it or the label.")
    if events.item_columns and events.item is None:
        raise ValueError(f"{option('item_columns')} describe an item, so name it too, with {option('item')}.")
    if events.ages and not whole:
        raise ValueError(f"{option('ages')} is for histories, which need {options('user', 'item', 'time')}.")


def _check_behavior(behavior: Source | None, labelled: bool, events: Events) -> None:
    if events.request and not (labelled and events.item):
        raise ValueError(f"{option('request')} names lists of items, so it needs {options('label', 'item')}.")
    has_goal = events.goal is not None
    if (has_goal and (labelled or not events.action)) or (events.action and not labelled and not has_goal):
        raise ValueError(
            f"In a log without a label, {option('action')} and {option('goal')} name the column of "
            "actions and the one to predict. Pass both, and no label."
        )
    if behavior is None:
        if events.action and labelled:
            raise ValueError(f"{option('action')} is a column of {option('behavior')}. Pass that log too.")
        return
    if not (labelled and events.user and events.item and events.time):
        raise ValueError(
            f"{option('behavior')} gives labelled rows their users' earlier events, so it needs "
            f"{options('label', 'user', 'item', 'time')}."
        )
    if events.max_history == 0:
        raise ValueError(
            f"{option('max_history')} is 0, which leaves {option('behavior')} no use. Drop one of them."
        )
    check_columns(behavior, {"user": events.user, "item": events.item, "time": events.time})


def _spelled_goal(source: Source, action: str, goal: Any) -> str:
    wanted = next(open_table({action: [goal]}).batches()).categories(action).values[0].as_py()
    values = (batch.categories(action).values.to_pylist() for batch in source.batches([action]))
    found = dict.fromkeys(value for some in values for value in some if value)
    if len(alike := [value for value in found if fold(value) == fold(wanted)]) != 1:
        held = ", ".join(map(repr, alike or list(found)[:20]))
        advice = "Spell each action one way." if alike else "Name one of them."
        raise ValueError(f"{option('goal')} is {wanted!r}, but column {action!r} holds {held}. {advice}")
    return alike[0]


def with_times(source: Source, events: Events, exclude: Iterable[str]) -> tuple[Source, Events, bool]:
    """For a log without labels: the log with a column of times, and whether those are made up."""
    if events.time or not (events.user and events.item):
        return source, events, False
    user, item = source.spelled(events.user), source.spelled(events.item)
    excluded = [source.spelled(name) for name in in_table(exclude, source)]
    if found := choose_time_column(source, None, None, [user, item], excluded):
        return source, dataclasses.replace(events, time=found), False
    if events.ages:
        raise ValueError(
            f"{option('ages')} needs the events' times. Name their column with {option('time')}."
        )
    time = unused_name("random_order", source.columns)
    return in_random_order(source, time, user, item), dataclasses.replace(events, time=time), True


def _check_unlabelled(
    item: str, exclude: list[str], given: Mapping[str, Column], weight: str | None, position: str | None
) -> None:
    if weight or position:
        name = option("weight" if weight else "position")
        raise ValueError(f"{name} is for rows with a label. Name one with {option('label')}, or drop it.")
    if item in exclude or not given.get(item, Categorical()).is_id:
        raise ValueError(f"A recommender counts the items, so column {item!r} must be read as their ids.")


def check_distinct(roles: Mapping[str, Iterable[str | None]]) -> None:
    seen: dict[str, str] = {}
    for role, names in roles.items():
        for name in filter(None, names):
            if seen.setdefault(name, role) != role:
                raise ValueError(f"Column {name!r} was given both {seen[name]} and {role}. Choose one.")
