"""Cells as points in time."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.categories import to_categories
from keras_ctr.tables.cells import NO_NUMBER, CellError, is_text, matches, refuse
from keras_ctr.tables.notation import PLAIN, Evidence, Notation

# These patterns only tell a date from an id, a version or a title. Arrow and pandas parse it.
_CLOCK = r"([ T].*)?$"
_ANY_CLOCK = r"((?:,? |T).*)?$"
_YEAR = r"(?:1[6-9]|2[0-2])\d\d"  # Other digits in this shape are ids, and are not rewritten.
_MONTH = r"(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_NAMED_DAY = rf"^(?:\pL+\.?,? )?(?:{_DAY}[ /-]?{_MONTH},?[ /-]?|{_MONTH}[ /-]{_DAY},?[ /-])"
_UP_TO_12, _UP_TO_31, _ABOVE_12 = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])", r"(?:1[3-9]|2\d|3[01])"
_YEAR_LAST = rf"^(\d\d?)[-/.](\d\d?)[-/.]({_YEAR}|9999|\d\d){_ANY_CLOCK}"
DATE = "|".join(
    [
        rf"^\d{{4}}[-/.]\d\d?[-/.]\d\d?{_ANY_CLOCK}",  # 2024-02-13
        rf"^{_YEAR}\d{{4}}T\d{{4}}[\d.:+-]*Z?$",  # 20240213T101500Z
        rf"^\d\d?[-/.]\d\d?[-/.](?:{_YEAR}|9999){_ANY_CLOCK}",  # 13.2.2024
        rf"^\d\d?/\d\d?/\d\d{_ANY_CLOCK}",  # 13/2/24
        rf"^(?:{_UP_TO_31}[-.]{_UP_TO_12}|{_UP_TO_12}[-.]{_UP_TO_31})[-.]\d\d{_ANY_CLOCK}",  # 13.02.24
        r"^\d\d?[-.]\d\d?[-.]\d\d,? \d\d?:\d\d",  # Without its clock, 13.2.24 may be a version.
        rf"{_NAMED_DAY}(?:\d\d|\d{{4}}(?::.*)?){_ANY_CLOCK}",  # 13-Feb-24; Tuesday, February 13th, 2024
        rf"{_NAMED_DAY}\d\d?:\d\d.* \d{{4}}$",  # Tue Feb 13 18:30:00 +0000 2024
        rf"^{_YEAR}[ /-]{_MONTH}[ /-]\d\d?{_ANY_CLOCK}",  # 2024-Feb-13
    ]
)

_NAME_THE_FORMAT = "name the format, as in ctr.Files(path, time_format='%y%m%d %H%M') or with --time-format"
TIME_ADVICE = (
    f"Write times like 2024-03-31 14:05:00 or as seconds or milliseconds since 1970, or {_NAME_THE_FORMAT}."
)
_YEARS_ADVICE = "Times must lie between the years 1678 and 2261. Correct the cell, or empty it."
EPOCH_SECONDS = (6e8, 4e9)  # The years 1989 to 2096.
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_MAX_NANOSECONDS = 9e18


def is_time(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind)


def holds_times(array: pa.Array) -> bool:
    """Whether cells are timestamps or dates, or text that is mostly dates. Plain numbers are not."""
    if not is_text(array.type):
        return is_time(array.type)
    text = pc.utf8_trim_whitespace(array)
    return bool(2 * matches(text, DATE).sum() > np.sum(matches(text, ".") & ~matches(text, NO_NUMBER)))


def year_first(text: pa.Array, dayfirst: bool) -> pa.Array:
    """Rewrites dates such as 01/02/2024 in ISO order. Stored vocabularies hold this very spelling."""
    text = pc.replace_substring_regex(text, r"^(\d\d?/\d\d?/)([7-9]\d)" + _CLOCK, r"\119\2\3")
    text = pc.replace_substring_regex(text, r"^(\d\d?/\d\d?/)(\d\d)" + _CLOCK, r"\120\2\3")
    year_last = rf"^(\d\d?)[-/.](\d\d?)[-/.]({_YEAR})" + _CLOCK
    text = pc.replace_substring_regex(text, year_last, r"\3-\2-\1\4" if dayfirst else r"\3-\1-\2\4")
    text = pc.replace_substring_regex(text, rf"^({_YEAR}-)(\d-\d\d?)" + _CLOCK, r"\10\2\3")
    return pc.replace_substring_regex(text, rf"^({_YEAR}-\d\d-)(\d)" + _CLOCK, r"\10\2\3")


def count_dates(text: pa.Array) -> int:
    """How many cells could be read as dates, if they are known to be."""
    return int(matches(text, f"{DATE}|{_YEAR_LAST}").sum())


def ends_in_year(text: pa.Array) -> np.ndarray:
    """Which cells are dates such as 01/02/2024, in which the day or the month may come first."""
    return matches(text, _YEAR_LAST)


def find_day_order(text: pa.Array) -> tuple[int, bool] | None:
    """The first date with a day above 12, and whether that day comes first."""
    text = pc.utf8_trim_whitespace(text)
    dates = ends_in_year(text)
    dayfirst = dates & matches(text, rf"^{_ABOVE_12}\D(\d|{_UP_TO_12})\D")
    telling = dayfirst | dates & matches(text, rf"^(\d|{_UP_TO_12})\D{_ABOVE_12}\D")
    if not telling.any() or _year_may_come_first(text.filter(dates)):
        return None
    return int(telling.argmax()), bool(dayfirst[telling.argmax()])


def with_iso_times(array: pa.Array, time_format: str | None) -> pa.Array:
    """Rewrites a column of times in this format as ISO text. Any other column stays as it is."""
    kind = array.type
    if not time_format or not (is_text(kind) or pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return array
    values, codes = to_categories(array)
    text, numeric = values.to_pandas(), matches(values, r"^[\d.]+$") & ~ends_in_year(values)
    times = pd.to_datetime(text.where(matches(values, r"\d")), format=time_format, utc=True, errors="coerce")
    fits, filled = times.notna().to_numpy(), ~matches(values, NO_NUMBER)
    if (fits & numeric).any():  # An amount may pass for 20240213 by chance, but most amounts will not.
        fits = fits & (times.dt.strftime(time_format) == text).to_numpy()
        fits &= 2 * fits[codes].sum() > filled[codes].sum()
    if not fits.any():
        return array
    misfits = filled & ~fits & ~matches(values, r"^\d{4}-\d\d-\d\d")
    refuse(
        misfits[codes], f"The other times have the format {time_format!r}. Correct the cell or the format."
    )
    return pc.if_else(fits, pa.array(times).cast(pa.string()), values).take(codes)


def parse_dates(text: pa.Array, notation: Notation) -> pa.Array:
    """Parses trimmed text, in which null means missing. A time without a zone is UTC."""
    if (times := _parse_iso(text)) is not None:
        return times
    text = pc.if_else(matches(text, r"^0000-00-00"), None, text)  # As MySQL writes a missing date.
    if matches(text, r"^(9999|0001)-").any():  # Nanoseconds do not reach these years in pandas either.
        text = _without_nanoseconds(text)
    present = np.asarray(text.is_valid())
    refuse(present & ~matches(text, f"{DATE}|{_YEAR_LAST}"), TIME_ADVICE)
    text = _in_iso_order(_with_plain_offsets(text), notation)
    if (times := _parse_iso(text)) is not None:
        return times
    refuse(  # pandas would swap the month and the day.
        matches(text, r"^\d{4}\D(1[3-9]|[2-9]\d)\D"),
        f"There is no such month. If dayfirst is set, check it. {TIME_ADVICE}",
    )
    with warnings.catch_warnings(action="ignore"):  # Whatever cannot be parsed is refused by row.
        parsed = pd.to_datetime(text.to_pandas(), format="mixed", utc=True, errors="coerce")
    failed = present & parsed.isna().to_numpy()
    refuse(failed & matches(text, r"^(9999|0001)\D|[ /-](9999|0001)( |$)"), _YEARS_ADVICE)
    refuse(failed, TIME_ADVICE)
    return pa.array(parsed)


def seconds(times: pa.Array) -> np.ndarray:
    """Float64 seconds since 1970 of timestamps or dates, in any year."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"))
    ticks = times.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return ticks / PER_SECOND[times.type.unit]


