"""Divides the user's files into training, validation and test rows, so that the last stand for fresh rows.

Rows with a time are split by it. Others are split at random, with copies and groups kept on one side.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr._common.messages import option, options
from keras_ctr.events.event_log import EventLog, SortedEvents, run_starts
from keras_ctr.events.event_rows import LIST, EventRows
from keras_ctr.events.splits import periods
from keras_ctr.events.timeline import Timeline
from keras_ctr.features.dependence import Dependence
from keras_ctr.features.keys import NO_TIME, times_of
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.labels import labels_or_nan

PARTS = ("train", "valid", "test")
_WORDS = {"train": "training", "valid": "validation", "test": "test"}
_NO_PART = 255
_MOST_HELD_OUT, _HELD_OUT_OF_BASKETS = 0.25, 0.2


class LabelFacts(NamedTuple):
    mean: float
    share: float  # of the rows that have the label


class Part(NamedTuple):
    source: Source
    rows: int
    clicks: int  # of the first label
    labels: dict[str, LabelFacts]


def choose_split(split: str | None, time: str | None, user: str | None = None) -> str:
    if split == "time" and not time:
        raise ValueError(
            f"{option('split', 'time')} needs the column of times. Name it with {option('time')}."
        )
    if split == "last" and not (time and user):
        raise ValueError(f"{option('split', 'last')} needs {options('user', 'time')}.")
    return split or ("time" if time else "random")


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Takes the parts that the user has not given out of the training rows, about a tenth for each.

    Files stay on disk, with one byte a row in memory to say which part each row is in.

    Attributes:
        tasks: The task of each label. A random split is stratified by the first.
        split: "random", "time" or "last", as `choose_split` gives it.
        dependence: The copies and groups that a random split keeps on one side.
    """

    tasks: Mapping[str, str]
    split: str = "random"
    weight: str | None = None
    time: str | None = None
    user: str | None = None
    seed: int = 0
    dependence: Dependence = dataclasses.field(default_factory=Dependence)

    def split_rows(self, given: Mapping[str, Source], wanted: Sequence[str] = PARTS) -> dict[str, Part]:
        sources, whole = dict(given), given["train"]
        if held_out := [name for name in wanted if name not in given]:
            parts = self._part_numbers(whole, held_out)
            sources |= {name: _rows_in(whole, parts, n) for n, name in enumerate(["train", *held_out])}
        return {name: self._counted(sources[name], name, held_out) for name in wanted}

    def split_events(self, timeline: Timeline, given: Sequence[str]) -> dict[str, Part]:
        """`given` names the timeline's logs, in their order. Histories run across all the parts."""
        logs = np.concatenate([block.logs for block in timeline.blocks()])
        parts = np.array([*map(PARTS.index, given), _NO_PART], np.uint8)[logs]
        if held_out := [name for name in PARTS if name not in given]:
            numbers = self._part_numbers(EventRows(timeline, logs == 0), held_out)
            parts[logs == 0] = np.array([*map(PARTS.index, ["train", *held_out])], np.uint8)[numbers]
        return {
            name: self._counted(EventRows(timeline, parts == number), name, held_out)
            for number, name in enumerate(PARTS)
        }

    def _counted(self, source: Source, name: str, held_out: list[str]) -> Part:
        return count_rows(source, self.tasks, self.weight, name, name in held_out)

    def _part_numbers(self, whole: Source, held_out: list[str]) -> np.ndarray:
        """For each row 0 if it stays, and otherwise the number of its held-out part."""
        count = len(held_out)
        if self.split == "time":
            parts = self._by_time(whole, count)
        elif self.split == "last":
            parts = self._by_last_baskets(whole, count)
        elif (groups := self._groups(whole)) is not None:
            is_first = np.zeros(len(groups), bool)
            is_first[np.unique(groups, return_index=True)[1]] = True
            parts = self._at_random(whole.subset(is_first.__getitem__), count)[0][groups]
        else:
            parts, clicks = self._at_random(whole, count)
            label, task = next(iter(self.tasks.items()))
            advice = f"Check that {option('label')} names the right column."
            _check_classes(label, task, clicks, len(parts), whole.name, advice)
        for number, name in enumerate(["train", *held_out]):
            if not (parts == number).any():
                raise ValueError(
                    f"Splitting the {len(parts):,} rows of {whole.name} leaves no {_WORDS[name]} rows. "
                    f"Pass more rows, or rows of your own with {option(name if number else held_out[0])}."
                )
        return parts

    def _groups(self, source: Source) -> np.ndarray | None:
        """A list joins the group of its first row, if rows have groups."""
        groups = self.dependence.keys(source)
        if LIST not in source.columns:
            return groups
        keys = np.concatenate([batch.cells[LIST].to_numpy() for batch in source.batches([LIST])])
        firsts = run_starts(keys)
        return pd.factorize(firsts if groups is None else groups[firsts])[0]

    def _by_time(self, source: Source, held_out: int) -> np.ndarray:
        assert self.time
        times = np.concatenate([times_of(batch, self.time) for batch in source.batches([self.time])])
        parts, known = np.zeros(len(times), np.uint8), times != NO_TIME
        parts[known] = periods(times[known], [1 - held_out / 10, *[0.1] * held_out], self.time)
        return parts

    def _at_random(self, source: Source, held_out: int) -> tuple[np.ndarray, int]:
        """Of each ten rows of a class, gives one to each held-out part, so rare clicks reach them all.

        Returns each row's part, and the number of clicks.
        """
        label, task = next(iter(self.tasks.items()))
        seen: Counter[bool] = Counter()
        parts = []
        for batch in source.batches([label]):
            clicked = (_labels(batch, self.tasks, label) > 0) & (task == "binary")
            turn = np.empty(len(batch), np.int64)
            for kind in (False, True):
                members = np.flatnonzero(clicked == kind)
                turn[members] = seen[kind] + np.arange(len(members))
                seen[kind] += len(members)
            # A hash, unlike a generator, does not depend on where the batches happen to end.
            draw = pd.util.hash_array(turn // 10 * 2 + clicked + (self.seed << 32)).astype(np.int64) >> 8
            first = draw % 10
            second = (first + 1 + draw // 10 % 9) % 10
            part = np.select([turn % 10 == first, turn % 10 == second], [1, 2 * (held_out - 1)])
            parts.append(part.astype(np.uint8))
        return np.concatenate(parts), seen[True]

    def _by_last_baskets(self, source: Source, held_out: int) -> np.ndarray:
        assert self.user and self.time  # noqa: PT018
        if isinstance(source, EventRows):  # They are sorted already, and need not fit in memory.
            return self._last_baskets(_sorted_blocks(source), held_out)
        log = EventLog(source.to_frame([self.user, self.time]))
        ordered = log.sort(self.user, self.time)
        blocks = iter([(ordered.events, log.text(self.user).take(ordered.rows))])
        return ordered.in_row_order(self._last_baskets(blocks, held_out))

    def _last_baskets(self, blocks: Iterator[tuple[SortedEvents, pa.Array]], held_out: int) -> np.ndarray:
        """Holds out users' last baskets, but never their first. If those are too many, only some users'."""
        parts, draws = [], []
        for events, users in blocks:
            is_first = events.basket_start == events.user_start
            part = np.where(is_first, 0, np.maximum(held_out - events.later_baskets(), 0))
            parts.append(part.astype(np.uint8))
            keys = pd.util.hash_array(users.filter(part > 0).to_numpy(zero_copy_only=False))
            draws.append((pd.util.hash_array(keys + np.uint64(self.seed)) >> 40).astype(np.float32) / 2**24)
        part, draw = np.concatenate(parts), np.concatenate(draws)
        if len(draw) > _MOST_HELD_OUT * len(part):
            part[part > 0] *= draw <= np.quantile(draw, _HELD_OUT_OF_BASKETS * len(part) / len(draw))
        return part


def _sorted_blocks(source: EventRows) -> Iterator[tuple[SortedEvents, pa.Array]]:
    """The events a few whole users at a time, with the name of each event's user."""
    for block, rows in source.events():
        yield SortedEvents(block.user_start[rows], block.times[rows]), block.users.text().take(rows)


def _rows_in(whole: Source, parts: np.ndarray, number: int) -> Source:
    def keep(rows: np.ndarray) -> np.ndarray:
        if rows[-1] >= len(parts):
            raise ValueError(f"{whole.name} has grown since it was split. Train on a copy that stays still.")
        return parts[rows] == number

    return whole.subset(keep)


def count_rows(
    source: Source,
    tasks: Mapping[str, str],
    weight: str | None = None,
    name: str = "train",
    held_out: bool = False,
) -> Part:
    """Counts a part's rows and labels, and refuses a label that is empty or of one class."""
    rows, totals = 0, {label: np.zeros(4) for label in tasks}
    for batch in source.batches(filter(None, [*tasks, weight])):
        rows += len(batch)
        weights = batch.weights(weight) if weight else np.ones(len(batch))
        for label in totals:
            labels = _labels(batch, tasks, label).astype(np.float64)
            known = ~np.isnan(labels)
            labels, of_known = labels[known], weights[known].astype(np.float64)
            totals[label] += np.array([np.sum(labels > 0), len(labels), of_known.sum(), labels @ of_known])
    advice = f"Pass more rows, or rows of your own with {option(name)}." if held_out else "Add the others."
    facts = {}
    for label, (clicks, count, total_weight, total) in totals.items():
        _check_classes(label, tasks[label], int(clicks), int(count), f"the {_WORDS[name]} set", advice)
        facts[label] = LabelFacts(float(total / (total_weight or 1)), float(count / rows))
    return Part(source, rows, int(totals[next(iter(tasks))][0]), facts)


def _labels(batch: Batch, tasks: Mapping[str, str], label: str) -> np.ndarray:
    """Only one of several labels may be empty."""
    return (labels_or_nan if len(tasks) > 1 else Batch.labels)(batch, label, tasks[label])


def _check_classes(label: str, task: str, clicks: int, rows: int, where: str, advice: str) -> None:
    if not rows:
        raise ValueError(f"Column {label!r} is empty in every row of {where}.\n{advice}")
    if task == "binary" and clicks in (0, rows):
        if clicks:
            advice += f" For positive events only, give `train` {options('user', 'item', 'time')}, no label."
        raise ValueError(
            f"Column {label!r} is {int(clicks > 0)} in all {rows:,} rows of {where}, but both clicks "
            f"and non-clicks are needed.\n{advice}"
        )
