"""A timeline's events as a model's rows: with histories, and with negatives if the log has no label."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.events.event_log import MISSING_CODE
from keras_ctr.events.negatives import UnseenItems
from keras_ctr.events.staging import EARLIER
from keras_ctr.events.timeline import Timeline, UserBlock
from keras_ctr.tables import Batch, Source
from keras_ctr.tables.source import find_columns

# A header is stripped of its spaces, so no file has this column.
PLACE = " place"
LIST = " list number"

# For each of some rows, its own item and then its negatives, of which some may be `MISSING_CODE`.
Sampler = Callable[[UserBlock, np.ndarray], np.ndarray]


def uniform_negatives(block: UserBlock, rows: np.ndarray, paired: bool = False) -> np.ndarray:
    """Draws items that existed by each event's time. If `paired`, a run's remembered events are ignored."""
    timeline, recipe = block.timeline, block.timeline.recipe
    # Rows of one group never have each other's items as negatives.
    groups = block.basket_start if recipe.repeats else block.user_start
    weights = np.ones(len(timeline.catalog), np.int64)
    had = np.where(block.remembered & paired, MISSING_CODE, block.items)
    unseen = UnseenItems(groups, had, weights, timeline.arrivals)
    items = np.full((len(rows), 1 + recipe.negatives), MISSING_CODE)
    items[:, 0], has_choice = block.items[rows], unseen.weight(groups[rows], block.times[rows]) > 0
    drawing = rows[has_choice, None]
    # A hash, unlike a generator, does not depend on which other events are in the block.
    keys = block.places[drawing] * recipe.negatives + np.arange(recipe.negatives)
    hashes = pd.util.hash_array(keys.ravel() + ((recipe.seed + 1) % 2**22 << 40)).reshape(keys.shape)
    items[has_choice, 1:] = unseen.draw(groups[drawing], block.times[drawing], (hashes >> 11) / 2**53)
    return items


class EventRows(Source):
    """Rows in the timeline's order. `PLACE` holds each one's place in the logs, and `LIST` numbers its list.

    With negatives, real rows take the item's columns from the catalog too, so that nothing tells them apart.

    Args:
        timeline: The events.
        keep: For each of them, whether to make a row of it. By default, all but the earlier log's.
        sampler: Draws the negatives that follow each row.
    """

    def __init__(
        self, timeline: Timeline, keep: np.ndarray | None = None, sampler: Sampler | None = None
    ) -> None:
        recipe = timeline.recipe
        names = [*timeline.stored, *filter(None, [recipe.time]), *recipe.histories, *recipe.lists]
        names += [LIST] if recipe.lists else []
        if sampler:
            names.append(recipe.label)
        super().__init__(timeline.name, dict.fromkeys(names))
        self.timeline, self._keep, self._sampler = timeline, keep, sampler

    def events(self, columns: Iterable[str] = ()) -> Iterator[tuple[UserBlock, np.ndarray]]:
        """Each block that has kept events, and their rows in it."""
        for block in self.timeline.blocks(columns):
            kept = block.logs != EARLIER if self._keep is None else block.of(self._keep)
            if kept.any():
                yield block, np.flatnonzero(kept)

    def places(self) -> np.ndarray:
        return np.concatenate([batch.cells[PLACE].to_numpy() for batch in self.batches([PLACE])])

    def _batches(self, columns: list[str], rows: int) -> Iterator[Batch]:
        known = [*self.columns, PLACE]
        spelled = {name: known[at] for name, at in find_columns(columns, known, self.name).items()}
        for block, chosen in self.events(spelled.values()):
            events, items, extra = self._expanded(block, chosen)
            for start in range(0, len(events), rows):
                part = slice(start, start + rows)
                given = {name: pa.array(extra[name][part]) for name in extra.keys() & spelled.values()}
                if items is not None:
                    codes, catalog = pa.array(items[part], mask=items[part] < 0), self.timeline.catalog
                    given |= {
                        n: catalog[n].take(codes) for n in catalog.column_names if n in spelled.values()
                    }
                batch = block.batch(events[part], spelled.values(), given)
                yield Batch(
                    {name: batch.cells[spelled[name]] for name in columns}, batch.row_names, self.name
                )

    def _expanded(
        self, block: UserBlock, chosen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, dict[str, np.ndarray]]:
        """For each row to make: its event, its item if that is drawn, and the columns that no log has."""
        if self._sampler is None:
            return chosen, None, {PLACE: block.places[chosen], LIST: block.lists[chosen]}
        items = self._sampler(block, chosen)
        events, turns = np.nonzero((items != MISSING_CODE) | (np.arange(items.shape[1]) == 0))
        extra = {
            self.timeline.recipe.label: (turns == 0).astype(np.int8),
            PLACE: block.places[chosen[events]],
        }
        return chosen[events], items[events, turns], extra
