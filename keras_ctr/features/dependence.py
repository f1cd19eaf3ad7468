"""Finds the rows that are not independent of each other: copies of one row, and the rows of one group."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from keras_ctr.features.amounts import named_as_code, words_of
from keras_ctr.features.base import Columns
from keras_ctr.features.sample import (
    Kinds,
    Sample,
    batch_rows,
    codes_of,
    comparable,
    is_missing,
    row_keys,
    sample_of,
    stored_kinds,
)
from keras_ctr.tables import Source

_BEYOND_CHANCE = 5.0  # standard errors. Many columns are tried, and each could reach less.
_FEWEST_GROUPS = 50
_LARGEST_SHARE = 0.05  # of the rows, in one group
_MOST_CLICKS_IN_A_LIST = 3
_SAME_LABEL = 0.96  # the correlation of two labels of a group
_GROUP_ID = re.compile(
    r"(^|_)(session|request|search|impression|visit|slate|auction|basket|order)_?(id|uuid|key)$"
    r"|^(session|request|qid|(group|list|query)_?id)$"
)


@dataclass(frozen=True)
class Dependence:
    """Rows that a split must keep on one side, since one's label says what another's is.

    Attributes:
        copies: If rows are repeated more often than chance explains, the columns in which copies agree.
        group: If rows come in groups that no later row joins, such as lists, the columns that name a group.
    """

    copies: Kinds = field(default_factory=dict)
    group: Kinds = field(default_factory=dict)

    def keys(self, source: Source) -> np.ndarray | None:
        """A number from 0 for each row, which dependent rows share, or None if no rows are dependent."""
        if not (kinds := self.group or self.copies) or not all(map(source.has, kinds)):
            return None
        parts = []
        for batch in source.batches(kinds, batch_rows(kinds)):
            cells = [comparable(batch, name, kind) for name, kind in kinds.items()]
            parts.append(np.where(np.all([is_missing(each) for each in cells], axis=0), 0, row_keys(cells)))
        return _group_numbers(np.concatenate(parts))

    def describe(self) -> list[str]:
        if self.group:
            return [
                f"Rows that agree in {', '.join(self.group)} are a group, and stay on one side of the split."
            ]
        return (
            ["The table repeats some rows, and copies stay on one side of the split."] if self.copies else []
        )


class Correlation(NamedTuple):
    """Of the labels of two rows that share a key. `z` is that in standard errors."""

    value: float
    z: float


def with_unread_ids(kinds: Kinds, source: Source) -> Kinds:
    """An id can name a group even if the model does not read it."""
    unread = [name for name in source.columns if named_as_code(name) or _named_as_group_id(name)]
    return {**dict.fromkeys(unread), **kinds}


def dependence_of(source: Source, kinds: Columns, label: str) -> Dependence:
    compared = with_unread_ids(stored_kinds(kinds, source), source)
    return find_dependence(sample_of(source, compared, [label]), compared, label)


def find_dependence(sample: Sample, kinds: Kinds, label: str, recurring: Collection[str] = ()) -> Dependence:
    """`recurring` names columns whose values are known to come back, such as the item's."""
    sample = sample.labelled(label)
    if len(sample.labels[label]) < 2 * _FEWEST_GROUPS or not np.ptp(sample.labels[label]):
        return Dependence()
    copies = _copies(sample, kinds, label)
    if copies:
        keys = row_keys([*(sample.values[name] for name in copies), sample.labels[label]])
        sample = sample.take(np.sort(np.unique(keys, return_index=True)[1]))
    values, labels = {name: sample.values[name] for name in kinds}, sample.labels[label]
    group = _group_id_column(values, labels, recurring) or _lists(values, labels)
    return Dependence(copies, {name: kinds[name] for name in group})


def content_columns(sample: Sample, kinds: Kinds) -> Kinds:
    """The model's columns but for row numbers, in which even copies differ."""

    def numbers_rows(values: np.ndarray) -> bool:
        return values.dtype.kind != "f" and codes_of(values).max() + 1 == len(values)

    return {name: kind for name, kind in kinds.items() if kind and not numbers_rows(sample.values[name])}


