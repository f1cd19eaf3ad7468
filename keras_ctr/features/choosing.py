"""Chooses knots and rates for a table from its training rows."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from keras_ctr._common.messages import say
from keras_ctr.features.columns import MAX_COLUMNS, Column, Numeric, Rate, Time
from keras_ctr.features.inference import infer_columns
from keras_ctr.features.keys import fold_columns
from keras_ctr.features.leaks import find_leaks, needed_by, without_leaks
from keras_ctr.features.sample import codes_of, sample_of, stored_kinds
from keras_ctr.features.selection import ForwardSelection, quantile_bins
from keras_ctr.features.time_column import choose_time_column
from keras_ctr.tables import Source
from keras_ctr.tables.source import unused_name

KNOTS = 16
_FEWEST_ROWS = 200
_FEW_VALUES = 30  # A column with no more learns each value's rate in its own embedding.
_MOST_RATED_COLUMNS = 24
_MAX_KEYS = 500_000


def choose_columns(
    source: Source,
    label: str,
    exclude: list[str],
    given: Mapping[str, Column],
    time: str | None,
    split: str | None,
) -> dict[str, Column]:
    """The columns of `Schema.infer` with a label."""
    outcome, excluded = source.spelled(label), [source.spelled(name) for name in in_table(exclude, source)]
    time = choose_time_column(source, time, split, [outcome], excluded)
    fixed = {source.spelled(name) for name in {*given, *needed_by(given.values())} if source.has(name)}
    unused = [outcome, *excluded, *([time] if time and time not in fixed else [])]
    kinds = with_knots(infer_columns(source, exclude=unused, columns=given), given)
    sample = sample_of(source, stored_kinds(kinds, source), [label])
    kinds = without_leaks(
        kinds, find_leaks(sample, [n for n in sample.values if source.spelled(n) not in fixed])
    )
    rates = RateChooser(kinds, source, label).rates(exclude)
    knots = [f"{name} (knots)" for name in kinds if getattr(kinds[name], "knots", None) and name not in given]
    say(f"Chose {', '.join([*knots, *rates]) or 'no knots or rates'}.")
    if time:
        say(f"Column {time!r} says when the rows happened, so a row's rates count earlier rows only.")
    return {name: in_order_of(time, kind) for name, kind in (kinds | rates).items()}


def in_order_of(time: str | None, kind: Column) -> Column:
    """A column that is learned from the label, with the times that keep later labels from a training row."""
    return dataclasses.replace(kind, time=time) if time and kind.uses_label and not kind.ordered_by else kind  # type: ignore[type-var]


def with_knots(kinds: Mapping[str, Column], given: Collection[str]) -> dict[str, Column]:
    return {
        name: Numeric(knots=KNOTS) if kind == Numeric() and name not in given else kind
        for name, kind in kinds.items()
    }


def in_table(exclude: Iterable[str], source: Source) -> list[str]:
    """Those of the excluded names that mean a column of the table, and not a rate that might be chosen."""
    names = [exclude] if isinstance(exclude, str) else exclude
    return [name for name in names if name in source.columns or not str(name).rstrip("_").endswith("_rate")]


class RateChooser:
    """Chooses the `Rate` columns for a label, from a sample of the training rows.

    It computes on one thread: on a busy machine, BLAS's threads spend minutes waiting for each other.
    """

    def __init__(self, kinds: Mapping[str, Column], source: Source, label: str) -> None:
        self._kinds, self._source, names = kinds, source, fold_columns(kinds)
        self._values, self._labels, self._folds = {}, np.zeros(0), np.zeros(0)
        if names:
            sample = sample_of(source, {name: kinds[name] for name in names}, [label]).labelled(label)
            self._labels, self._folds = sample.labels[label], sample.folds(names)
            # No later row shares a time with a training row, so its rate would tell nothing.
            self._values = {n: cells for n, cells in sample.values.items() if not isinstance(kinds[n], Time)}
        self._numbers = [name for name in names if isinstance(kinds[name], Numeric)]
        self._usable = bool(self._values) and len(self._labels) >= _FEWEST_ROWS and np.ptp(self._labels) > 0

    @threadpool_limits.wrap(1)
    def rates(self, exclude: Iterable[str], wanted: bool = True) -> dict[str, Column]:
        """The rates worth having, but for those that are excluded or that `kinds` holds already."""
        exclude, chosen = (
            [exclude] if isinstance(exclude, str) else list(exclude),
            self._rates() if self._usable and wanted else {},
        )
        if unknown := sorted({*exclude} - {*in_table(exclude, self._source), *chosen}):
            raise ValueError(
                f"Column {unknown[0]!r} cannot be excluded: it is not in {self._source.name}, and the chosen "
                f"rates are {list(chosen)}."
            )
        return {name: rate for name, rate in chosen.items() if name not in exclude}

    def _rates(self) -> dict[str, Column]:
        singles = [(name,) for name in self._selection.columns if self._has_useful_rate(name)]
        exact = {name: codes_of(self._values[name]) for name in self._numbers}
        known = {frozenset(kind.sources) for kind in self._kinds.values() if isinstance(kind, Rate)}
        rates: dict[str, Column] = {}
        smoothing = _smoothing(self._labels)
        for group in [*self._selection.choose(exact), *singles[:_MOST_RATED_COLUMNS]]:
            group = tuple(name for name in self._kinds if name in group)
            if frozenset(group) not in known and len(self._kinds) + len(rates) < MAX_COLUMNS:
                name = unused_name("_".join([*group, "rate"]), {*self._source.columns, *self._kinds, *rates})
                rates[name] = Rate(group, smoothing=smoothing, max_size=_MAX_KEYS)
        return rates

    @cached_property
    def _selection(self) -> ForwardSelection:
        codes = {
            name: quantile_bins(v) if name in self._numbers else codes_of(v)
            for name, v in self._values.items()
        }
        return ForwardSelection(codes, self._labels, self._folds)

    def _has_useful_rate(self, name: str) -> bool:
        """Whether the values are many, and training would see about the counts that scoring will."""
        codes = codes_of(self._values[name])
        if name in self._numbers or codes.max() < _FEW_VALUES or self._selection.is_balanced((name,)):
            return False
        repeated = np.mean(np.bincount(codes)[codes] > 1)
        return bool(np.mean(self._selection.counts_and_rates((name,))[0] > 0) > max(0.8 * repeated, 0.05))


def _smoothing(labels: np.ndarray) -> int:
    """Enough rows to hold a tenth of an outcome of the rarer kind, or else one click would swamp a rate."""
    rarer = min(labels.mean(), 1 - labels.mean()) if np.isin(labels, (0, 1)).all() else 0.5
    return int(np.clip(round(0.1 / rarer), 2, 50))
