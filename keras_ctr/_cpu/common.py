"""What the layers and the fast path both name."""

from typing import Any

Tensor = Any
Shape = tuple[int | None, ...]

DICE_EPSILON = 1e-8
