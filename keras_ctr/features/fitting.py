"""One streaming pass over a table that learns every column's encoding."""

from keras_ctr.features.columns import Categorical, History, MultiValued, Numeric
from keras_ctr.features.counting import BinCounter, ValueCounter
from keras_ctr.features.encodings import Encoding, Vocabulary
from keras_ctr.features.quantiles import NumberSample
from keras_ctr.features.reading import read_categories, rows_per_batch
from keras_ctr.features.schema import Schema
from keras_ctr.tables import Table, open_table


def fit_encodings(schema: Schema, table: Table, *, extend: bool) -> dict[str, Encoding]:
    """Returns the encoding of each column but the histories, whose values join their target's.

    With `extend`, known values keep their indices and add to their counts, and numeric columns keep
    their encodings.
    """
    encodings = {name: schema.encoding(name) for name in schema.fields} if extend else {}
    counters: dict[str, ValueCounter | BinCounter] = {}
    samples: dict[str, NumberSample] = {}
    for name, column in schema.items():
        if isinstance(column, Categorical | MultiValued):
            known = old if isinstance(old := encodings.get(name), Vocabulary) else None
            bins = column.hash_bins
            counters[name] = BinCounter(bins, known) if bins else ValueCounter(name, column, known)
        elif isinstance(column, Numeric) and not extend:
            samples[name] = NumberSample(name, column)
    sharing = {name: [name] for name in counters}
    for name, column in schema.items():
        if isinstance(column, History):
            sharing[column.of].append(name)

    for batch in open_table(table).batches(schema, rows_per_batch(schema)):
        cells = read_categories(batch, schema, schema)
        for name, counter in counters.items():
            counter.add([cells[column] for column in sharing[name]], len(batch))
        for name, sample in samples.items():
            sample.add(batch.numbers(name))

    encodings.update({name: sample.result() for name, sample in samples.items()})
    for name in list(counters):
        encodings[name] = counters.pop(name).result()  # Frees each counter before the next one peaks.
    return encodings
