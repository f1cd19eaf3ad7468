"""How active a user is: a score that fades with absence and rises at each return (Zheng et al., 2018)."""

import math

START = 0.5
DECAY_PER_SECOND = 1.2e-5
GAIN = 0.32


def after_absence(activeness: float, seconds: float) -> float:
    """The score of a user who has stayed away. A request stamped before the last one counts as no absence."""
    return activeness * math.exp(-DECAY_PER_SECOND * max(seconds, 0.0))


def after_return(activeness: float, seconds: float) -> float:
    """The score of a user who has just come back.

    Example:
        >>> round(after_return(START, 24 * 3600), 4)
        0.4973
    """
    return min(1.0, after_absence(activeness, seconds) + GAIN)
