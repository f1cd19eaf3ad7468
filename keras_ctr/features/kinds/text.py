"""Free text, such as a title or a query, read by its words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from keras_ctr.features.base import Columns, Encode, Tensor
from keras_ctr.features.kinds.categorical import Indexed
from keras_ctr.features.kinds.multi_valued import MAX_VALUES_PER_CELL
from keras_ctr.features.vocabulary import Vocabulary

# A character of a script that puts no spaces between its words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


def split_words(text: Tensor, max_words: int) -> Tensor:
    """From `(rows,)` strings to `(rows, width)` words, padded with `""`. Stored models depend on it."""
    import tensorflow as tf

    text = tf.strings.regex_replace(text, rf"{UNSPACED}\pM*", r" \0 ")
    # An accent or a vowel sign belongs to its letter. After anything else, such as an emoji, it is dropped.
    text = tf.strings.regex_replace(text, r"([^\pL\pN\pM]\pM*)+", " ")
    text = tf.strings.regex_replace(text, r"^ | $", "")
    # ASCII goes first, because under a Turkish locale the second call would turn "I" into a dotless i.
    text = tf.strings.lower(tf.strings.lower(text), encoding="utf-8")
    places, words, shape = tf.raw_ops.StringSplitV2(input=text, sep=" ", maxsplit=max_words)
    matrix = tf.sparse.to_dense(tf.SparseTensor(places, words, shape), "")
    return tf.ensure_shape(matrix[:, :max_words], [None, None])


@dataclass(frozen=True, kw_only=True)
class Text(Indexed):
    """A title, a query or other free text. The embeddings of its words are averaged.

    The text is lower-cased, and split at anything that is not a letter or a digit. In scripts without
    spaces, such as Chinese, Japanese and Thai, each character is a word. A request holds the whole text.

    Args:
        max_words: Words after this many are ignored.
        min_count: Words held by fewer training rows than this are treated as unknown.
        max_size: Keep at most this many words, the most frequent first.
        hash_bins: Hash words into this many bins and keep no vocabulary.

    Examples:
        >>> from keras_ctr import Schema
        >>> schema = Schema({"title": Text()}).adapt({"title": ["Red shoes, size 9", "RED hat"]})
        >>> schema.encoding("title").values
        ('red', '9', 'hat', 'shoes', 'size')
    """

    max_words: int = 64

    kind = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("max_words", 1, MAX_VALUES_PER_CELL)

    def list_shape(self) -> tuple[int | None, ...]:
        return (None,)

    def cell_size(self) -> int:
        return self.max_words

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        return {name: batch.categories(name)}

    def learner(self, name: str, columns: Columns, known: Vocabulary | None, label: str | None) -> Any:
        return _WordCounter(name, self.max_words, super().learner(name, columns, known, label))

    def encoder(self, of_owner: Encode) -> Encode:
        return lambda text: of_owner(split_words(text, self.max_words))

    def spread(self, cells: Any, encoded: np.ndarray) -> np.ndarray:
        return encoded[cells.codes]

    def request(self, cells: Any) -> np.ndarray:
        return cells.text().to_numpy(zero_copy_only=False)

    def shown(self, cells: Any) -> np.ndarray:
        return self.request(cells)[:, None]

    def examples(self, encoding: Vocabulary) -> list[Any]:
        first, second = (*encoding.values[:2], "a", "b")[:2]
        return [f"{second.title()}, {first}", first, f"unseen {second}", None]

    def describe(self, encoding: Any) -> str:
        return super().describe(encoding).replace("values", "words")


class _WordCounter:
    """Hands a counter of values each row's words, split by the same operations as in an export."""

    def __init__(self, name: str, max_words: int, counter: Any) -> None:
        self._name, self._max_words, self._counter = name, max_words, counter

    def add(self, by_name: Mapping[str, Any], batch: Any) -> None:
        import pyarrow as pa
        import tensorflow as tf

        from keras_ctr.tables.lists import Categories, Windows

        cells = by_name[self._name]
        with tf.device("CPU"):
            matrix = split_words(tf.constant(cells.distinct_bytes(), tf.string), self._max_words).numpy()
        is_word = matrix != b""
        words = pa.array(matrix[is_word], pa.string()).dictionary_encode()
        offsets = np.append(0, np.cumsum(is_word.sum(axis=1)))
        distinct = Windows(Categories(words.dictionary, words.indices.to_numpy()), offsets[:-1], offsets[1:])
        self._counter.add({self._name: distinct.take(cells.codes).lists()}, batch)

    def result(self) -> Vocabulary:
        return self._counter.result()
