"""What the commands print on standard output, and what TensorFlow must not print."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence


def print_table(rows: Sequence[Sequence[str]], asides: int = 0) -> None:
    """Prints results in columns, never wrapped or cut. The last `asides` rows go to standard error."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, (first, *rest) in enumerate(rows):
        cells = [cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True)]
        stream = sys.stdout if number < len(rows) - asides else sys.stderr
        print("  ".join([first.ljust(widths[0]), *cells]).rstrip(), file=stream, flush=True)


def import_tensorflow_quietly() -> None:
    """Imports TensorFlow without its log lines, unless KERAS_CTR_DEBUG is set."""
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Exports and input pipelines need it.
    if "tensorflow" in sys.modules:
        return
    # TensorFlow turns oneDNN on by itself only on recent CPUs, but it can double the speed of older ones.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if os.environ.get("KERAS_CTR_DEBUG"):
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Some lines are written while its libraries load, before that setting is read.
    standard_error = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        gc.disable()  # Its objects last until the end, so looking for garbage only costs time.
        import tensorflow as tf

        tf.config.list_physical_devices()
        # Before 2.21, the first session to run announces itself whatever the setting.
        with tf.compat.v1.Session(
            graph=tf.Graph(), config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})
        ) as session:
            session.run(tf.no_op())
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.freeze)
        os.dup2(standard_error, 2)
        os.close(standard_error)
    for logger in (tf.get_logger(), logging.getLogger("absl")):
        logger.setLevel(logging.ERROR)
