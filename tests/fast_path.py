"""Opens the CPU's fast path as a training step does, and watches its kernels run."""

from contextlib import contextmanager
from unittest import mock

from keras_ctr._cpu import switch


@contextmanager
def as_in_fit():
    with switch.fast_path(), switch.kernels_in_training():
        yield


def training_pass(model):
    """The model's forward pass, as `fit` traces it."""

    def forward(*inputs):
        with as_in_fit():
            return model(*inputs, training=True)

    return forward


@contextmanager
def kernel_calls():
    """A list that gains "forward" or "backward" each time that a graph traced in the block runs a kernel."""
    from keras_ctr._cpu.kernels import running

    calls, call = [], running._call

    def noting(function, *arguments):
        def noted(*arrays):
            calls.append("forward" if getattr(function, "__name__", "") == "checked_forward" else "backward")
            return function(*arrays)

        return call(noted, *arguments)

    with mock.patch.object(running, "_call", noting):
        yield calls
