"""Tells a column of amounts from a column of ids that happen to be numbers."""

import re

import numpy as np
import pyarrow as pa

from keras_ctr.tables.cells import matches

_FEW_VALUES = 20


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


def words_of(name: str) -> list[str]:
    """Splits `userId`, `user_id` and `User ID` alike."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) or [""]


def named_as_code(name: str) -> bool:
    last = words_of(name)[-1]
    # C1, C2 and so on are the categories of the Criteo and Avazu logs.
    return (
        last in _CODE_WORDS
        or last.removesuffix("id") in _THING_WORDS - {last}
        or bool(re.fullmatch(r"C\d+", name))
    )


def named_as_amount(name: str) -> bool:
    words = words_of(name)
    if named_as_code(name) or (
        words[-1] in _THING_WORDS and words[0] not in _AMOUNT_WORDS - {"age", "price"}
    ):
        return False
    # I1, I2 and so on are the counts of the Criteo logs.
    return not _AMOUNT_WORDS.isdisjoint(words) or bool(re.fullmatch(r"I\d+", name))


def are_amounts(name: str, values: pa.Array, counts: np.ndarray) -> bool:
    """Whether numbers, as distinct text with the rows that hold each, measure something.

    An id read as an amount is lost, whereas an amount read as a category still works if its values
    recur. So whole numbers are categories unless the name or the values say otherwise.
    """
    if named_as_code(name):
        return False
    if not matches(values, r"^[-+]?\d+$").all():
        return True
    if named_as_amount(name):
        return bool(len(values) > 2 or counts.sum() < 1000)  # Two values in many rows are a flag.
    if words_of(name)[-1] in _THING_WORDS or matches(values, r"^0\d|\d{16}").any():
        return False
    numbers = values.cast(pa.float64()).to_numpy()
    seconds = np.where(numbers > 1e12, numbers / 1000, numbers)
    if np.all((seconds > 1e9) & (seconds < 2.1e9)):
        return True
    if len(numbers) <= _FEW_VALUES:
        return False
    # Ids are dense, or else as good as unique. Amounts scatter over their range and sometimes coincide.
    scattered = np.ptp(numbers) > 3 * len(numbers) and np.sum(counts == 1) > counts.sum() / 2
    unique = counts.max() == 1 and len(counts) >= 1000
    return bool(numbers.min() < -1 or scattered) and not unique
