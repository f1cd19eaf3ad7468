"""The fast path on a CPU: the one switch, packed events and the kernels."""
