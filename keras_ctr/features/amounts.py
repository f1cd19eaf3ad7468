"""Tells a column of amounts from a column of ids that happen to be numbers."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from keras_ctr.tables.categories import ROUNDED_ID
from keras_ctr.tables.cells import matches

_FEW_VALUES = 20
_ROWS_FOR_SHAPE = 1_000  # In fewer rows, ids take the shapes of amounts by chance.


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_CODE_WORDS = _words("id ids uid uuid guid key code sku asin zip zipcode postcode ip hash version")
_THING_WORDS = _words(
    "user item product movie ad campaign advertiser publisher site app shop store brand seller customer "
    "session device city country region segment group bucket cluster channel slot type category cat class"
)
_AMOUNT_WORDS = _words(
    "price cost bid amount count cnt num n total sum age duration length size score rating rate ratio income "
    "salary revenue spend quantity qty views clicks impressions visits purchases orders days hours minutes "
    "seconds distance weight height width year time timestamp ts date popularity"
)
# These name an amount only at the end of a name: `capital_loss`, but not `loss_type`.
_LAST_AMOUNT_WORDS = _words("gain gains loss losses profit balance debt refund wage wages dividends")


def words_of(name: str) -> list[str]:
    """Splits `userId`, `user_id` and `User ID` alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def named_as_code(name: str) -> bool:
    last = words_of(name)[-1]
    return last in _CODE_WORDS or last.removesuffix("id") in _THING_WORDS - {last}


def named_as_amount(name: str) -> bool:
    words = words_of(name)
    if named_as_code(name) or (
        words[-1] in _THING_WORDS and words[0] not in _AMOUNT_WORDS - {"age", "price"}
    ):
        return False
    return words[-1] in _LAST_AMOUNT_WORDS or not _AMOUNT_WORDS.isdisjoint(words)


def are_amounts(name: str, values: pa.Array, counts: np.ndarray) -> bool:
    """Whether numbers, as distinct text with the rows that hold each, measure something.

    An id read as an amount is lost, whereas an amount read as a category still works if its values
    recur. So whole numbers are categories unless the name or the values say otherwise.
    """
    if named_as_code(name):
        return False
    if not matches(values, r"^[-+]?\d+$").all():
        are_ids = words_of(name)[-1] in _THING_WORDS and matches(values, ROUNDED_ID).any()
        return named_as_amount(name) or not are_ids
    if named_as_amount(name):
        return bool(len(values) > 2 or counts.sum() < 1000)  # Two values in many rows are a flag.
    if words_of(name)[-1] in _THING_WORDS or matches(values, r"^0\d|\d{16}").any():
        return False
    numbers = values.cast(pa.float64()).to_numpy()
    numbers, places = np.unique(numbers, return_inverse=True)
    return _shaped_as_amounts(numbers.astype(np.int64), np.bincount(places, counts))


def _shaped_as_amounts(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """An amount's frequency follows from its size, and an id's does not. `numbers` are sorted."""
    seconds = np.where(numbers > 1e12, numbers / 1000, numbers)
    if np.all((seconds > 6e8) & (seconds < 2.1e9)) and np.median(seconds) > 1e9:
        return True
    many_rows = counts.sum() >= _ROWS_FOR_SHAPE
    if len(numbers) <= _FEW_VALUES:
        return many_rows and _few_counts(numbers, counts)
    if -1e6 < numbers[0] < -1:  # Hashes may be negative too, but are far larger. -1 stands for no id.
        return True
    steps = numbers // np.gcd.reduce(numbers)  # Ids and prices alike may go up in tens.
    evidence = (_thin_tail, _smooth_hump, _mostly_zero, _heaped) if many_rows else ()
    return _scattered(steps, counts) or any(test(steps, counts) for test in evidence)


def _few_counts(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Small counts start at 0 or 1, and fall from their one peak until they die out."""
    if len(numbers) < 5 or numbers[0] not in (0, 1) or numbers[4] - numbers[0] > 4:
        return False
    rises, peak = np.diff(np.sqrt(counts)), counts.argmax()  # A root's noise is a half, whatever the count.
    return bool(np.all(rises[:peak] > -2) and np.all(rises[peak:] < 2) and counts[-1] <= counts.sum() / 250)


def _scattered(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Far apart and seldom repeated. Among ids, some are popular, or else all sizes are equally common."""
    seldom = np.sum(counts == 1) > counts.sum() / 2 and counts.max() <= 8
    like_ids = counts.sum() >= _ROWS_FOR_SHAPE and (counts.max() == 1 or _tenths(numbers, counts).max() < 0.2)
    return bool(np.ptp(numbers) > 3 * len(numbers) and seldom and not like_ids)


def _thin_tail(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Amounts peter out, and none stands far above its neighbours. Ids stop at the last one."""
    numbers, counts = numbers[:-1], counts[:-1]  # The last may be a cap, or stand for "other".
    first, *_, last = _tenths(numbers, counts)
    thin = last <= 4 / counts.sum() + 0.0005 or max(first, last) < 0.02
    usual = np.median(sliding_window_view(np.pad(counts, 3, mode="edge"), 7), axis=1)
    popular = counts > 2 * usual + 3 * np.sqrt(usual)
    rows = counts * (np.abs(numbers) > 3)  # The smallest counts are popular by nature.
    return bool(thin and rows[popular].sum() < rows.sum() / 8)


def _smooth_hump(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """As ages have. Ids that were numbered by popularity are smooth too, but fall from the first."""
    roots = np.sqrt(counts[1:-1])  # Either end may be a cap.
    dense = 31 < len(numbers) > np.ptp(numbers) / 2  # Hours and days of the month do better as categories.
    return bool(dense and roots.argmax() > 3 and np.mean(np.diff(roots) ** 2) < roots.var() / 4)


def _mostly_zero(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """As gains are. Where 0 stands for no id, the others fill their range evenly, up to its top."""
    if counts[numbers == 0].sum() <= counts.sum() / 2 or numbers[-1] <= 3 * len(numbers):
        return False
    others = numbers[numbers != 0]
    thin_top = np.mean(numbers > 0.75 * numbers[-1]) < 0.1
    # The middle half of n even values spans half of their range, give or take 0.5 / sqrt(n).
    middle = np.ptp(np.quantile(others, [0.25, 0.75])) / np.ptp(others)
    return bool(thin_top or middle < 0.5 - 2.5 * 0.5 / np.sqrt(len(others)))


def _tenths(numbers: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The share of the rows in each tenth of the range."""
    return np.histogram(numbers - numbers[0], 10, weights=counts)[0] / counts.sum()


def _heaped(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """People choose even and round amounts. An id beats both of its neighbours one time in three at most."""
    count_of = pd.Series(counts, numbers)
    for step, ending in ((2, 0), (5, 0), (10, 0), (10, 9), (100, 0), (100, 99)):
        near = np.concatenate([numbers - 1, numbers, numbers + 1])
        round_ones = np.unique(near[near % step == ending])
        below, at, above = (count_of.reindex(round_ones + n, fill_value=0).to_numpy() for n in (-1, 0, 1))
        trials, wins = len(round_ones), np.sum((at > below) & (at > above))
        if wins > max(trials / 2, trials / 3 + 4 * np.sqrt(trials * 2 / 9)):  # Four standard deviations.
            return True
    return False
