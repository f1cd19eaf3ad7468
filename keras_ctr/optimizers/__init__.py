"""Optimizers that update only the embedding rows that a batch reads."""

from keras_ctr.optimizers.lazy_adagrad import LazyAdagrad
from keras_ctr.optimizers.lazy_adam import LazyAdam

__all__ = ["LazyAdagrad", "LazyAdam"]
