"""Cells as categories: one spelling for each value, whatever its type."""

import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.cells import is_text, one_value_each

# Applied in order. Arrow and TensorFlow both use RE2, so an export applies these very rules.
SPELLING_RULES = (
    (r"^[\s\x{a0}]+|[\s\x{a0}]+$", ""),
    (r"^(0|-?[1-9][0-9]*)\.0+$", r"\1"),
    (r"^T(rue|RUE)$", "true"),
    (r"^F(alse|ALSE)$", "false"),
)
_ANY_RULE = "|".join(f"(?:{pattern})" for pattern, _ in SPELLING_RULES)
_RULE_BYTES = b" \t\n\f\r\xa0.TF"  # No rule matches without one of these.


class Categories(NamedTuple):
    """A column whose cell `i` is `values[codes[i]]`."""

    values: pa.StringArray  # Distinct strings. "" stands for a missing cell.
    codes: np.ndarray  # One int32 for each cell.

    def text(self) -> pa.StringArray:
        """The value of every cell."""
        return self.values.take(self.codes)

    def distinct_bytes(self) -> np.ndarray:
        """`values` as an array that TensorFlow takes."""
        return self.values.view(pa.binary()).to_numpy(zero_copy_only=False)

    def present(self) -> np.ndarray:
        """Which cells are not missing."""
        return (pc.binary_length(self.values).to_numpy() > 0)[self.codes]


def to_categories(array: pa.Array) -> Categories:
    """Spells each distinct value once, so that `7`, `7.0`, `"7"` and `" 7.0"` become `"7"`."""
    array = one_value_each(array)
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    codes = encoded.indices.to_numpy()
    values = _as_text(encoded.dictionary).fill_null("")
    if pa.types.is_integer(array.type):
        return Categories(values, codes)
    if _breaks_a_rule(values):
        for pattern, replacement in SPELLING_RULES:
            values = pc.replace_substring_regex(values, pattern, replacement)
    elif is_text(array.type) and pc.sum(pc.equal(values, ""), min_count=0).as_py() < 2:  # null and "" merge
        return Categories(values, codes)
    merged = pc.dictionary_encode(values)
    return Categories(merged.dictionary, merged.indices.to_numpy()[codes])


def _breaks_a_rule(values: pa.Array) -> bool:
    """The patterns are slow, so a look at the bytes comes first."""
    text = values.buffers()[2].to_pybytes()
    suspect = len(text.translate(None, _RULE_BYTES)) < len(text)
    return suspect and pc.any(pc.match_substring_regex(values, _ANY_RULE)).as_py()


def _as_text(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        return _floats_as_text(values.to_numpy(zero_copy_only=False))
    if pa.types.is_timestamp(values.type):  # As pandas writes times to CSV, whichever unit the column has.
        text = pc.replace_substring_regex(values.cast(pa.string()), r"\.0+($|[Z+-])", r"\1")
        return pc.replace_substring_regex(text, r" 00:00:00$", "")
    return values.cast(pa.string())


def _floats_as_text(numbers: np.ndarray) -> pa.Array:
    finite = np.isfinite(numbers)
    text = (numbers + 0).astype(str).astype(object)  # Adding 0 turns -0.0 into 0.0.
    rounded = finite & (np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1))
    if rounded.any():
        warnings.warn(
            f"A category such as {text[rounded][0]} came as {numbers.dtype}, which cannot hold all its "
            "digits, so different ids may have merged. Read ids as text: dtype=str in pandas.",
            stacklevel=2,
        )
    large = finite & (np.abs(numbers) >= 1e4) & (numbers == np.floor(numbers))
    text[large] = [str(int(number)) for number in numbers[large]]  # Never in exponent form.
    return pa.array(text, pa.string(), mask=~finite)