def nanoseconds(times: pa.Array) -> pa.Array:
    """Nanoseconds since 1970 of an array of timestamps or dates."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"))
    factor = 10**9 // PER_SECOND[times.type.unit]
    ticks = times.cast(pa.int64())
    beyond = np.abs(ticks.fill_null(0).to_numpy()) > (2**63 - 1) // factor
    refuse(beyond, _YEARS_ADVICE)
    return pc.multiply(ticks, factor)


def epoch_nanoseconds(numbers: np.ndarray) -> np.ndarray:
    """Reads numbers as seconds since 1970, or as the coarsest finer unit in which they all fit."""
    size = np.abs(numbers.astype(np.float64))
    refuse(size >= _MAX_NANOSECONDS, TIME_ADVICE)
    units = np.array([10**9, 10**6, 10**3, 1])
    factor = units[np.searchsorted(_MAX_NANOSECONDS / units, size, side="right")]
    # Units may differ by row only if that puts every row in a plausible year. A counter
    # that passes from one unit's range to the next must keep its order.
    seconds = size * factor / 1e9
    plausible = (seconds > EPOCH_SECONDS[0]) & (seconds < EPOCH_SECONDS[1])
    if not plausible.all():
        if plausible.mean() > 0.5 and factor[plausible].max() > factor.min():
            refuse(~plausible, "Among the other rows' epoch times, its unit is unclear. Correct or drop it.")
        factor = factor.min()
    whole = numbers.astype(np.int64)
    return whole * factor + np.round((numbers - whole) * factor).astype(np.int64)


def _parse_iso(text: pa.Array) -> pa.Array | None:
    """Microseconds come first, since they reach the year 9999."""
    if (times := _cast_to_times(text, "us")) is not None:
        return times
    first, last = pc.min_max(text).as_py().values()
    if first < "1678" or last >= "2262":  # As nanoseconds, older Arrow lets these years overflow.
        return _cast_to_times(_without_nanoseconds(text), "us")
    return _cast_to_times(text, "ns")


def _without_nanoseconds(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")


def _cast_to_times(text: pa.Array, unit: str) -> pa.Array | None:
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text.drop_null()[:100].cast(pa.timestamp(unit, zone))  # A cast is slow to fail.
            return text.cast(pa.timestamp(unit, zone))
    return None


def _with_plain_offsets(text: pa.Array) -> pa.Array:
    """Leaves numeric offsets only: pandas reads GMT+2 as two hours behind, and may ignore a zone's name."""
    text = pc.replace_substring_regex(text, r"(?i:gmt|utc) ?([-+]\d)", r"\1")
    text = pc.replace_substring_regex(text, r"(:\d\d.*[-+][\d:]+) ?[\[(]?\pL[\pL/_ ]+[\])]?$", r"\1")
    text = pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")
    words = pc.replace_substring_regex(text, rf"^\w+|{_MONTH}|(?i:[ap]m|gmt|utc|\bat|\d(st|nd|rd|th))\b", "")
    refuse(matches(words, r"\pL\pL"), "Write times like 2024-03-31 14:05:00+02:00, with no name of a zone.")
    return text


