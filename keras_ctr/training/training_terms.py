"""Terms that are added to a model's logits in training, and that the finished model never sees."""

from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from keras_ctr._common.messages import option
from keras_ctr.features import Categorical, Schema
from keras_ctr.features.encoder import batch_encoder
from keras_ctr.features.vocabulary import Vocabulary
from keras_ctr.layers.common import Tensor
from keras_ctr.layers.graph import logit_of, named_outputs
from keras_ctr.tables import Batch, Source

MAX_POSITIONS = 1_000
POSITION, OFFSET = "training_position", "training_offset"
# A position's effect is large and every row has one. Learned at the tables' pace, items would take it first.
_PACE = 10.0


class TrainingTerms:
    """A learned term for each position, after Zhao et al. (RecSys 2019), and a fixed offset for each row.

    The positions' terms average 0 over the training rows, so the model alone scores a typical position.
    """

    def __init__(self, rows: Source, schema: Schema, position: str | None, offset: str | None) -> None:
        self._position, self._offset = position, offset
        self.columns = [name for name in (position, offset) if name]
        if position:
            if position in schema:
                raise ValueError(
                    f"Column {position!r} is both the position and a column of the schema, so the model "
                    f"would ask for it. Leave it out, as with Schema.infer(table, exclude=[{position!r}])."
                )
            self._schema = Schema({position: Categorical()}).adapt(rows)
            if (count := self._schema.encoding(position).size - 2) > MAX_POSITIONS:
                raise ValueError(
                    f"{option('position')} takes up to {MAX_POSITIONS:,} positions, but {position!r} holds "
                    f"{count:,} values. Group the lower ones."
                )

    def read(self, batch: Batch) -> dict[str, np.ndarray]:
        inputs = {}
        if self._position:
            (inputs[POSITION],) = batch_encoder(self._schema, (self._position,))(batch).values()
        if self._offset:
            inputs[OFFSET] = batch.labels(self._offset, "regression")
        return inputs

    def around(self, model: keras.Model, meanings: Mapping[str, str]) -> keras.Model:
        """A model with the same weights, these terms, and only the outputs that have labels."""
        outputs = named_outputs(model)
        if not self.columns and len(outputs) in (0, len(meanings)):
            return model
        inputs = Schema.from_model(model).inputs()
        if isinstance(model, keras.Function):
            inputs, results = dict(model.input), outputs or dict.fromkeys(meanings, model.outputs[0])
        else:
            results = dict.fromkeys(meanings, model(inputs))
        if self._position:
            inputs[POSITION] = keras.Input((), dtype="int32", name=POSITION)
        if self._offset:
            inputs[OFFSET] = keras.Input((), name=OFFSET)
        results = {label: self._add(results[label], meaning, inputs) for label, meaning in meanings.items()}
        return keras.Model(inputs, results if outputs else next(iter(results.values())), name=model.name)

    def _add(self, output: Tensor, meaning: str, inputs: Mapping[str, Tensor]) -> Tensor:
        if not self.columns:
            return output
        total = ops.reshape(logit_of(output) if meaning == "binary" else ops.cast(output, "float32"), (-1, 1))
        if self._position:
            vocabulary = self._schema.encoding(self._position)
            assert isinstance(vocabulary, Vocabulary) and vocabulary.counts is not None  # noqa: PT018
            shares = (vocabulary.counts / vocabulary.counts.sum()).astype("float32")
            centred = _PACE * (ops.one_hot(inputs[POSITION], vocabulary.size, dtype="float32") - shares)
            total += keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros", dtype="float32")(
                centred
            )
        if self._offset:
            total += ops.reshape(inputs[OFFSET], (-1, 1))
        return keras.layers.Activation("sigmoid" if meaning == "binary" else "linear", dtype="float32")(total)
