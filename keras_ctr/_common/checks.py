"""Checks of arguments that every part of the package makes."""

from numbers import Integral
from typing import Any


def whole_number(name: str, value: Any, lowest: int = 1, highest: int | None = None) -> int:
    """`value` as a Python integer, which JSON takes where it refuses NumPy's."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < lowest or (highest is not None and value > highest):
        allowed = f"of at least {lowest:,}" if highest is None else f"from {lowest:,} to {highest:,}"
        raise ValueError(f"Got {name}={value!r}. Pass a whole number {allowed}.")
    return int(value)


def check_format(what: str, version: int, newest: int) -> None:
    """Refuses something that a later release stored."""
    if version > newest:
        raise ValueError(
            f"{what} has format version {version}, and this keras_ctr reads up to version {newest}. "
            "Upgrade keras_ctr."
        )


def check_sample_rate(rate: float) -> None:
    if not 0 < rate <= 1:
        raise ValueError(
            f"negative_sample_rate is {rate}. Pass the share of negative rows that is kept, above 0 and at "
            "most 1: 0.1 for one in ten."
        )
