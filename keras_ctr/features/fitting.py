"""One streaming pass over a table that learns columns' encodings."""

from collections.abc import Mapping

import numpy as np

from keras_ctr.features.base import Columns, Encoding, with_time_columns
from keras_ctr.features.keys import times_of
from keras_ctr.features.reading import read_cells, rows_per_batch
from keras_ctr.tables import Table, open_table


def fit_encodings(
    columns: Columns, table: Table, known: Mapping[str, Encoding | None], label: str | None
) -> dict[str, Encoding]:
    """New encodings for the names in `known`, each built on the one that it has there, if any."""
    labelled = [name for name in known if columns[name].uses_label]
    if labelled and not isinstance(label, str):
        raise ValueError(
            f"Column {labelled[0]!r} is learned from the label, but got label={label!r}. "
            "Name the label's column, as in schema.adapt(train, label='clicked')."
        )
    if labelled and label in columns:
        raise ValueError(f"Column {label!r} is both the label and in the schema. Leave it out of the schema.")
    learners = {
        name: new for name in known if (new := columns[name].learner(name, columns, known[name], label))
    }
    needed = {other for name in known for other in columns[name].needs(name, columns)}
    # A history is read with its whole sequence.
    sequences = {columns[name].sequence for name in needed} - {None}
    names = [
        name
        for name, column in columns.items()
        if name in needed or (column.sequence in sequences and not column.sources)
    ]
    source, times = open_table(table), {columns[name].ordered_by or "" for name in learners} - {""}
    for time in times:
        ordered = np.sort(np.concatenate([times_of(batch, time) for batch in source.batches([time])]))
        for name in (name for name in learners if columns[name].ordered_by == time):
            learners[name].begin(ordered)
    read = [*with_time_columns(names, columns), *times, *([label] if labelled and label else [])]
    for batch in source.batches(read, rows_per_batch(columns)):
        cells = read_cells(batch, columns, names)
        for learner in learners.values():
            learner.add(cells, batch)
    # Popping frees each learner before the next one peaks.
    return {name: learners.pop(name).result() for name in list(learners)}