def _in_iso_order(text: pa.Array, notation: Notation) -> pa.Array:
    """Leaves pandas nothing to guess: years get their century, and numeric dates start with it."""
    year_last = ends_in_year(text)
    for start in (r"^\d\d?[-/.]\d\d?[-/.]", _NAMED_DAY):
        text = pc.replace_substring_regex(text, rf"({start})([7-9]\d){_ANY_CLOCK}", r"\119\2\3")
        text = pc.replace_substring_regex(text, rf"({start})(\d\d){_ANY_CLOCK}", r"\120\2\3")
    text = pc.replace_substring_regex(text, rf"({_NAMED_DAY}\d{{4}}):", r"\1 ")  # As web servers log it.
    if not year_last.any():
        return text
    order = notation.day_comes_first()
    if order is None and notation is PLAIN and (found := find_day_order(text)):
        order = Evidence(found[1])
    if order is None:
        raise CellError(
            int(year_last.argmax()),
            "The day or the month could come first, or even the year. Pass ctr.Files(path, dayfirst=True) "
            f"or dayfirst=False (--dayfirst or --monthfirst on the command line), or {_NAME_THE_FORMAT}. "
            "In a DataFrame, convert the column with pandas.to_datetime.",
        )
    text = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1\4" if order.answer else r"\3-\1-\2\4")
    refuse(
        year_last & matches(text, r"^\d{4}-(1[3-9]|[2-9]\d)"),
        f"The {'day' if order.answer else 'month'} comes first in this table, since "
        f"{order.cell or 'that was set'}. Write all its dates in one order.",
    )
    return text


def _year_may_come_first(dates: pa.Array) -> bool:
    """In 24-02-13, 24-02-14, 24-02-15 and so on, the part that changes most is the day."""
    parts = pc.extract_regex(dates, rf"^(?P<first>\d\d)\D{_UP_TO_12}\D(?P<last>{_UP_TO_31})(?:\D|$)")
    if parts.null_count:
        return False
    return len(parts.field("last").unique()) > len(parts.field("first").unique()) + 1
