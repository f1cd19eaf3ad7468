"""Reads a table as the rows that a trained run scores."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from keras_ctr._common.messages import option, say
from keras_ctr.data.event_rows import EventRows, uniform_negatives
from keras_ctr.data.recipe import Recipe
from keras_ctr.data.timeline import Timeline
from keras_ctr.features import Categorical, Schema
from keras_ctr.tables import Source, Table
from keras_ctr.training.run_tables import CATALOG, merged_catalog, open_like, with_sides


@dataclass(frozen=True)
class RunReader:
    recipe: Recipe
    schema: Schema
    tables: Mapping[str, Source]

    def open(self, table: Table) -> Source:
        """The table, read with the training file's options and joined with the run's side tables."""
        return with_sides(open_like(table, self.recipe.file_options), self.recipe, self.tables)

    def earlier(self, earlier: Table | None, source: Source) -> Source | None:
        """The older events that fill the histories of `source`."""
        if earlier is not None and not self.recipe.is_event_log:
            raise ValueError(f"{option('earlier')} fills histories, but this run has none. Drop it.")
        if earlier is None and self.recipe.histories and not self.recipe.lacks_clicks(source):
            say(f"Histories come from {source.name} alone. {option('earlier')} adds older events.")
        return None if earlier is None else self.open(earlier)

    def rows(self, table: Table, earlier: Table | None, labelled: bool, extra: Sequence[str] = ()) -> Source:
        """The model's rows, with histories, and with negatives if they are `labelled` and the log is not."""
        recipe, source = self.recipe, self.open(table)
        before = self.earlier(earlier, source)
        if not recipe.is_event_log:
            return source
        if before is None and not labelled:
            self._warn_of_missing_clicks(source, f"Pass the log of past events with {option('earlier')}.")
        columns = {**dict.fromkeys(extra, Categorical()), **self.schema}
        timeline = Timeline(recipe, columns, [source], earlier=before, labelled=labelled)
        return EventRows(timeline, sampler=uniform_negatives if labelled and recipe.negatives else None)

    def past(self, events: Source) -> tuple[Timeline, Table]:
        """The events, and the catalog that is known after them."""
        self._warn_of_missing_clicks(events)
        needless = set(self.recipe.item_columns) - set(self.recipe.histories.values())
        columns = {
            name: kind for name, kind in self.schema.items() if name not in needless or events.has(name)
        }
        timeline = Timeline(self.recipe, columns, [events], labelled=False)
        # A model of sampled rows has only ever seen each item with its stored columns.
        return timeline, merged_catalog(self.tables[CATALOG], timeline.catalog, not self.recipe.negatives)

    def _warn_of_missing_clicks(self, source: Source, advice: str = "Add that column.") -> None:
        if self.recipe.histories and self.recipe.lacks_clicks(source):
            warnings.warn(
                f"{source.name} has no column {self.recipe.label!r}, so every history of clicks is empty. "
                f"{advice}",
                stacklevel=4,
            )
