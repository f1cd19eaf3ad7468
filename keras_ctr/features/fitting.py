"""One streaming pass over a table that learns columns' encodings."""

from collections.abc import Mapping

from keras_ctr.features.kinds.base import Columns, Encoding
from keras_ctr.features.reading import read_cells, rows_per_batch
from keras_ctr.tables import Table, open_table


def fit_encodings(
    columns: Columns, table: Table, known: Mapping[str, Encoding | None]
) -> dict[str, Encoding]:
    """Learns an encoding for each name in `known`, building on the one that it has there, if any."""
    learners = {name: new for name in known if (new := columns[name].learner(name, columns, known[name]))}
    for batch in open_table(table).batches(columns, rows_per_batch(columns)):
        cells = read_cells(batch, columns, columns)
        for learner in learners.values():
            learner.add(cells, batch)
    # Popping frees each learner before the next one peaks.
    return {name: learners.pop(name).result() if name in learners else known[name] for name in known}  # type: ignore[misc]
