"""Divides the user's files into training, validation and test rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_ctr._common.messages import option, options
from keras_ctr.data.recipe import LOG, Recipe, as_source, make_rows
from keras_ctr.data.splits import split_by_time, split_last
from keras_ctr.features import Column
from keras_ctr.tables import Source

PARTS = ("train", "valid", "test")
_WORDS = {"train": "training", "valid": "validation", "test": "test"}


class Part(NamedTuple):
    source: Source
    rows: int
    clicks: int
    mean_label: float


def choose_split(split: str | None, recipe: Recipe) -> str:
    if split not in (None, "random", "time", "last"):
        raise ValueError(f"Got split={split!r}. Pass 'random', 'time' or 'last'.")
    if split == "time" and not recipe.time:
        raise ValueError(
            f"{option('split', 'time')} needs the column of times. Name it with {option('time')}."
        )
    if split == "last" and not (recipe.time and recipe.user):
        raise ValueError(f"{option('split', 'last')} needs {options('user', 'time')}.")
    # Split by time, an item that arrives late would be trained on only as a sampled negative.
    return split or ("last" if recipe.negatives else "time" if recipe.time else "random")


def split_rows(
    recipe: Recipe,
    columns: Mapping[str, Column],
    given: dict[str, Source],
    split: str,
    wanted: Sequence[str] = PARTS,
) -> dict[str, Part]:
    """Returns the wanted parts. Those that `given` lacks are taken out of its training rows.

    Files stay on disk, with one byte a row in memory to say which part each row is in.
    """
    sources = dict(given)
    if recipe.is_event_log:
        rows = make_rows(recipe, columns, list(given.values()))
        for number, (name, log) in enumerate(given.items()):
            sources[name] = as_source(rows[rows[LOG] == number], log)
    whole = sources["train"]
    if held_out := [name for name in wanted if name not in given]:
        if split == "random":
            parts = _at_random(whole, recipe, len(held_out))
        else:
            parts = _in_order(whole, recipe, len(held_out), split)
        for number, name in enumerate(["train", *held_out]):
            if not (parts == number).any():
                raise ValueError(
                    f"Splitting the {len(parts):,} rows of {whole.name} leaves no {_WORDS[name]} rows. "
                    f"Pass more rows, or rows of your own with {option(name if number else held_out[0])}."
                )
            sources[name] = _rows_in(whole, parts, number)
    return {name: count_rows(sources[name], recipe, name, name in held_out) for name in wanted}


def _rows_in(whole: Source, parts: np.ndarray, number: int) -> Source:
    def keep(rows: np.ndarray) -> np.ndarray:
        if rows[-1] >= len(parts):
            raise ValueError(f"{whole.name} has grown since it was split. Train on a copy that stays still.")
        return parts[rows] == number

    return whole.subset(keep)


def _at_random(source: Source, recipe: Recipe, held_out: int) -> np.ndarray:
    """Of each ten rows of a class, gives one to each held-out part, so rare clicks reach them all."""
    seen: Counter[bool] = Counter()
    parts = []
    for batch in source.batches([recipe.label]):
        clicked = (batch.labels(recipe.label, recipe.task) > 0) & (recipe.task == "binary")
        turn = np.empty(len(batch), np.int64)
        for kind in (False, True):
            members = np.flatnonzero(clicked == kind)
            turn[members] = seen[kind] + np.arange(len(members))
            seen[kind] += len(members)
        # A hash, unlike a generator, does not depend on where the batches happen to end.
        draw = pd.util.hash_array(turn // 10 * 2 + clicked + (recipe.seed << 32)).astype(np.int64) >> 8
        first = draw % 10
        second = (first + 1 + draw // 10 % 9) % 10
        parts.append(
            np.select([turn % 10 == first, turn % 10 == second], [1, 2 * (held_out - 1)]).astype(np.uint8)
        )
    _check_classes(
        recipe, seen[True], seen.total(), source.name, f"Check that {option('label')} names the right column."
    )
    return np.concatenate(parts)


def _in_order(source: Source, recipe: Recipe, held_out: int, split: str) -> np.ndarray:
    assert recipe.time
    times = np.concatenate([batch.times(recipe.time) for batch in source.batches([recipe.time])])
    keys = pd.DataFrame({recipe.time: times.astype("datetime64[ns]")})
    if split == "time":
        pieces = split_by_time(keys, time=recipe.time, fractions=[1 - held_out / 10, *[0.1] * held_out])
    else:
        assert recipe.user
        keys[recipe.user] = source.to_frame([recipe.user])[recipe.user].to_numpy()
        pieces = split_last(keys, user=recipe.user, time=recipe.time)
    parts = np.zeros(len(keys), np.uint8)
    for number, piece in enumerate(pieces[-held_out:], start=1):
        parts[piece.index] = number
    return parts


def count_rows(source: Source, recipe: Recipe, name: str = "train", held_out: bool = False) -> Part:
    rows = clicks = 0
    totals = np.zeros(2)
    for batch in source.batches(filter(None, [recipe.label, recipe.weight])):
        labels = batch.labels(recipe.label, recipe.task).astype(np.float64)
        weights = batch.weights(recipe.weight) if recipe.weight else np.ones(len(batch))
        rows, clicks = rows + len(batch), clicks + int((labels > 0).sum())
        totals += labels @ weights, weights.sum()
    advice = f"Pass more rows, or rows of your own with {option(name)}." if held_out else "Add the others."
    _check_classes(recipe, clicks, rows, f"the {_WORDS[name]} set", advice)
    return Part(source, rows, clicks, totals[0] / (totals[1] or 1))


def _check_classes(recipe: Recipe, clicks: int, rows: int, where: str, advice: str) -> None:
    if recipe.task == "binary" and clicks in (0, rows):
        if clicks:
            advice += f" For positive events only, give `train` {options('user', 'item', 'time')}, no label."
        raise ValueError(
            f"Column {recipe.label!r} is {int(clicks > 0)} in all {rows:,} rows of {where}, but both clicks "
            f"and non-clicks are needed.\n{advice}"
        )
