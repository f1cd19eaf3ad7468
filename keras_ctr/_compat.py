"""Every use of a private name of Keras or TensorFlow. A name that has moved gives a warning or an error."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any

TESTED = "Keras 3.13 to 3.16 and TensorFlow 2.19 to 2.22"
MUST_COMPILE = "_XlaMustCompile"  # the attribute that marks a function with `jit_compile=True` in a graph


def _private(owner: Any, name: str, otherwise: str = "") -> Any:
    """An attribute of an object or a named module. If it is gone, `otherwise` says how callers go on."""
    try:
        return attrgetter(name)(resolve_name(owner) if isinstance(owner, str) else owner)
    except (AttributeError, ImportError) as error:
        missing = f"This release of Keras or TensorFlow has no `{name}`"
        remedy = f"keras_ctr is tested with {TESTED}. Install one of those, or upgrade keras_ctr."
        if not otherwise:
            raise RuntimeError(f"{missing}. {remedy}") from error
        warnings.warn(f"{missing}, so {otherwise}. {remedy}", stacklevel=2)


@contextmanager
def keeping_framework_seeds() -> Iterator[None]:
    """Restores what `keras.utils.set_random_seed` changes in Keras and TensorFlow. Neither has a getter."""
    state = _private("keras.src.backend.common", "global_state")
    of_keras = {
        name: state.get_global_attribute(name) for name in ("global_random_seed", "global_seed_generator")
    }
    context = _private("tensorflow.python.eager.context", "context")()
    seed, generator = _private(context, "_seed"), getattr(context, "_rng", None)
    try:
        yield
    finally:
        for name, value in of_keras.items():
            state.set_global_attribute(name, value)
        _private(context, "_set_global_seed")(seed)
        if generator is not None:
            context._rng = generator


def dropout_cell_class() -> type:
    otherwise = "`dropout` does not work in a cell inside keras.layers.RNN"
    return _private("keras.src.layers.rnn.dropout_rnn_cell", "DropoutRNNCell", otherwise) or object


def all_layers(model: Any) -> list[Any]:
    """The model, and every layer inside it at any depth."""
    return list(_private(model, "_flatten_layers")())


def source_of(tensor: Any) -> tuple[Any, list[Any]]:
    """The operation that made a symbolic tensor, and the symbolic tensors that it was given."""
    operation, node, _ = _private(tensor, "_keras_history")
    return operation, list(_private(operation, "_inbound_nodes")[node].input_tensors)


def run_through_graph(model: Any, tensors: list[Any], call: Callable[..., Any]) -> Any:
    """Runs a functional model, each node as `call(operation, *args, **kwargs)`."""
    return _private(model, "_run_through_graph")(tensors, lambda operation: operation, call_fn=call)


def call_unchecked(concrete: Any, tensors: list[Any]) -> Any:
    """Calls a concrete function without matching each argument against its spec."""
    call = _private(concrete, "_call_flat", "small requests are slower")
    return call(tensors, concrete.captured_inputs) if call else concrete(*tensors)


def unchecked_callable(session: Any, feeds: list[str], fetches: list[str]) -> Any:
    """Runs part of a session's graph, without the shape checks that `Session.run` makes in Python."""
    otherwise = "the preview checks more shapes than TensorFlow Serving does"
    make = _private(session, "_make_callable_from_options", otherwise)
    options = _private("tensorflow.core.protobuf.config_pb2", "CallableOptions", otherwise)
    if make and options:
        return make(options(feed=feeds, fetch=fetches))
    return session.make_callable(fetches, feeds)


def parse_saved_model(content: bytes) -> Any:
    return _private("tensorflow.core.protobuf.saved_model_pb2", "SavedModel").FromString(content)


def under_xla(if_unknown: bool = True) -> bool:
    """Pass as `if_unknown` the answer whose code is right with and without XLA."""
    context = _private("tensorflow", "__internal__.get_enclosing_xla_context", "training is slower")
    return context() is not None if context else if_unknown


def holds_gradients(graph: Any) -> bool:
    """Whether a graph, or a function that it calls, takes a gradient or defines one of its own.

    A tape, forward mode and `tf.gradients` each put their operations in a name scope that says so.
    """
    definition = graph.as_graph_def()
    nodes = chain(definition.node, *(function.node_def for function in definition.library.function))
    return any(
        "gradient_tape/" in node.name or "_grad/" in node.name or "_gradient_op_type" in node.attr
        for node in nodes
    )


@cache
def _check_masks() -> None:
    """A tensor without the attribute has no mask, so only a masked one can show that it has moved."""
    import keras

    _private(keras.layers.Masking(name="probe")(keras.KerasTensor((1, 1, 1))), "_keras_mask")


def mask_of(tensor: Any) -> Any:
    _check_masks()
    return getattr(tensor, "_keras_mask", None)


def set_mask(tensor: Any, mask: Any) -> None:
    _check_masks()
    tensor._keras_mask = mask


def before_saving_h5(check: Callable[[Any], None]) -> None:
    """Has Keras call `check(model)` before it opens a file of its legacy format."""
    module = "keras.src.legacy.saving.legacy_h5_format"
    if save := _private(module, "save_model_to_hdf5", "saving a model as .h5 is not refused"):

        def checked(model: Any, *args: Any, **kwargs: Any) -> Any:
            check(model)
            return save(model, *args, **kwargs)

        resolve_name(module).save_model_to_hdf5 = checked


def variables_of(optimizer: Any) -> list[Any]:
    """The variables that an optimizer was built for."""
    return _private(optimizer, "_trainable_variables")


def index_of(optimizer: Any, variable: Any) -> int:
    return _private(optimizer, "_get_variable_index")(variable)


def is_decayed(optimizer: Any, variable: Any) -> bool:
    """Whether weight decay is on for a variable. If so, `OptimizerOverrides` must be in effect."""
    if not optimizer.weight_decay:
        return False
    _private(super(OptimizerOverrides, optimizer), "_apply_weight_decay")
    return _private(optimizer, "_use_weight_decay")(variable)


def can_override_clipping(optimizer: Any) -> bool:
    return bool(_private(super(OptimizerOverrides, optimizer), "_clip_gradients", "clipping is slower"))


class OptimizerOverrides:
    """Goes before Keras's optimizer among the bases of a class that decays and clips by itself."""

    _clip: Callable[[list[Any], Callable[..., Any]], list[Any]]

    def _apply_weight_decay(self, variables: Any) -> None:
        """Keras would decay whole tables here."""

    def _clip_gradients(self, grads: list[Any]) -> list[Any]:
        return self._clip(grads, _private(super(), "_clip_gradients"))
