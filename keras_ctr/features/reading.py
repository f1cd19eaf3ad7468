"""The items of list columns that a model gets to see. Fitting, encoding and the client all read these."""

from collections.abc import Iterable

import numpy as np

from keras_ctr.features.columns import Categorical, History, MultiValued
from keras_ctr.features.schema import Schema
from keras_ctr.tables import Batch, Categories, Lists
from keras_ctr.tables.source import BATCH_ROWS

MAX_VALUES_PER_CELL = 1_000
_CELLS_PER_BATCH = 8_000_000


def rows_per_batch(schema: Schema) -> int:
    """As many rows as keep an encoded batch to a few tens of megabytes."""
    cells = sum(column.max_length if isinstance(column, History) else 1 for column in schema.values())
    return max(1, min(BATCH_ROWS, _CELLS_PER_BATCH // cells))


def read_categories(batch: Batch, schema: Schema, columns: Iterable[str]) -> dict[str, Categories | Lists]:
    """Reads those of the columns that are not numeric. Pass a sequence whole or not at all.

    A multi-valued cell loses its missing items. A history loses the events that are missing from the
    first column of its sequence, and all but the latest `max_length`.
    """
    cells: dict[str, Categories | Lists] = {}
    for name in columns:
        column = schema[name]
        if isinstance(column, Categorical):
            cells[name] = batch.categories(name)
        elif isinstance(column, MultiValued):
            cells[name] = _read_multi_valued(batch, name, column)
        elif isinstance(column, History) and name not in cells:
            cells.update(_read_sequence(batch, schema, schema.sequences[column.sequence]))
    return cells


def _read_multi_valued(batch: Batch, name: str, column: MultiValued) -> Lists:
    lists = batch.lists(name, column.separator)
    lists = lists.filter(lists.items.present())
    longest = int(lists.lengths().argmax())
    if lists.lengths()[longest] > MAX_VALUES_PER_CELL:
        raise ValueError(
            f"Column {name!r} has {lists.lengths()[longest]:,} values in {batch.where(longest)}, and the "
            f"limit for a multi-valued cell is {MAX_VALUES_PER_CELL:,}. Keep the most telling ones."
        )
    return lists


def _read_sequence(batch: Batch, schema: Schema, names: list[str]) -> dict[str, Lists]:
    histories = {name: column for name in names if isinstance(column := schema[name], History)}
    lists = {name: batch.lists(name, history.separator) for name, history in histories.items()}
    lengths = np.max([column.lengths() for column in lists.values()], axis=0)
    for name in names:
        if np.any(lists[name].lengths() != lengths):
            # Written as text, one event whose value is missing is an empty cell.
            lists[name] = lists[name].with_missing_item(batch.blank(name) & (lengths == 1))
    for name in names[1:]:
        unequal = lists[name].lengths() != lists[names[0]].lengths()
        if unequal.any():
            row = int(unequal.argmax())
            raise ValueError(
                f"Columns {names[0]!r} and {name!r} are parallel histories, but their lengths in "
                f"{batch.where(row)} are {lists[names[0]].lengths()[row]} and {lists[name].lengths()[row]}.\n"
                "Give each event an entry in both, or give the histories different sequence names."
            )
    first, max_length = lists[names[0]], histories[names[0]].max_length
    keep = first.items.present()
    if lengths.max() > max_length:
        real_before = np.concatenate([[0], np.cumsum(keep)])
        keep &= np.repeat(real_before[first.offsets[1:]], lengths) - real_before[:-1] <= max_length
    return {name: column.filter(keep) for name, column in lists.items()}
