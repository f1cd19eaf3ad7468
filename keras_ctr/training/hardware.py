"""What a precision and a strategy mean on this machine."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_ctr import distribute
from keras_ctr._common.messages import option
from keras_ctr.options import Precision, Strategy


def gpu_details() -> list[dict[str, Any]]:
    return list(map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU")))


def choose_precision(precision: Precision = "auto") -> str:
    """The dtype policy for this machine: the 16-bit type that its GPUs have tensor cores for, or float32.

    Examples:
        >>> import keras_ctr as ctr
        >>> ctr.choose_precision() in ("float32", "mixed_float16", "mixed_bfloat16")
        True
    """
    if precision != "auto":
        return precision
    oldest = min((each.get("compute_capability", (0, 0)) for each in gpu_details()), default=(0, 0))
    return "mixed_bfloat16" if oldest >= (8, 0) else "mixed_float16" if oldest >= (7, 0) else "float32"


@contextlib.contextmanager
def dtype_policy(name: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


class Devices:
    """One device, or a distribution strategy."""

    def __init__(self, strategy: Any = None) -> None:
        self.strategy = strategy
        self.is_chief: bool = strategy is None or strategy.extended.should_checkpoint

    @classmethod
    def named(cls, name: Strategy | None) -> "Devices":
        """Call it before TensorFlow runs anything."""
        if name == "multi-worker" and not os.environ.get("TF_CONFIG"):
            raise ValueError(
                f"{option('strategy', name)} reads the list of workers from TF_CONFIG, which is not set. "
                f"Set it on each machine, or use {option('strategy', 'mirrored')} for the GPUs of this one."
            )
        kinds = {
            "mirrored": distribute.MirroredStrategy,
            "multi-worker": distribute.MultiWorkerMirroredStrategy,
        }
        return cls(name and kinds[name]())

    @classmethod
    def of(cls, model: keras.Model) -> "Devices":
        strategy = getattr(model, "distribute_strategy", None)
        spread = (tf.distribute.MirroredStrategy, tf.distribute.MultiWorkerMirroredStrategy)
        return cls(strategy if isinstance(strategy, spread) else None)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.strategy is None else self.strategy.scope()

    def gather(self, value: float) -> list[float]:
        """Every replica's value, the chief's first. Workers that decided differently would hang."""
        if self.strategy is None:
            return [value]
        values = self.strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([value], tf.float64)
        )
        return self.strategy.gather(values, axis=0).numpy().tolist()
