"""A quicker way into the traced training step, for functional models on a CPU.

Keras unpacks every batch in Python and matches each column against its traces, which takes as long as a small
model's step. It also traces again for an epoch's last, shorter batch.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr._cpu import switch


def applies(model: keras.Model) -> bool:
    is_plain = not (model.run_eagerly or model.jit_compile) and model.steps_per_execution == 1
    is_local = model.distribute_strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
    return isinstance(model, keras.Function) and is_plain and is_local and switch.use_cpu_path()


class WholeBatchStep:
    """Hands the graph each batch as one packed tensor. Anything but a dataset goes to Keras's function."""

    def __init__(self, model: keras.Model, general: Callable[[Any], Any]) -> None:
        self._model, self._general = model, general
        self._spec: Any = None
        self._step: Any = None
        self._traces: list[tuple[Any, Any]] = []

    def __call__(self, iterator: Any) -> Any:
        if not isinstance(iterator, tf.data.Iterator):
            return self._general(iterator)
        if iterator.element_spec is not self._spec:
            self._spec, self._step = iterator.element_spec, self._traced(iterator.element_spec)
        if self._step is None:
            return self._general(iterator)
        batch = iterator.get_next_as_optional()
        if not batch.has_value():
            raise StopIteration
        return _compat.call_unchecked(self._step, tf.nest.flatten(batch, expand_composites=True))

    def _traced(self, spec: Any) -> Any:
        for known, trace in self._traces:
            if known == spec:
                return trace
        if not all(isinstance(part, tf.TensorSpec) and part.shape.rank for part in tf.nest.flatten(spec)):
            return None
        model = self._model
        if not model.optimizer.built:  # A function that makes variables is traced twice.
            model.optimizer.build(model.trainable_weights)
        step = tf.function(lambda batch: model.train_step(batch.get_value()), autograph=False)
        try:
            trace = step.get_concrete_function(tf.OptionalSpec(spec))
        except Exception:  # A layer may need the batch's size. Any other fault Keras meets too, and reports.
            trace = None
        self._traces.append((spec, trace))
        return trace
