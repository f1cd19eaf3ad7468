"""Cells as points in time."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.cells import NO_NUMBER, is_text, matches, refuse

_CLOCK = r"([ T].*)?$"
_YEAR = r"(?:1[6-9]|2[0-2])\d\d"  # Other digits in this shape are ids, and are not rewritten.
_YEAR_FIRST = r"^\d{4}[-/.]\d\d?[-/.]\d\d?" + _CLOCK
_YEAR_LAST = rf"^(\d\d?)[-/.](\d\d?)[-/.]({_YEAR})" + _CLOCK
_SHORT_YEAR = r"^(\d\d?/\d\d?/)(\d\d)" + _CLOCK
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_NAMED_MONTH = rf"^(\w+,? )?(\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{4}}" + _CLOCK
DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_SHORT_YEAR}|{_NAMED_MONTH}"

TIME_ADVICE = "Write times like 2024-03-31 14:05:00, or as seconds or milliseconds since 1970."
EPOCH_SECONDS = (6e8, 4e9)  # The years 1989 to 2096.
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
    """Rewrites dates such as 01/02/2024 in ISO order, and leaves other cells alone."""
    text = pc.replace_substring_regex(text, r"^(\d\d?/\d\d?/)([7-9]\d)" + _CLOCK, r"\119\2\3")
    text = pc.replace_substring_regex(text, _SHORT_YEAR, r"\120\2\3")
    text = pc.replace_substring_regex(text, _YEAR_LAST, r"\3-\2-\1\4" if dayfirst else r"\3-\1-\2\4")
    text = pc.replace_substring_regex(text, rf"^({_YEAR}-)(\d-\d\d?)" + _CLOCK, r"\10\2\3")
    return pc.replace_substring_regex(text, rf"^({_YEAR}-\d\d-)(\d)" + _CLOCK, r"\10\2\3")


def parse_dates(text: pa.Array) -> pa.Array:
    """Parses trimmed text, in which null means missing. A time without a zone is UTC."""
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    present = np.asarray(text.is_valid())
    refuse(present & ~matches(text, DATE), TIME_ADVICE)
    text = _settle_day_order(_with_plain_offsets(text))
    refuse(matches(text, r"^\d{4}\D(1[3-9]|[2-9]\d)"), TIME_ADVICE)  # pandas would swap month and day.
    with warnings.catch_warnings(action="ignore"):  # Whatever cannot be parsed is refused by row.
        times = pd.to_datetime(text.to_pandas(), format="mixed", utc=True, errors="coerce")
    refuse(present & ~times.dt.year.between(1678, 2261).to_numpy(), TIME_ADVICE)
    return pa.array(times)


def nanoseconds(times: pa.Array) -> pa.Array:
    """Nanoseconds since 1970 of an array of timestamps or dates."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("s"))
    factor = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}[times.type.unit]
    ticks = times.cast(pa.int64())
    beyond = np.abs(ticks.fill_null(0).to_numpy()) > (2**63 - 1) // factor
    refuse(beyond, "Times must lie between the years 1678 and 2261.")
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


def _with_plain_offsets(text: pa.Array) -> pa.Array:
    """Leaves numeric offsets only: pandas reads GMT+2 as two hours behind, and may ignore a zone's name."""
    text = pc.replace_substring_regex(text, r"(?i:gmt|utc) ?([-+]\d)", r"\1")
    text = pc.replace_substring_regex(text, r"(:\d\d.*[-+][\d:]+) ?[\[(]?\pL[\pL/_ ]+[\])]?$", r"\1")
    text = pc.replace_substring_regex(text, r"(:\d\d),(\d)", r"\1.\2")
    words = pc.replace_substring_regex(text, rf"^\w+|{_MONTH}|(?i:[ap]m|gmt|utc|\bat)\b", "")
    refuse(matches(words, r"\pL\pL"), "Write times like 2024-03-31 14:05:00+02:00, with no name of a zone.")
    return text


def _settle_day_order(text: pa.Array) -> pa.Array:
    """Takes the order from a day above 12, and refuses to guess without one."""
    year_last = matches(text, f"{_YEAR_LAST}|{_SHORT_YEAR}")
    if not year_last.any():
        return text
    dayfirst = matches(text, r"^(1[3-9]|[23]\d)[-/.]\d").any()
    monthfirst = matches(text, r"^\d\d?[-/.](1[3-9]|[23]\d)[-/.]").any()
    refuse(
        year_last & (dayfirst == monthfirst),
        "The day or the month could come first. Pass ctr.Files(path, dayfirst=True) or dayfirst=False "
        "(--dayfirst or --monthfirst on the command line).",
    )
    return year_first(text, bool(dayfirst))
