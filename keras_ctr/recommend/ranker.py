"""The ranker is an ordinary model, whose schema holds a `Vector` of signals for each source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_ctr import _compat
from keras_ctr.features import Schema, Vector
from keras_ctr.features.kinds.vector import Centred
from keras_ctr.layers import Linear
from keras_ctr.layers.common import Tensor, register
from keras_ctr.layers.schema_layer import SchemaLayer
from keras_ctr.models import DNN
from keras_ctr.models.rebuilding import rebuilt_on
from keras_ctr.recommend.sources.base import Items, Source

_FEW_VALUES = 300


@register
class RequestSchema(SchemaLayer):
    """Keeps the schema of a recommender's own inputs in its file. It passes the first of its inputs on."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0]

    def compute_output_spec(self, inputs: Sequence[Tensor]) -> Tensor:
        return keras.KerasTensor(inputs[0].shape, inputs[0].dtype)


class Candidate(NamedTuple):
    """A ranker to try: a function from a schema to it, and the columns that it reads beside the signals."""

    build: Callable[[Schema], keras.Model]
    columns: list[str]


def signals_column(source: Source) -> str:
    return f"{source.name} signals"


def ranker_schema(schema: Schema, columns: Iterable[str], sources: Sequence[Source]) -> Schema:
    """Some of the recommender's columns, and the signals, which each source has standardised already."""
    kinds = {name: schema[name] for name in columns}
    encodings = {name: schema.encoding(name) for name in kinds}
    for source in sources:
        kinds[signals_column(source)] = Vector()
        encodings[signals_column(source)] = Centred((0.0,) * source.signal_count, 1.0)
    return Schema.from_encodings(kinds, encodings)


def default_rankers(items: Items) -> dict[str, Candidate]:
    """Small networks, each with its columns. Neither embeds an id, since the sources say more of those."""
    schema = items.schema
    build = partial(DNN, hidden_units=(64, 32), batch_norm=False, dropout=0.0, minibatch_l2=0.0)
    plain = [name for name in schema.fields if name not in (items.user, items.column, items.action)]
    plain = [name for name in plain if schema.outline(name).size <= _FEW_VALUES or schema.outline(name).dense]
    return {"dnn": Candidate(build, [])} | ({"dnn_with_columns": Candidate(build, plain)} if plain else {})


def continued(model: keras.Model, sources: Sequence[Source], items: Items) -> keras.Model:
    """An earlier recommender's ranker. The sources must have taken over the scales that it knows."""
    ranker = _ranker_of(model)
    columns = [name for name in Schema.from_model(ranker) if name in items.schema]
    return rebuilt_on(ranker, ranker_schema(items.schema, columns, sources))


def sum_of_signals(schema: Schema) -> keras.Model:
    """A ranker for a log that is too small to train one on: the sum of each source's mean signal."""
    inputs, linear = schema.inputs(), Linear(schema)
    model = keras.Model(inputs, keras.layers.Activation("sigmoid", name="probability")(linear(inputs)))
    sizes = [schema.outline(name).size for name in schema]
    # Small enough that no score is rounded to 1.
    linear.embeddings.assign(np.repeat(0.1 / np.array(sizes), sizes)[:, None])
    return model


def assemble(items: Items, sources: Sequence[Source], ranker: keras.Model) -> keras.Model:
    """One flat model on `schema` that computes the signals itself, and so scores and exports as any other."""
    schema, item = items.schema, items.column
    inputs, own = schema.inputs(), Schema.from_model(ranker)
    actions = items.action and inputs[schema.input_name(history_of(schema, items.action))]
    candidate, history = (inputs[schema.input_name(name)] for name in (item, history_of(schema, item)))
    unread = [inputs[schema.input_name(name)] for name in schema if name not in own]
    candidate = RequestSchema(schema, name="request")([candidate, *unread])
    signals = {
        own.input_name(signals_column(source)): source(source.history(history, actions), candidate)
        for source in sources
    }
    return keras.Model(inputs, _called_on(ranker, inputs | signals), name=ranker.name)


def _ranker_of(model: keras.Model) -> keras.Model:
    """The ranker within a model that `assemble` made, with the same weights."""
    schemas = (layer.schema for layer in model.layers if isinstance(layer, SchemaLayer))
    own = next(schema for schema in schemas if signals_column(sources_of(model)[0]) in schema)
    inputs = own.inputs()
    signals = {source: inputs[own.input_name(signals_column(source))] for source in sources_of(model)}
    return keras.Model(inputs, _called_on(model, dict(model.input) | inputs, signals), name=model.name)


def sources_of(model: keras.Model) -> list[Source]:
    return [layer for layer in model.layers if isinstance(layer, Source)]


def history_of(schema: Schema, item: str) -> str:
    """The column of the user's earlier items. A history that the log itself holds comes before it."""
    return [name for name, kind in schema.items() if kind.sequence and kind.owner(name) == item][-1]


def _called_on(
    model: keras.Model, inputs: Mapping[str, Tensor], known: Mapping[Any, Tensor] | None = None
) -> Tensor:
    """Calls a model's layers one by one, since a nested model would hide them from `rank` and `explain`."""

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        return known[layer] if known and layer in known else layer(*arguments, **options)

    return _compat.run_through_graph(model, [inputs[symbol.name] for symbol in model.inputs], call)
