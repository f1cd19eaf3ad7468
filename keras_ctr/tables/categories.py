"""Cells as categories: one spelling for each value, whatever its type."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.cells import is_text, matches, one_value_each, refuse

# Applied in order. Arrow and TensorFlow both use RE2, so an export applies these very rules.
SPELLING_RULES = (
    (r"^[\s\x{a0}]+|[\s\x{a0}]+$", ""),
    (r"^(0|-?[1-9][0-9]*)\.0+$", r"\1"),
    (r"^T(rue|RUE)$", "true"),
    (r"^F(alse|ALSE)$", "false"),
)
_ANY_RULE = "|".join(f"(?:{pattern})" for pattern, _ in SPELLING_RULES)
_RULE_BYTES = b" \t\n\f\r\xa0.TF"  # No rule matches without one of these.
# As spreadsheets show a number of 12 digits or more, such as 1.23457E+18.
ROUNDED_ID = r"^-?\d([.,]\d+)?[eE]\+(1[1-9]|[2-9]\d)$"
# What programs write for a visitor who has no id. In other columns these may be values: NA is Namibia.
_NO_USER = r"^(NA|N/A|n/a|#N/A|<NA>|NULL|null|None|NaN|nan|undefined|\(not set\)|\\N|[-?])$"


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

    def hashes(self) -> np.ndarray:
        """64 bits for every cell, which agree between batches and between runs."""
        return pd.util.hash_array(self.values.to_numpy(zero_copy_only=False), categorize=False)[self.codes]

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


def to_ids(array: pa.Array) -> Categories:
    """`to_categories` for values that must stay distinct. Refuses one that has lost digits."""
    array = one_value_each(array)
    if pa.types.is_floating(array.type):
        numbers = array.to_numpy(zero_copy_only=False)
        refuse(
            np.isfinite(numbers) & (np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)),
            f"It came as {numbers.dtype}, which cannot hold all its digits, so different ids have merged. "
            "Read ids as text (dtype=str in pandas). If it is an amount, make the column numeric.",
        )
    ids = to_categories(array)
    if is_text(array.type) and b"+" in ids.values.buffers()[2].to_pybytes():
        refuse(
            matches(ids.values, ROUNDED_ID)[ids.codes],
            "A spreadsheet has rounded it, so different ids have merged. Export the column again, as text. "
            "If it is an amount, make the column numeric.",
        )
    return ids


def to_users(array: pa.Array) -> Categories:
    """`to_ids`, in which a word such as NA or null is a missing user."""
    ids = to_ids(array)
    nobody = matches(ids.values, _NO_USER)
    if not nobody.any():
        return ids
    merged = pc.dictionary_encode(pc.if_else(nobody, "", ids.values))
    return Categories(merged.dictionary, merged.indices.to_numpy()[ids.codes])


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
    large = finite & (np.abs(numbers) >= 1e4) & (numbers == np.floor(numbers))
    text[large] = [str(int(number)) for number in numbers[large]]  # Never in exponent form.
    return pa.array(text, pa.string(), mask=~finite)
