"""The columns of a recommender: a user, their history and an item, with a vocabulary of the whole catalog."""

from collections.abc import Mapping

import numpy as np

from keras_ctr.events.event_rows import EventRows
from keras_ctr.events.timeline import Timeline
from keras_ctr.features import Categorical, Column, Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX, Encoding
from keras_ctr.features.encoder import encoded_batches, stack
from keras_ctr.features.fitting import fit_encodings
from keras_ctr.features.vocabulary import Vocabulary
from keras_ctr.recommend.catalog import check_catalog_size
from keras_ctr.recommend.sources.base import Items
from keras_ctr.tables import open_table


def describe_items(timeline: Timeline, kinds: Mapping[str, Column], earlier: Schema | None = None) -> Items:
    """Learns each column's encoding. An item's index is its code in the timeline, plus `FIRST_VALUE_INDEX`.

    Args:
        timeline: The log.
        kinds: The raw columns.
        earlier: For an update, the schema whose encodings go on.
    """
    item, catalog = timeline.recipe.item or "", open_table(timeline.catalog)
    check_catalog_size(len(timeline.catalog), timeline.name)
    kinds = {**kinds, item: Categorical()}
    fields = Schema({name: kind for name, kind in kinds.items() if not kind.sequence})
    described = [name for name in timeline.catalog.column_names if name in kinds and name != item]
    others = [name for name in fields if name not in (item, *described)]

    encodings: dict[str, Encoding] = {item: Vocabulary(timeline.catalog[item].to_pylist(), _counts(timeline))}
    for names, rows in ((described, catalog), (others, EventRows(timeline))):
        known = {name: earlier.encoding(name) if earlier and name in earlier else None for name in names}
        encodings |= {name: encoding for name, encoding in known.items() if encoding}
        encodings |= fit_encodings(fields, rows, known, None) if names else {}
    schema = Schema.from_encodings(kinds, encodings)

    batches = [inputs for _, inputs in encoded_batches(catalog, schema, columns=[item, *described])]
    encoded = {}
    for name in (item, *described):
        cells = stack([inputs[schema.input_name(name)] for inputs in batches])
        encoded[name] = np.insert(cells, [0] * FIRST_VALUE_INDEX, 0, axis=0)
    return Items(
        schema, timeline.recipe.user or "", item, encoded, timeline.recipe.repeats, timeline.recipe.action
    )


def _counts(timeline: Timeline) -> np.ndarray:
    counts = np.zeros(FIRST_VALUE_INDEX + len(timeline.catalog), np.int64)
    for block in timeline.blocks():
        np.add.at(counts, FIRST_VALUE_INDEX + block.items[block.items >= 0], 1)
    return counts
