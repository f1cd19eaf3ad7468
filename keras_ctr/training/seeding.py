"""Lets training seed the global random generators, and gives the caller their own draws back."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from keras_ctr import _compat


@contextmanager
def keeping_random_state() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with _compat.keeping_framework_seeds():
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
