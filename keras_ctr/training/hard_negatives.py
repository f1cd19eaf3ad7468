"""Negatives that the ranker will really meet: from the retriever's best, and from the user's own items."""

import numpy as np
import tensorflow as tf

from keras_ctr.data.encoder import batch_encoder
from keras_ctr.data.event_log import MISSING_CODE
from keras_ctr.data.event_rows import Draws, owners
from keras_ctr.data.timeline import Stretch, Timeline
from keras_ctr.data.tracing import traced
from keras_ctr.recommending.catalog import Catalog
from keras_ctr.recommending.towers import Towers
from keras_ctr.tables.scratch import Scratch

_UNIFORM, _OWN = 0.5, 0.3  # shares of the draws. The rest are the retriever's.
_SOFTENING = 0.7  # The retriever is too sure of the rows that it was trained on.
_ROWS_AT_ONCE = 1024
_POOL, _POOLED_SCORES = (128, 2048), 300_000_000


class HardNegatives:
    """Draws from a mixture `q`, and gives each row the offset `-log(draws * q(item) / uniform draws)`.

    This is noise-contrastive estimation (Gutmann and Hyvarinen, 2010): with the offset, the model learns the
    odds that it would learn from uniform negatives, but from the examples that decide a top ten.
    """

    def __init__(self, timeline: Timeline, towers: Towers, draws: int, on_offer: np.ndarray) -> None:
        self._recipe, self._towers, self._draws = timeline.recipe, towers, draws
        self._offered, self._items = np.flatnonzero(on_offer), len(on_offer)
        catalog = Catalog(timeline.catalog, towers.schema, towers.item_columns)
        self._vectors = _SOFTENING * towers.item_vectors(catalog).numpy()
        self.columns = tuple(name for name in towers.schema if name not in towers.item_columns)
        specs = {name: towers.schema.input_spec(name) for name in self.columns}
        names = list(map(towers.schema.input_name, self.columns))
        self._user_vectors = traced(
            lambda *inputs: towers.vectors("user", dict(zip(names, inputs, strict=True))),
            *(tf.TensorSpec((None, *shape), dtype) for shape, dtype in specs.values()),
        )
        self._pool = min(len(self._offered), int(np.clip(_POOLED_SCORES // timeline.rows, *_POOL)))
        self._scratch = Scratch()

    def __call__(self, stretch: Stretch, rows: np.ndarray) -> Draws:
        if not (path := self._scratch.folder / f"{stretch.first}.npz").exists():
            random = np.random.default_rng([self._recipe.seed, stretch.first])
            blocks = [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]
            drawn = zip(*(self._draw(stretch, block, random) for block in blocks), strict=True)
            items, offsets = map(np.concatenate, drawn)
            keys = owners(stretch).astype(np.int64) * (self._items + 1)
            items[:, 1:][np.isin(keys[rows, None] + items[:, 1:], keys + stretch.items)] = MISSING_CODE
            np.savez(path, items.astype(np.int32), offsets.astype(np.float32))
        with np.load(path) as stored:
            return Draws(*stored.values())

    def _draw(self, stretch: Stretch, rows: np.ndarray, random: np.random.Generator) -> Draws:
        encoded = batch_encoder(self._towers.schema, self.columns)(stretch.batch(rows, self.columns))
        users = self._user_vectors(*encoded.values()).numpy()
        # A random pool stands for the catalog, both to draw from and in the softmax's denominator.
        pool = random.choice(self._offered, self._pool, replace=False)
        scores = users @ self._vectors[pool].T
        highest = scores.max(axis=1, keepdims=True)
        masses = np.cumsum(np.exp(scores - highest), axis=1)
        points = random.random((3, len(rows), self._draws))
        picks = tf.searchsorted(masses, (points[1] * masses[:, -1:]).astype(np.float32)).numpy()
        starts, stops = stretch.window(rows, self._recipe.max_history)
        lengths = (stops - starts)[:, None] * self._recipe.repeats
        own_share = np.where(lengths > 0, _OWN, 0)
        history = np.append(stretch.counted_items, MISSING_CODE)
        negatives = np.select(
            [points[0] < _UNIFORM, points[0] < _UNIFORM + own_share],
            [
                random.choice(self._offered, picks.shape),
                history[starts[:, None] + (points[2] * lengths).astype(int)],
            ],
            pool[picks.clip(max=self._pool - 1)],
        )
        items = np.column_stack([stretch.items[rows], negatives])

        # Each density is relative to the uniform one.
        own_scores = np.einsum("rd,rnd->rn", users, self._vectors[items]).astype(np.float64)
        retrieved = (np.exp(own_scores - highest) * self._pool / masses[:, -1:]).clip(max=len(self._offered))
        density = _UNIFORM + (1 - _UNIFORM - own_share) * retrieved
        if lengths.any():
            places = starts[:, None] + np.arange(lengths.max())
            events = history[np.where(places < stops[:, None], places, -1)]
            counts = np.sum(events[:, None] == items[:, :, None], axis=2) * (items != MISSING_CODE)
            density += own_share * counts * len(self._offered) / np.maximum(lengths, 1)
        return Draws(items, -np.log(density * self._draws / self._recipe.negatives))
