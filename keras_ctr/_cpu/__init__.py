"""The fast path on a CPU: the one switch, packed events and the kernels."""

# Importing Keras loads our layers, which must not find a module of this package half loaded.
import keras  # noqa: F401
