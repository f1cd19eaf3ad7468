"""What `--precision` and `--strategy` mean on this machine."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from keras_ctr import distribute
from keras_ctr.cli.settings import Precision, Strategy


def choose_precision(precision: Precision) -> str:
    """For `auto`, the 16-bit type that every GPU here has tensor cores for. A CPU gets float32."""
    if precision != "auto":
        return precision
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    oldest = min((each.get("compute_capability", (0, 0)) for each in details), default=(0, 0))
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
    """One device, or a distribution strategy. Create it before TensorFlow runs anything."""

    def __init__(self, strategy: Strategy | None) -> None:
        self._strategy: Any = None
        if strategy == "mirrored":
            self._strategy = distribute.MirroredStrategy()
        elif strategy == "multi-worker":
            if not os.environ.get("TF_CONFIG"):
                raise ValueError(
                    "--strategy multi-worker reads the list of workers from TF_CONFIG, which is not set. "
                    "Set it on each machine, or use --strategy mirrored for the GPUs of this one."
                )
            self._strategy = distribute.MultiWorkerMirroredStrategy()
        self.is_chief: bool = self._strategy is None or self._strategy.is_chief
        self.replicas: int = 1 if self._strategy is None else self._strategy.num_replicas_in_sync

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self._strategy is None else self._strategy.scope()

    def gather(self, value: float) -> list[float]:
        """Every replica's value, the chief's first. Workers that decided differently would hang."""
        if self._strategy is None:
            return [value]
        values = self._strategy.experimental_distribute_values_from_function(
            lambda _: tf.constant([value], tf.float64)
        )
        return self._strategy.gather(values, axis=0).numpy().tolist()
