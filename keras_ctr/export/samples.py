"""The few rows that warm an export up, check it, and show its callers what a request looks like."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_ctr.export.description import Description
from keras_ctr.export.payload import raw_tensors
from keras_ctr.features import Schema
from keras_ctr.tables import Table, open_table

SAMPLE_ROWS = 4


class Sample(NamedTuple):
    """The same rows twice: as a table, and by column name as a client sends them."""

    rows: pd.DataFrame
    raw: dict[str, np.ndarray]


def take_sample(table: Table | None, schema: Schema, description: Description) -> Sample:
    """The first rows of `table`, or rows made up from the schema."""
    names = [column.name for column in description.columns]
    if table is None:
        table = {name: schema[name].examples(schema.encoding(name)) for name in names}
    batch = next(open_table(table).batches(names, SAMPLE_ROWS))
    raw = raw_tensors(batch, schema, description.columns)
    return Sample(batch.frame(), dict(zip(names, raw.values(), strict=True)))
