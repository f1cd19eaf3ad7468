"""The few rows that warm an export up, check it, and show its callers what a request looks like."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.data.encoder import encoded_batches
from keras_ctr.export.description import Description
from keras_ctr.export.payload import raw_tensors
from keras_ctr.features import History, MultiValued, Numeric, Schema
from keras_ctr.features.encodings import Bins, Scale, Vocabulary
from keras_ctr.tables import Table, open_table

SAMPLE_ROWS = 4


@dataclass(frozen=True)
class Sample:
    """The same rows twice, by column name: as a client sends them, and as training encodes them."""

    raw: dict[str, np.ndarray]
    encoded: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(next(iter(self.raw.values())))


def take_sample(table: Table | None, schema: Schema, description: Description) -> Sample:
    """The first rows of `table`, or rows made up from the schema."""
    source = open_table(_made_up_rows(schema) if table is None else table)
    batch = next(source.batches(list(schema), SAMPLE_ROWS))
    raw = raw_tensors(batch, schema, description.columns)
    _, encoded = next(iter(encoded_batches(batch.frame(), schema)))
    return Sample(
        raw={column.name: raw[column.input] for column in description.columns},
        encoded={name: encoded[schema.input_name(name)] for name in schema},
    )


def _made_up_rows(schema: Schema) -> dict[str, list[Any]]:
    """Two rows of known values, one of unknown ones and one with everything missing."""
    table: dict[str, list[Any]] = {}
    for name, column in schema.items():
        encoding = schema.encoding(name)
        if isinstance(column, Numeric):
            assert isinstance(encoding, Scale | Bins)
            table[name] = [*_typical_numbers(encoding), None]
            continue
        assert isinstance(encoding, Vocabulary)
        first, second = (*encoding.values[:2], "a", "b")[:2]
        if isinstance(column, History | MultiValued):
            table[name] = [[second, first], [first], ["unseen", second], []]
        else:
            table[name] = [first, second, "unseen", None]
    return table


def _typical_numbers(encoding: Scale | Bins) -> list[float]:
    if isinstance(encoding, Scale):
        return [encoding.center + steps * encoding.spread for steps in (0, 1, 3)]
    return np.quantile(encoding.boundaries or [0.0], [0.5, 0.0, 1.0]).tolist()
