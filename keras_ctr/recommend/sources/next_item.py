"""The source that is trained, and not counted: a model of the next item."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
import tensorflow as tf

from keras_ctr.layers.common import register
from keras_ctr.optimizers import LazyAdam
from keras_ctr.recommend.sources.base import Histories, Interactions, Items, Source, Tensor, read
from keras_ctr.recommend.sources.content import tf_idf

FEWEST_EVENTS = 10_000  # Fewer would make only a handful of steps.
_DIMENSIONS, _LATEST_EVENTS, _SHARPNESS = 64, 12, 10.0
_OWN_SHARE = 0.5  # of an item's own vector, beside its words, whose weights have a length of 1
_BATCH_SIZE, _NEGATIVES, _LEARNING_RATE, _DROPOUT = 2048, 1024, 0.01, 0.3
_FIRST_EPOCHS, _FURTHER_EPOCHS, _MOST_EXAMPLES = 6, 2, 200_000  # The last is for each epoch.
_SCALES = (0.3, 2, 8, 32)


@register
class NextItem(Source):
    """Learns to predict each event from those before it, with a sampled softmax over the catalog.

        v_j = own_j + sum_w tfidf(j, w) word_w
        q = (sum_t softmax_t(a_age(t)) * v_(item_t)) M          each dimension has its own weights by age
        score(j) = exp(10 cos(q, v_j) + b_j)

    Items share their words and categories, so a rare item gets what was learned from others.

    Each later `fit` goes on with the newest events, and forgets none that it has seen. A log with
    repeats is counted at several earlier times, and so does not get this source.

    Args:
        words: For each column of words or categories, the size of its vocabulary.
    """

    signal_count = 2 + len(_SCALES)

    def __init__(self, items: int, words: Sequence[int], **kwargs: Any) -> None:
        super().__init__(items, **kwargs)
        self.words = tuple(words)
        self.directions = self._table("directions", (items, _DIMENSIONS))
        self.lengths = self._table("lengths", (items,))  # 0 until an item has been trained
        self.biases = self._table("biases", (items,))
        self.word_vectors = self._table("word_vectors", (max(sum(words), 1), _DIMENSIONS))
        self.by_age = self._table("by_age", (_LATEST_EVENTS, _DIMENSIONS))
        self.mixing = self._table("mixing", (_DIMENSIONS, _DIMENSIONS), initializer="identity")
        self.by_age.assign(np.tile(np.arange(_LATEST_EVENTS)[:, None] / -4, _DIMENSIONS))

    @classmethod
    def for_items(cls, items: Items, name: str) -> Self | None:
        events = items.schema.encoding(items.column).counts.sum()  # type: ignore[attr-defined]
        if items.repeats or events < FEWEST_EVENTS:
            return None
        return cls(items.size, [items.schema.outline(column).size for column in _described(items)], name=name)

    def take_over(self, earlier: Self, rows: np.ndarray) -> None:
        super().take_over(earlier, rows)
        words, old = np.zeros(self.word_vectors.shape, np.float32), earlier.word_vectors.numpy()
        starts, old_starts = np.cumsum([0, *self.words]), np.cumsum([0, *earlier.words])
        for start, old_start, size in zip(starts, old_starts, earlier.words, strict=False):
            words[start : start + size] = old[old_start : old_start + size]  # A vocabulary grows at its end.
        self.word_vectors.assign(words)
        self.by_age.assign(earlier.by_age)
        self.mixing.assign(earlier.mixing)
        for name in ("directions", "lengths", "biases"):
            table = np.array(getattr(self, name).numpy())
            table[rows[:, 0]] = getattr(earlier, name).numpy()[rows[:, 1]]
            getattr(self, name).assign(table)

    def fit(self, events: Interactions, items: Items) -> None:
        targets = 1 + np.flatnonzero(np.diff(events.users) == 0)
        if not len(targets):
            return
        random, is_first = np.random.default_rng(0), not np.any(self.lengths)
        if (words := tf_idf(_described(items), items.schema)) is None:
            words = scipy.sparse.csr_array((self.items, self.word_vectors.shape[0]))
        parts = scipy.sparse.hstack([_OWN_SHARE * scipy.sparse.eye(self.items), words], "csr", np.float32)
        start = random.normal(0, 0.1, (parts.shape[1], _DIMENSIONS)) if is_first else self._table_of(words)
        table, biases, by_age, mixing = variables = [
            tf.Variable(np.asarray(each, np.float32))
            for each in (start, self.biases, self.by_age, self.mixing)
        ]
        chances = np.sqrt(1.0 + np.bincount(events.items, minlength=self.items))
        chances /= chances.sum()
        step = _training_step(variables, np.log(chances, dtype=np.float32))
        epochs, targets = (
            (_FIRST_EPOCHS, targets) if is_first else (_FURTHER_EPOCHS, _newest(events, targets))
        )
        for histories, taken in _batches(events, targets, epochs, random):
            negatives = random.choice(self.items, _NEGATIVES, p=chances)
            used, places = np.unique(
                np.concatenate([histories.ravel(), taken, negatives]), return_inverse=True
            )
            cells = parts[used].tocoo()
            rows, columns = np.unique(cells.col, return_inverse=True)
            kept = (random.random((len(taken), _DIMENSIONS)) >= _DROPOUT).astype(np.float32)
            step(used, places, rows, np.stack([cells.row, columns], axis=1), cells.data, kept)
        vectors = parts @ table.numpy()
        self.lengths.assign(lengths := np.linalg.norm(vectors, axis=1))
        self.directions.assign(vectors / lengths.clip(1e-6)[:, None])
        self.word_vectors.assign(table[self.items :])
        for own, learned in ((self.biases, biases), (self.by_age, by_age), (self.mixing, mixing)):
            own.assign(learned)

    def _table_of(self, words: Any) -> np.ndarray:
        """The items' own vectors and then the words'. A new item starts from its words alone."""
        lengths, word_vectors = self.lengths.numpy()[:, None], self.word_vectors.numpy()
        own = (self.directions.numpy() * lengths - words @ word_vectors) * (lengths > 0) / _OWN_SHARE
        return np.concatenate([own, word_vectors])

    def scores(self, history: Tensor) -> Tensor:
        queries = self._queries(history)
        logits = tf.matmul(queries, self.directions.value, transpose_b=True) + self.biases.value
        return tf.exp(logits) * tf.sign(tf.reduce_max(tf.abs(queries), axis=1, keepdims=True))

    def signals(self, history: Tensor, candidates: Tensor) -> Tensor:
        events, directions = Histories.of(history), read(self.directions)
        means = events.means(tf.gather(directions, events.items), _SCALES)
        cosines = tf.matmul(
            tf.gather(directions, candidates), tf.concat([self._queries(history)[..., None], means], axis=2)
        )
        return tf.concat([tf.gather(read(self.biases), candidates)[..., None], cosines], axis=2)

    def _queries(self, history: Tensor) -> Tensor:
        events = Histories.of(history, _LATEST_EVENTS)
        vectors = tf.gather(read(self.directions), events.items)
        vectors *= tf.gather(read(self.lengths), events.items)[:, None]
        weights = tf.exp(tf.gather(read(self.by_age), tf.cast(events.ages, tf.int32)))
        sums = (
            tf.math.unsorted_segment_sum(x, events.owners, events.users) for x in (weights * vectors, weights)
        )
        return _query(tf.math.divide_no_nan(*sums), self.mixing.value)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "words": list(self.words)}


def _query(pooled: Tensor, mixing: Tensor) -> Tensor:
    return _SHARPNESS * tf.math.l2_normalize(tf.matmul(pooled, mixing), axis=1)


def _described(items: Items) -> dict[str, np.ndarray]:
    return {
        name: cells
        for name, cells in items.encoded.items()
        if name != items.column and items.schema[name].kind in ("text", "categorical", "multi_valued")
    }


def _newest(events: Interactions, targets: np.ndarray) -> np.ndarray:
    """Each user's last target, and the latest tenth of all. What a fit has not seen yet is among those."""
    is_last, times = np.diff(events.users[targets], append=-1) != 0, events.times[targets]
    return targets[is_last | (times >= np.quantile(times, 0.9, method="higher"))]