def _copies(sample: Sample, kinds: Kinds, label: str) -> Kinds:
    """The columns in which copies agree, or none if equal rows are as common as such columns make them."""
    content, labels = content_columns(sample, kinds), sample.labels[label]
    columns = [codes_of(sample.values[name]) for name in content]
    if not columns:
        return {}
    rows = codes_of(row_keys([*columns, labels]))
    counts = np.bincount(rows)
    if len(counts) >= 4 * _FEWEST_GROUPS and np.gcd.reduce(counts) > 1:  # The whole table was repeated.
        return content
    equal, alike = counts[rows], _occurrences(row_keys(columns))
    if equal.max() == 1:
        return {}
    # Rows that are equal by nature have different labels at times, and copies never do.
    disagreement = np.mean((alike - equal)[alike > 1] / (alike[alike > 1] - 1))
    by_chance = 1 - np.mean(_occurrences(labels)) / len(labels)
    if disagreement > by_chance / 4:
        return {}
    return content if np.mean(equal > 1) > 2 * _natural_repeats([*columns, labels], equal) else {}


def label_correlation(keys: np.ndarray, labels: np.ndarray) -> Correlation:
    """`keys` are numbered from 0."""
    residuals = labels - labels.mean()
    powers = None, residuals, (squared := np.square(residuals)), np.square(squared)  # `**4` is far slower.
    sizes, sums, squares, fourths = (np.bincount(keys, power) for power in powers)
    products = np.sum(sums**2 - squares)
    spread = np.sqrt(2 * max(np.sum(squares**2 - fourths), 0))
    return Correlation(products / ((sizes - 1) @ squares + 1e-12), products / (spread + 1e-6))


def are_lists(keys: np.ndarray, labels: np.ndarray, standard_errors: float = _BEYOND_CHANCE) -> bool:
    """Whether the keys name small groups in which one row's click makes another's less likely."""
    if label_correlation(keys, labels).z >= -standard_errors:
        return False
    rarer = len(labels) - _occurrences(labels).max()
    return bool(rarer <= _MOST_CLICKS_IN_A_LIST * np.count_nonzero(np.bincount(keys)))


def _natural_repeats(columns: list[np.ndarray], equal: np.ndarray) -> float:
    """The share of rows that would have an equal row without any copying.

    Shuffling each column tells that where the columns are independent. Where they are not, rows that differ
    in one column alone tell it: by chance, some such rows agree in that column too.
    """
    random = np.random.default_rng(0)
    shares = [np.mean(_occurrences(row_keys(map(random.permutation, columns))) > 1)]
    hashes = [row_keys([column, np.full(len(column), number)]) for number, column in enumerate(columns)]
    whole = np.sum(hashes, axis=0)
    for column, own in zip(columns, hashes, strict=True):
        agreeing = np.minimum(_occurrences(column) / len(column), 0.9)
        expected = (_occurrences(whole - own) - equal) * agreeing / (1 - agreeing)
        shares.append(np.mean(1 - np.exp(-expected)))
    return float(max(shares))


def _group_id_column(
    values: dict[str, np.ndarray], labels: np.ndarray, recurring: Collection[str]
) -> list[str]:
    """The column of the largest groups that are named as sessions or the like, or each have one label."""
    counts = {}
    for name, column in values.items():
        keys = _group_numbers(column)
        sizes = np.bincount(keys)
        repeated = sizes[sizes > 1]
        if len(repeated) < _FEWEST_GROUPS or sizes.max() > _LARGEST_SHARE * len(keys):
            continue
        correlation = label_correlation(keys, labels)
        has_one_label = correlation.value > _SAME_LABEL and correlation.z > _BEYOND_CHANCE
        if _named_as_group_id(name) or (has_one_label and name not in recurring):
            counts[name] = len(sizes)
    return [min(counts, key=counts.__getitem__)] if counts else []


def _lists(values: dict[str, np.ndarray], labels: np.ndarray) -> list[str]:
    """The columns that name small groups with a fixed number of clicks, as lists with one click each have."""
    codes = {name: codes_of(column) for name, column in values.items()}
    chosen: list[str] = []
    keys, z = np.zeros(len(labels), np.int64), -1.0
    while True:  # A list may have no id of its own, and be a user's rows of one day.
        finer = {name: codes_of(keys * (column.max() + 1) + column) for name, column in codes.items()}
        figures = {name: label_correlation(finer[name], labels).z for name in finer}
        best = min(figures, key=figures.__getitem__)
        if figures[best] > z - 1:
            break
        chosen, keys, z = [*chosen, best], finer[best], figures[best]
    return chosen if are_lists(keys, labels) else []


def _named_as_group_id(name: str) -> bool:
    return bool(_GROUP_ID.search("_".join(words_of(name))))


def _group_numbers(values: np.ndarray) -> np.ndarray:
    """A row with no value is a group of its own."""
    return codes_of(np.where(is_missing(values), -1 - np.arange(len(values)), codes_of(values)))


def _occurrences(values: np.ndarray) -> np.ndarray:
    """For each row, the number of rows that have its value."""
    codes = codes_of(values)
    return np.bincount(codes)[codes]
