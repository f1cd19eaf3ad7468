"""A run's validation and test rows, which its next update trains on."""

from collections.abc import Iterator, Sequence

from keras_ctr.data.row_hashes import columns_read, plain_tables
from keras_ctr.events.event_rows import LIST
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.stored import stored_copy

WAITING = "waiting"


def waiting_table(parts: Sequence[Source], recipe: Recipe, schema: Schema) -> Source:
    """A copy of the rows as the model reads them, with any histories."""
    columns = [*columns_read(parts[0], recipe, schema), *([LIST] if recipe.lists else [])]
    tables = (table for part in parts for table in plain_tables(part, columns, recipe, schema))
    copy = stored_copy(tables, "the rows that were held out")
    assert copy is not None
    return copy


class WithWaiting(Source):
    """The waiting rows, and then the new ones."""

    def __init__(self, waiting: Source, new: Source) -> None:
        super().__init__(new.name, dict.fromkeys([*waiting.columns, *new.columns]))
        self._waiting, self._new = waiting, new

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        yield from self._waiting.batches(columns, rows)
        yield from self._new.batches(columns, rows)
