"""CPU kernels, compiled by Numba, for the layers whose intermediate values are far larger than their inputs.

TensorFlow sends each such value through memory for a whole batch. A kernel takes a few rows from input to
result while they are in the cache, and computes them again for the gradient. Each is tested equal to its
layer's plain form. Kernels check no bounds, so `running.run` checks the shapes that they are given.
"""
