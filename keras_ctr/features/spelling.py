"""How training spelled a column's values, and which other spellings can only mean the same."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_FLAGS = (("false", "true"), ("0", "1"), ("no", "yes"), ("n", "y"), ("f", "t"))
_TRUTH = {word: truth for pair in _FLAGS for truth, word in enumerate(pair)}
_FEW_WORDS = 50
_VALUES_FOR_A_PATTERN = 1_000
_LENGTH_OF_A_HASH = 8


class Spelling:
    """The known values of a column. Methods take distinct values, as an object array of text."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = list(dict.fromkeys(values))
        self._known_or_empty = {*self.values, ""}

    def unknown(self, values: np.ndarray) -> np.ndarray:
        """Which values are neither known nor empty."""
        return ~np.fromiter(map(self._known_or_empty.__contains__, values), bool, len(values))

    def respelled(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Each value as training wrote it, where zeros in front, a word for a flag or the case differ.

        Args:
            values: The distinct values of some rows. A known one never changes.
            counts: How many cells hold each.
        """
        if not (unknown := self.unknown(values)).any():
            return values
        known, found = values[~unknown], values[unknown].tolist()
        found = self._with_zeros([self._flags.get(value.lower(), value) for value in found], known)
        # Ids may differ in case alone, so it takes most cells to show that the case has changed.
        recased = np.array([self._by_lower_case.get(value.lower(), "") for value in found], object)
        if counts[unknown][recased != ""].sum() > counts[~unknown & (values != "")].sum():
            found = np.where(recased != "", recased, np.array(found, object))
        result = values.copy()
        result[unknown] = found
        return result

    def may_differ(self, values: pa.Array) -> bool:
        """Whether `respelled` could change one of these values although most cells are known."""
        has_zeros = pc.and_(pc.starts_with(values, "0"), pc.not_equal(values, "0"))
        return bool(self._flags or self._width != 0 or (self._by_number and pc.any(has_zeros).as_py()))

    def could_be_new(self, values: Iterable[str]) -> bool:
        """Whether most values are made like the known ones, as new ids are. A few words make no pattern."""
        known = self.values[:_VALUES_FOR_A_PATTERN]
        if len(known) < _FEW_WORDS and not any(map(str.isdigit, "".join(known))):
            return False
        prefix = re.split(r"\d", os.path.commonprefix(known))[0]  # noqa: RUF071 - these are no paths
        kinds = set(map(unicodedata.category, "".join(value.removeprefix(prefix) for value in known)))
        lengths = set(map(len, known))
        any_length = len(lengths) > 1 or min(lengths) < _LENGTH_OF_A_HASH
        alike = [
            value.startswith(prefix)
            and kinds.issuperset(map(unicodedata.category, value.removeprefix(prefix)))
            and (any_length or len(value) in lengths)
            for value in values
        ]
        return 2 * sum(alike) > len(alike)

    @cached_property
    def _flags(self) -> dict[str, str]:
        """For a column of yes and no, with at most one more value: its own word for each of the others."""
        own = {value.lower(): value for value in self.values[:4]}
        for pair in _FLAGS if len(self.values) <= 3 else ():
            if own.keys() >= set(pair) or own.keys() <= set(pair):
                return {word: own[pair[truth]] for word, truth in _TRUTH.items() if pair[truth] in own}
        return {}

    @cached_property
    def _by_number(self) -> dict[str, str]:
        """Values of digits by their form without zeros in front, unless those tell two of them apart."""
        numbers = list(filter(_is_number, self.values))
        found = {_without_zeros(value): value for value in numbers}
        return found if len(found) == len(numbers) else {}

    @cached_property
    def _width(self) -> int | None:
        """The width that all numbers are filled to with zeros: 0 if none is, and None if it varies."""
        if all(plain == value for plain, value in self._by_number.items()):
            return 0
        widths = set(map(len, self._by_number.values()))
        return widths.pop() if len(widths) == 1 else None

    def _with_zeros(self, values: list[str], known: np.ndarray) -> list[str]:
        plain = {value: _without_zeros(value) for value in values if _is_number(value)}
        if not plain or not self._by_number:
            return values
        own = {value: self._by_number[number] for value, number in plain.items() if number in self._by_number}
        if not self._width and not set(known).isdisjoint(own.values()):  # The rows hold both 7 and 007.
            return values
        if self._width or (self._width == 0 and own):  # Rates and histories also know ids that are rare.
            own = {value: number.zfill(self._width) for value, number in plain.items()}
        return [own.get(value, value) for value in values]

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        found = {value.lower(): value for value in self.values}
        return found if len(found) == len(self.values) else {}


def _is_number(value: str) -> bool:
    return value.isascii() and value.isdigit()


def _without_zeros(value: str) -> str:
    return value.lstrip("0") or "0"
