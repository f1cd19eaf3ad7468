"""TensorFlow's two synchronous strategies, with the changes that Keras 3's `fit` needs.

Build and compile a model inside `strategy.scope()`, then call `fit` as usual. A dataset's batch size is
the global one: each replica gets a part of every batch.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

__all__ = ["MirroredStrategy", "MultiWorkerMirroredStrategy", "local_copy"]


class _ForKeras(tf.distribute.Strategy):
    @property
    def is_chief(self) -> bool:
        """Whether this process is the one that should write files."""
        return bool(self.extended.should_checkpoint)

    def run(self, fn: Callable, args: tuple = (), kwargs: Any = None, options: Any = None) -> Any:
        """As in TensorFlow, except that a model's training step gives what one device would."""
        model = getattr(fn, "__self__", None)
        if isinstance(model, keras.Model) and fn == model.train_step and self.num_replicas_in_sync > 1:
            if isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer):
                model.optimizer.check_finite = partial(_finite_on_all_replicas, model.optimizer)
            return super().run(lambda data: fn(_weigh_by_share(data)), args, kwargs, options)
        return super().run(fn, args, kwargs, options)


class MirroredStrategy(_ForKeras, tf.distribute.MirroredStrategy):
    """Trains on several devices of one machine. It takes the arguments of TensorFlow's class."""


class MultiWorkerMirroredStrategy(_ForKeras, tf.distribute.MultiWorkerMirroredStrategy):
    """Trains on the machines that `TF_CONFIG` lists. It takes the arguments of TensorFlow's class.

    Create it before TensorFlow runs anything. Every worker runs the same program, with the same schema.
    Give each the same dataset, shuffled with the same seed, or each its own through `distribute_shard`.
    """

    def distribute_shard(self, dataset: tf.data.Dataset) -> tf.distribute.DistributedDataset:
        """Train on rows that only this worker reads. Every worker must call this, each with its own.

        An epoch is as long as the longest shard, and a shorter one starts over to fill it.

        Args:
            dataset: What `make_dataset` gives for this worker's files. A batch goes to one replica.
        """
        batches = tf.reshape(dataset.cardinality(), (1,))
        lengths = self.gather(self.experimental_distribute_values_from_function(lambda _: batches), 0).numpy()
        if lengths.min() < 1:
            raise ValueError(
                "Every worker's dataset must have a known, finite length of at least one batch, but their "
                f"cardinalities are {lengths.tolist()}. Pass what make_dataset returns."
            )
        replicas = len(self.extended.worker_devices)
        steps = -(-int(lengths.max()) // replicas)
        return self.distribute_datasets_from_function(lambda _: dataset.repeat().take(steps * replicas))

    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        """As in TensorFlow, and it accepts the two calls on which Keras's `fit` would fail."""
        local = self.experimental_local_results(value)[0]
        if isinstance(local, tuple | dict):  # A whole batch, of which Keras wants only the shapes.
            return local
        is_scalar = tf.convert_to_tensor(local).shape.rank == 0  # A metric, which Keras reduces on axis 0.
        return super().reduce(reduce_op, value, None if is_scalar else axis)


def local_copy(model: keras.Model) -> keras.Model:
    """A copy of a distributed model with ordinary weights and a fresh optimizer, to score, save or export.

    Call it outside `strategy.scope()`. It involves no other worker, so the chief can call it alone.
    """
    if tf.distribute.has_strategy():
        raise ValueError("local_copy was called inside strategy.scope(). Call it after that block.")
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    return copy


def _weigh_by_share(data: Any) -> Any:
    """Keras averages the replicas' mean losses, which is wrong when a batch does not split evenly."""
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    context = tf.distribute.get_replica_context()
    rows = tf.shape(tf.nest.flatten(x)[0])[0]
    count = tf.cast(rows, tf.float32)
    share = count / context.all_reduce("MEAN", count)
    weights = tf.nest.map_structure(
        lambda weight: tf.cast(weight, tf.float32) * share, tf.ones([rows]) if weights is None else weights
    )

    def at_least_one_row(tensor: Any) -> Any:
        """The statistics of no rows are NaN. A row of zeros is missing in every column and weighs nothing."""
        return tf.pad(tensor, [(0, tf.maximum(1 - rows, 0))] + [(0, 0)] * (tensor.shape.rank - 1))

    return tf.nest.map_structure(at_least_one_row, (x, y, weights))


def _finite_on_all_replicas(optimizer: keras.optimizers.LossScaleOptimizer, gradients: list[Any]) -> Any:
    """Keras asks only the first replica, so an overflow on another would reach the weights."""
    overflowed = tf.cast(~type(optimizer).check_finite(optimizer, gradients), tf.float32)
    return tf.equal(tf.distribute.get_replica_context().all_reduce("SUM", overflowed), 0)
