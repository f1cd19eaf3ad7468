"""Cells as numbers, labels and times."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.cells import NO_NUMBER, CellError, is_text, matches, one_value_each, refuse
from keras_ctr.tables.notation import PLAIN, Notation
from keras_ctr.tables.times import (
    PER_SECOND,
    TIME_ADVICE,
    count_dates,
    epoch_nanoseconds,
    is_time,
    nanoseconds,
    parse_dates,
    seconds,
    with_iso_times,
)

NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_THOUSANDS_OR_FRACTION = r"^\s*[-+]?[1-9]\d?\d?\.\d{3}\s*$"
_NUMBER_ADVICE = "Write a plain number, empty the cell if it is missing, or make the column categorical."
_WORDS = {"true": "1", "yes": "1", "y": "1", "t": "1", "false": "0", "no": "0", "n": "0", "f": "0"}


def to_numbers(array: pa.Array, notation: Notation = PLAIN) -> np.ndarray:
    """Returns float64, with NaN for a missing or infinite cell and times as epoch seconds."""
    array = _typed(array, notation)
    numbers = seconds(array) if is_time(array.type) else _floats(array)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def to_times(array: pa.Array, notation: Notation = PLAIN) -> np.ndarray:
    """Returns int64 nanoseconds since 1970, and refuses a missing cell."""
    array = _typed(array, notation, TIME_ADVICE)
    refuse(array.is_null(nan_is_null=True), "Give every row a time, or drop the rows without one.")
    if is_time(array.type):
        return nanoseconds(array).to_numpy()
    return epoch_nanoseconds(array.to_numpy() if pa.types.is_integer(array.type) else _floats(array))


def to_label_numbers(array: pa.Array) -> np.ndarray:
    """Returns float64, with yes and true as 1, no and false as 0, and NaN for any other text."""
    array = one_value_each(array)
    if not is_text(array.type):
        return to_numbers(array)
    values, codes = to_categories(array)
    words = pc.index_in(pc.utf8_lower(values), pa.array(_WORDS))
    text = pc.coalesce(pa.array(_WORDS.values()).take(words), _plain_minus(values))
    return to_numbers(pc.if_else(matches(text, NUMBER), text, None))[codes]


def to_clicks(array: pa.Array) -> np.ndarray:
    """Returns float32 zeros and ones from 0/1, -1/1, true/false or yes/no."""
    numbers = to_label_numbers(array)
    rule = "Labels must be 0/1, -1/1, true/false or yes/no."
    refuse(np.isnan(numbers), f"{rule} Correct or drop the row.")
    regression = 'to predict a number pass task="regression" (--task regression on the command line)'
    refuse(~np.isin(numbers, (-1, 0, 1)), f"{rule} Correct the row, or {regression}.")
    rarer = min(numbers == -1, numbers == 0, key=np.sum)
    refuse(rarer, "The column holds -1, 0 and 1, but a click has two outcomes. Use 0/1 or -1/1 throughout.")
    return (numbers == 1).astype(np.float32)


def to_targets(array: pa.Array) -> np.ndarray:
    numbers = to_numbers(array)
    refuse(~(np.abs(numbers) <= np.finfo(np.float32).max), "It must be a finite number. Correct or drop it.")
    return numbers.astype(np.float32)


def to_weights(array: pa.Array) -> np.ndarray:
    weights = to_targets(array)
    refuse(weights < 0, "A weight must be 0 or more. Correct or drop the row.")
    return weights


def with_decimal_points(text: pa.Array, decimal: str | None) -> pa.Array:
    """Rewrites numbers without their thousands marks and with a point. Other cells stay."""
    if not decimal or not is_text(text.type):
        return text
    mark, group = (",", r"[. '\x{a0}\x{202f}]") if decimal == "," else (r"\.", r"[, '\x{a0}\x{202f}]")
    grouped = matches(text, rf"^[-+]?[1-9]\d?\d?({group}\d{{3}})+({mark}\d+)?$")
    grouped &= ~matches(text, r"^\d+(\.\d+){3}$")  # An IP address.
    if grouped.any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
    if decimal == ",":
        text = pc.replace_substring_regex(text, r"^([-+]?\d*),(\d+([eE][-+]?\d+)?)$", r"\1.\2")
    return text


def find_decimal_point(text: pa.Array) -> tuple[int, bool] | None:
    """In a column of numbers, the first whose point cannot mark thousands, such as 2.5 or 0.125."""
    text = pc.utf8_trim_whitespace(text)
    telling = matches(text, r"^[-+]?\d*\.\d+([eE][-+]?\d+)?$") & ~matches(text, _THOUSANDS_OR_FRACTION)
    if not telling.any() or 2 * matches(text, rf"^[-+]?[\d.,]+$|{NUMBER}|{NO_NUMBER}").sum() <= len(text):
        return None
    return int(telling.argmax()), True


def check_points(text: pa.Array, notation: Notation) -> None:
    """Refuses a number such as 1.200 if it could be 1.2 as well as 1200."""
    if notation.decimal == "." or (notation.decimal is None and notation.separator == ","):
        return
    if not is_text(text.type) or not pc.any(pc.match_substring(text, ".")).as_py():
        return
    doubtful = matches(text, _THOUSANDS_OR_FRACTION)
    if not doubtful.any():
        return
    if notation.decimal == ",":
        if (point := notation.point_is_decimal()) and point.cell:
            refuse(
                doubtful,
                f"With decimal=',' its point marks thousands, but {point.cell}, which contradicts that. "
                "Correct that cell, or pass decimal='.' (--decimal on the command line).",
            )
        return
    # Semicolons come with decimal commas. Otherwise: whatever writes 950, not 950.000, writes 1.2, not 1.200.
    suspect = notation.separator == ";" or (
        matches(text, r"^[1-9]\d?\d?$").any() and matches(text, r"\.\d\d0$").any()
    )
    if suspect and not notation.point_is_decimal():
        refuse(
            doubtful,
            "Its point could mark thousands or a fraction. Pass ctr.Files(path, decimal=',') for thousands, "
            "or decimal='.' for a fraction (--decimal on the command line).",
        )


def as_plain_numbers(text: pa.Array, decimal: str | None) -> pa.Array:
    """`with_decimal_points` for a column of unknown kind. It leaves one that shows itself as ids or lists."""
    plain = with_decimal_points(text, decimal)
    if plain is text or len(plain.unique()) < len(text.unique()):
        return text
    if decimal == "," and find_decimal_point(text) and matches(text, _THOUSANDS_OR_FRACTION).any():
        return text
    return plain if matches(_plain_minus(plain), f"{NUMBER}|{NO_NUMBER}").all() else text


def _typed(array: pa.Array, notation: Notation, advice: str = _NUMBER_ADVICE) -> pa.Array:
    """Parses text as numbers, or as times if that is what most of its cells are."""
    array = with_iso_times(one_value_each(array), notation.time_format)
    if not is_text(array.type):
        return array
    text = pc.if_else(pc.equal(array, ""), None, array)
    # Arrow's integer parser also takes hexadecimal, and a cast is slow to fail.
    if matches(text[:100].drop_null(), NUMBER).all():
        whole = pc.all(pc.ascii_is_decimal(text)).as_py()
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.int64() if whole else pa.float64())
    text = _plain_minus(pc.utf8_trim_whitespace(text))
    text = pc.if_else(matches(text, NO_NUMBER), None, text)
    numeric = matches(text, NUMBER)
    other = np.asarray(text.is_valid()) & ~numeric
    if not other.any():
        return text.cast(pa.float64())
    if count_dates(text) > numeric.sum():
        return parse_dates(text, notation)
    position = int(other.argmax())
    if matches(text[position : position + 1], r"^[-+]?\d*([,. '\x{a0}\x{202f}]\d+)+$")[0]:
        advice = (
            "Pass ctr.Files(path, decimal=',') if the file uses decimal commas, or decimal='.' if "
            "it marks thousands (--decimal on the command line)."
        )
    raise CellError(position, advice)


def _plain_minus(text: pa.Array) -> pa.Array:
    return pc.replace_substring(text, "\N{MINUS SIGN}", "-")


def _floats(array: pa.Array) -> np.ndarray:
    if pa.types.is_duration(array.type) or pa.types.is_time(array.type):
        per_second = PER_SECOND[array.type.unit]
        return _floats(array.view(pa.int64() if array.type.bit_width == 64 else pa.int32())) / per_second
    return array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
