"""Tells titles and other free text from categories that happen to have several words."""

import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.features.kinds.text import UNSPACED
from keras_ctr.tables.cells import matches

_MIN_DISTINCT = 100  # values, and words. Fewer values can each learn an embedding.
_MAX_VALUES = 5_000
# "Beauty > Makeup > Nail Polish" and "San Jose, Costa Rica" have two words or fewer between separators.
_MIN_WORDS_PER_PHRASE = 2.5
_PLAIN_WORD = r"^[^\pL\pN]*\pL[\pL\pM'\x{2019}-]*[^\pL\pN]*$"


def is_prose(values: pa.Array) -> bool:
    """Whether a column's distinct values are many, and are phrases of several words, mostly of letters."""
    if len(values) < _MIN_DISTINCT:
        return False
    values = values[:_MAX_VALUES]
    # Without spaces, about three characters make a word.
    spaced = pc.replace_substring_regex(values, rf"(?:{UNSPACED}\pM*){{3}}", r" \0 ")
    words = pc.utf8_split_whitespace(spaced).flatten()
    words = words.filter(matches(words, r"[\pL\pN]"))
    phrases = len(values) + pc.sum(pc.count_substring_regex(values, r"[,;|>/\x{203a}\x{bb}]+")).as_py()
    return bool(
        len(words) >= _MIN_WORDS_PER_PHRASE * phrases
        and len(pc.unique(words)) >= _MIN_DISTINCT
        and matches(words, _PLAIN_WORD).mean() > 0.5
    )
