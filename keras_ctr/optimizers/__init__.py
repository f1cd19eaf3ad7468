"""Optimizers that update only the embedding rows that a batch reads."""

from keras_ctr._cpu import switch
from keras_ctr.optimizers.lazy_adagrad import LazyAdagrad
from keras_ctr.optimizers.lazy_adam import LazyAdam

if switch.on_tensorflow():  # the only backend whose gradients are sparse
    from keras_ctr.optimizers import _stock  # noqa: F401

__all__ = ["LazyAdagrad", "LazyAdam"]
