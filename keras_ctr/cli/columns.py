"""From the options that name columns to a recipe and the kinds of the model's columns."""

import dataclasses
from collections.abc import Iterable, Mapping

from keras_ctr.cli.settings import DataSettings, Recipe
from keras_ctr.data.event_log import EventLog
from keras_ctr.data.negatives import find_item_columns
from keras_ctr.features import Categorical, History, MultiValued, Numeric
from keras_ctr.features.columns import Column
from keras_ctr.features.inference import infer_columns
from keras_ctr.tables import Source
from keras_ctr.tables.source import find_columns, fold

_ROWS_TO_FIND_ITEM_COLUMNS = 200_000


def plan_columns(data: DataSettings, source: Source, seed: int) -> tuple[Recipe, dict[str, Column]]:
    data = _as_spelled(data, source)
    _check_roles(data, source)
    given = _given_kinds(data)
    # A model cannot use times that lie beyond all it was trained on, so time only orders the rows.
    unused = [data.label, data.weight, *data.exclude, None if data.time in given else data.time]
    exclude = list(dict.fromkeys(name for name in unused if name is not None))
    kinds = infer_columns(source, exclude=exclude, columns=given)
    kinds = {name: _with_limits(name, kind, data, name in given) for name, kind in kinds.items()}

    item_columns = _item_columns(data, source, kinds)
    histories = {}
    if data.user and data.item and data.time and data.max_history:
        collected = [name for name in (data.item, *item_columns) if isinstance(kinds.get(name), Categorical)]
        taken = set(map(fold, source.columns))
        histories = {_unused_name(f"{name}_history", taken): name for name in collected}
        sequences = {kind.sequence for kind in kinds.values() if isinstance(kind, History)}
        sequence = _unused_name("events", sequences)
        kinds |= {name: History(of, data.max_history, sequence) for name, of in histories.items()}
    recipe = Recipe(
        label=data.label or _unused_name("clicked", set(map(fold, source.columns))),
        task=data.task,
        weight=data.weight,
        user=data.user,
        item=data.item,
        time=data.time,
        item_columns=item_columns,
        histories=histories,
        max_history=data.max_history,
        negatives=0 if data.label else data.negatives or 1,
        seed=seed,
        file_options=data.file_options,
    )
    return recipe, kinds


def _as_spelled(data: DataSettings, source: Source) -> DataSettings:
    """Checks that every named column exists, and takes the file's own spelling of it."""

    def one(name: str) -> str:
        return source.columns[find_columns([name], source.columns, source.name)[name]]

    changes: dict = {
        "history": {one(name): one(of) for name, of in data.history.items()},
        "hashed": {one(name): bins for name, bins in data.hashed.items()},
    }
    for field in ("label", "weight", "user", "item", "time"):
        if (name := getattr(data, field)) is not None:
            changes[field] = one(name)
    for field in ("categorical", "numeric", "multi_valued", "exclude", "item_columns"):
        if names := getattr(data, field):
            changes[field] = list(dict.fromkeys(map(one, names)))
    return dataclasses.replace(data, **changes)


def _check_roles(data: DataSettings, source: Source) -> None:
    if data.label is None and not (data.user and data.item and data.time):
        raise ValueError(
            f"Name the column to predict with --label. The columns of {source.name} are "
            f"{', '.join(source.columns[:50])}.\nFor a log with only positive events, pass --user, --item "
            "and --time, and negatives will be sampled."
        )
    if data.label is None and data.task == "regression":
        raise ValueError("--task regression needs a number to predict. Name its column with --label.")
    if data.label is not None and data.negatives:
        raise ValueError("--negatives is for logs with no label. Drop either it or --label.")
    if data.item_columns and data.item is None:
        raise ValueError("--item-columns describe an item, so name that column too, with --item.")
    outputs = {"--label": [data.label], "--weight": [data.weight]}
    _check_distinct({**outputs, "--user": [data.user], "--item": [data.item], "--time": [data.time]})
    _check_distinct(
        {**outputs, "--user": [data.user], "--time": [data.time], "--item-columns": data.item_columns or []}
    )
    kinds = {
        "--categorical": data.categorical,
        "--numeric": data.numeric,
        "--multi-valued": data.multi_valued,
        "--history": list(data.history),
    }
    _check_distinct({**outputs, **kinds})
    _check_distinct({**kinds, "--exclude": data.exclude})
    _check_distinct({**outputs, "--numeric": data.numeric, "--hashed": list(data.hashed)})


def _check_distinct(roles: Mapping[str, Iterable[str | None]]) -> None:
    flags: dict[str, str] = {}
    for flag, names in roles.items():
        for name in filter(None, names):
            if flags.setdefault(name, flag) != flag:
                raise ValueError(f"Column {name!r} was given to both {flags[name]} and {flag}. Choose one.")


def _given_kinds(data: DataSettings) -> dict[str, Column]:
    ids = [name for name in (data.user, data.item, *data.hashed) if name and name not in data.exclude]
    return {
        **dict.fromkeys([*ids, *data.categorical], Categorical()),
        **dict.fromkeys(data.numeric, Numeric()),
        **dict.fromkeys(data.multi_valued, MultiValued()),
        **{name: History(of, data.max_history or 50) for name, of in data.history.items()},
    }


def _with_limits(name: str, kind: Column, data: DataSettings, given: bool) -> Column:
    if not isinstance(kind, Categorical | MultiValued):
        return kind
    if name in data.hashed:
        return dataclasses.replace(kind, hash_bins=data.hashed[name])
    # As in inferred columns, values seen once teach the embedding that every new id will get.
    return dataclasses.replace(kind, min_count=data.min_count or (2 if given else kind.min_count))


def _item_columns(data: DataSettings, source: Source, kinds: dict[str, Column]) -> list[str]:
    if data.item is None or data.item_columns is not None:
        return [name for name in data.item_columns or () if name != data.item]
    others = [
        name
        for name, kind in kinds.items()
        if name not in (data.item, data.user, data.time) and not isinstance(kind, History)
    ]
    sample = EventLog(next(source.batches([data.item, *others], _ROWS_TO_FIND_ITEM_COLUMNS)).frame())
    return find_item_columns(sample.frame[others], sample.codes(data.item))


def _unused_name(name: str, taken: set[str]) -> str:
    while fold(name) in taken:
        name += "_"
    return name
