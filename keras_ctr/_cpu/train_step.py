"""Brings the fast path to Keras's steps, and a quicker way into the traced training step.

Keras unpacks every batch in Python and matches each column against its traces, which takes as long as a small
model's step. It also traces again for an epoch's last, shorter batch.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf
import wrapt

from keras_ctr import _compat
from keras_ctr._cpu import known_gradients, switch

Step = Callable[[Any], Any]


class TrainFunction:
    """A model's `train_function`. It keeps a trace for each position of the kernels' switch."""

    def __init__(self, model: keras.Model, make_train_function: Callable[..., Any]) -> None:
        self._model, self._make_train_function = model, make_train_function
        self._by_switch: dict[bool, Step] = {}

    def __call__(self, iterator: Any) -> Any:
        if (position := switch.kernels_enabled()) not in self._by_switch:
            self._by_switch[position] = self._make()
        return self._by_switch[position](iterator)

    def _make(self) -> Step:
        model, installed = self._model, self._model.train_function
        with _wrapped(model, "train_step", partial(known_gradients.run_train_step, model)) as step:
            self._make_train_function(model, force=True)
        general, model.train_function = model.train_function, installed
        return WholeBatchStep(model, step, general) if takes_whole_batches(model) else general


def forward_step(model: keras.Model, name: str) -> AbstractContextManager[Step]:
    """Lets `test_step` or `predict_step` take the fast path, if Keras traces it inside the block."""
    return _wrapped(model, name, lambda step, data: known_gradients.run_forward(model, partial(step, data)))


@contextmanager
def _wrapped(model: keras.Model, name: str, run: Callable[[Step, Any], Any]) -> Iterator[Step]:
    """Inside the block, the model's step of that name goes through `run(step, data)`."""
    step = getattr(model, name)
    # A proxy, so that a distribution strategy still knows it for the model's method.
    wrapper = wrapt.FunctionWrapper(step, lambda _step, _model, args, _kwargs: run(step, *args))
    if vars(model).setdefault(name, wrapper) is not wrapper:  # The user or another thread has set one.
        yield step
        return
    try:
        yield wrapper
    finally:
        del vars(model)[name]


def takes_whole_batches(model: keras.Model) -> bool:
    is_plain = not (model.run_eagerly or model.jit_compile) and model.steps_per_execution == 1
    is_local = model.distribute_strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy()
    return isinstance(model, keras.Function) and is_plain and is_local and switch.cpu_path_possible()


class WholeBatchStep:
    """Hands the graph each batch as one packed tensor. Anything but a dataset goes to Keras's function."""

    def __init__(self, model: keras.Model, train_step: Step, general: Step) -> None:
        self._model, self._train_step, self._general = model, train_step, general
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
        step = tf.function(lambda batch: self._train_step(batch.get_value()), autograph=False)
        try:
            trace = step.get_concrete_function(tf.OptionalSpec(spec))
        except Exception:  # A layer may need the batch's size. Any other fault Keras meets too, and reports.
            trace = None
        self._traces.append((spec, trace))
        return trace
