"""CPU kernels, compiled by Numba, for the layers whose intermediate values are far larger than their inputs.

TensorFlow sends each such value through memory for a whole batch. A kernel takes a few rows from input to
result while they are in the cache, and keeps for the gradient only what is dear to compute again. Each is
tested equal to its layer's plain form. Kernels check no bounds, so `running.run` checks their inputs' shapes.
"""