def _batches(
    events: Interactions, targets: np.ndarray, epochs: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The items before each target, the latest first and with 0 as padding, and the targets' own."""
    for _ in range(epochs):
        chosen = random.permutation(targets)[:_MOST_EXAMPLES]
        for rows in np.array_split(chosen, -(-len(chosen) // _BATCH_SIZE)):
            before = rows[:, None] - 1 - np.arange(_LATEST_EVENTS)
            is_own = (before >= 0) & (events.users[before.clip(0)] == events.users[rows, None])
            yield events.items[before.clip(0)] * is_own, events.items[rows]


def _training_step(variables: list[tf.Variable], log_chances: np.ndarray) -> Any:
    """A step reads and updates only the rows of its own items and words."""
    table, biases, by_age, mixing = variables
    optimizer = LazyAdam(_LEARNING_RATE)
    optimizer.build(variables)

    def step(used: Tensor, places: Tensor, rows: Tensor, cells: Tensor, shares: Tensor, kept: Tensor) -> None:
        size = tf.shape(kept)[0]
        histories, taken, negatives = tf.split(places, [size * _LATEST_EVENTS, size, _NEGATIVES])
        histories = tf.reshape(histories, [size, _LATEST_EVENTS])
        parts = tf.SparseTensor(cells, shares, [tf.size(used, tf.int64), tf.size(rows, tf.int64)])
        with tf.GradientTape() as tape:
            vectors = tf.sparse.sparse_dense_matmul(parts, tf.gather(table, rows))
            directions = tf.math.l2_normalize(vectors, axis=1)
            offsets = tf.gather(biases, used) - tf.gather(log_chances, used)
            is_event, weights = tf.cast(tf.gather(used, histories) > 0, tf.float32), tf.exp(by_age)
            sums = tf.reduce_sum(tf.gather(vectors, histories) * is_event[..., None] * weights, axis=1)
            queries = _query(sums / tf.matmul(is_event, weights) * kept, mixing)
            others = tf.matmul(queries, tf.gather(directions, negatives), transpose_b=True)
            own = tf.reduce_sum(queries * tf.gather(directions, taken), axis=1) + tf.gather(offsets, taken)
            # A cosine is bounded, so its exponential needs no shift.
            rest = tf.linalg.matvec(tf.exp(others), tf.exp(tf.gather(offsets, negatives)))
            loss = tf.reduce_mean(tf.math.softplus(tf.math.log(rest) - own))
        optimizer.apply(tape.gradient(loss, variables), variables)

    indices = [tf.TensorSpec([None], tf.int64)] * 3
    specs = [
        *indices,
        tf.TensorSpec([None, 2], tf.int64),
        tf.TensorSpec([None]),
        tf.TensorSpec([None, _DIMENSIONS]),
    ]
    traced = tf.function(step, autograph=False).get_concrete_function(*specs)
    return lambda *arrays: traced(
        *(tf.constant(each, spec.dtype) for each, spec in zip(arrays, specs, strict=True))
    )
