"""What a run on an event log adds: a retriever, harder negatives, and the measure of its top ten."""

from functools import partial
from typing import Any

import keras
import numpy as np
from scipy.special import logit

from keras_ctr._common import messages
from keras_ctr._common.messages import say
from keras_ctr.data.event_rows import EventRows, uniform_negatives
from keras_ctr.data.holding_out import PARTS, EventSplit
from keras_ctr.data.recipe import Recipe
from keras_ctr.features import Schema, Trend
from keras_ctr.features.fitting import fit_encodings
from keras_ctr.models.regrowing import regrown
from keras_ctr.models.two_tower import TwoTower
from keras_ctr.recommending.catalog import MAX_CATALOG_ITEMS
from keras_ctr.recommending.measuring import NextBaskets, summarized
from keras_ctr.recommending.shortlists import SEEN_BONUS, Shortlister, Shortlists
from keras_ctr.recommending.towers import Towers
from keras_ctr.tables import Table
from keras_ctr.training.blending import blend, set_member
from keras_ctr.training.callbacks import KeepBest, ShowProgress
from keras_ctr.training.defaults import RETRIEVER, default_batch_size, default_draws
from keras_ctr.training.hard_negatives import HardNegatives
from keras_ctr.training.retrieving import fit_towers, softmax_task

SHORTLIST, SMALL_CATALOG = 100, 500
_TEST_PAIRS, _VALIDATION_PAIRS = 2_500_000, 500_000
_RETRIEVER_SHARES = np.linspace(0, 0.9, 10)
_RATE, _LATER_RATE = 0.01, 0.003


def item_columns_of(recipe: Recipe, schema: Schema) -> list[str]:
    """The item and its columns, if the model reads the item and something else."""
    columns = [name for name in (recipe.item, *recipe.item_columns) if name and name in schema]
    return columns if 0 < len(columns) < len(schema.raw_columns) else []


def can_recommend(recipe: Recipe, schema: Schema, items: int) -> bool:
    by_id = recipe.item in item_columns_of(recipe, schema) and schema[recipe.item or ""].is_id
    return by_id and not recipe.other_labels and 0 < items <= MAX_CATALOG_ITEMS


def needs_retriever(events: EventSplit | None) -> bool:
    return events is not None and len(events.timeline.catalog) > SMALL_CATALOG


def shortlister(
    model: keras.Model,
    retriever: keras.Model | None,
    recipe: Recipe,
    catalog: Table,
    k: int,
    exclude_seen: bool | None = None,
) -> Shortlister:
    exclude_seen = not recipe.repeats if exclude_seen is None else exclude_seen
    length = max(SMALL_CATALOG if retriever is None else SHORTLIST, 3 * k)
    columns = item_columns_of(recipe, Schema.from_model(model))
    return Shortlister(retriever, model, catalog, columns, length, exclude_seen, SEEN_BONUS, recipe.task)


class Ranking:
    """A small catalog is ranked whole. A larger one gets a retriever, which also supplies negatives."""

    def __init__(self, events: EventSplit, k: int) -> None:
        self._events, self._timeline, self._recipe, self._k = (
            events,
            events.timeline,
            events.timeline.recipe,
            k,
        )
        self.retriever: keras.Model | None = None
        self._mixtures: dict[str, tuple[Shortlister, float]] = {}

    def fit_retriever(self, schema: Schema, epochs: int, start: keras.Model | None = None) -> None:
        if not needs_retriever(self._events) and start is None:
            return
        keras.utils.set_random_seed(self._recipe.seed)
        # Given a user's id, a tower learns that user's items by heart and makes less of the history.
        skipped = self._recipe.user if schema.sequences else None
        plain = schema.only(name for name in schema.raw_columns if name != skipped)
        columns = item_columns_of(self._recipe, schema)
        self.retriever = start or TwoTower(plain, candidate_columns=columns, **RETRIEVER)
        counts = np.concatenate([stretch.counts for stretch in self._timeline.stretches()])
        train, valid = (self._events.part(name) & counts for name in PARTS[:2])
        self._batch_size = min(2 * default_batch_size(int(train.sum())), 1024)
        fit_towers(
            self.retriever,
            softmax_task,
            EventRows(self._timeline, train),
            EventRows(self._timeline, valid),
            self._batch_size,
            _RATE,
            self._recipe.seed,
            epochs=epochs,
            callbacks=[KeepBest(), *[ShowProgress()] * messages.verbose.get()],
            verbose=0,
        )

    def training_rows(self, draws: int | None) -> EventRows | None:
        """The training events with hard negatives, if the log needs negatives and has a retriever."""
        if self.retriever is None or not self._recipe.negatives:
            return None
        train = self._events.part("train")
        draws = draws or default_draws(int(train.sum()))
        say(f"Each training event gets {draws} negative(s), drawn from all items and from the likely ones.")
        sampler = HardNegatives(self._timeline, Towers(self.retriever), draws, self._events.on_offer("train"))
        return EventRows(self._timeline, train, sampler, sampler.columns)

    def judge(self, ranker: keras.Model) -> keras.callbacks.Callback:
        """With repeats, AUC against uniform negatives still rises when the top of the list is falling."""
        lister, baskets = self._on_validation(ranker)

        def on_epoch_end(epoch: int, logs: dict[str, float]) -> None:
            for figures in baskets.of_models(lister, {"": partial(_mixed, 0)}, 2 * self._k).values():
                logs["val_merit"] = float(figures[:, -1].mean())

        callback = keras.callbacks.LambdaCallback(on_epoch_end=on_epoch_end)
        callback.judges = True
        return callback

    def _on_validation(self, ranker: keras.Model) -> tuple[Shortlister, NextBaskets]:
        lister = shortlister(ranker, self.retriever, self._recipe, self._timeline.catalog, self._k)
        return lister, NextBaskets(
            self._timeline, self._events.part("valid"), _VALIDATION_PAIRS / lister.length
        )

    def with_retriever(self, name: str, ranker: keras.Model) -> keras.Model:
        """Adds the retriever's logit to a ranker of sampled rows, in the share that validates best."""
        if self.retriever is None or not self._recipe.negatives or ranker.layers[-1].name != "probability":
            return ranker
        lister, baskets = self._on_validation(ranker)
        # A deeper list than the one that is reported has more hits to choose by.
        tried = baskets.of_models(
            lister, {str(s): partial(_mixed, s) for s in _RETRIEVER_SHARES}, 2 * self._k
        )
        share = float(max(tried, key=lambda share: tried[share][:, -1].mean(), default=0))
        self._mixtures[name] = lister, share
        if not share:
            return ranker
        member = keras.Model(self.retriever.input, keras.layers.Activation("sigmoid")(self.retriever.output))
        weights = {"retriever": share, ranker.name: 1 - share}
        say(f"The score is {' + '.join(f'{weight:.1f} {name}' for name, weight in weights.items())}.")
        return blend({"retriever": member, ranker.name: ranker}, weights, ranker.name, ranker.name)

    def measure(self, name: str, model: keras.Model) -> dict[str, dict[str, float]]:
        # The ranker's shortlists hold both scores, which spares tracing the mixed model.
        lister, share = self._mixtures.get(name) or (
            shortlister(model, self.retriever, self._recipe, self._timeline.catalog, self._k),
            0,
        )
        baskets = NextBaskets(self._timeline, self._events.part("test"), _TEST_PAIRS / lister.length)
        return measure_top(name, lister, baskets, self._events.part("train"), self._k, share)

    def refreshed(self, model: keras.Model) -> keras.Model:
        """Teaches the held-out events to the retriever, to its copy in a measured model, and to any trend.

        The ranker's own weights stay: one more epoch of it takes three times as long, and ranks no better.
        """
        assert self.retriever is not None
        events, seed = EventRows(self._timeline), self._recipe.seed
        fit_towers(self.retriever, softmax_task, events, None, self._batch_size, _LATER_RATE, seed, verbose=0)
        set_member(model, "retriever", self.retriever)
        schema = Schema.from_model(model)
        trends = [column for column in schema if isinstance(schema[column], Trend)]
        if not trends or not isinstance(model, keras.Function):
            return model
        rows = EventRows(self._timeline, sampler=uniform_negatives)
        encodings = {column: schema.encoding(column) for column in schema.fields}
        encodings |= fit_encodings(schema, rows, dict.fromkeys(trends), self._recipe.label)
        return regrown(model, Schema.from_encodings(schema, encodings))


def measure_top(
    name: str, lister: Shortlister, baskets: NextBaskets, known: np.ndarray, k: int, share: float = 0
) -> dict[str, dict[str, float]]:
    scorings: dict[str, Any] = {name: partial(_mixed, share)}
    if lister.retrieves:
        scorings["retriever alone"] = lambda lists: lists.retrieved
    return summarized(
        baskets.of_models(lister, scorings, k) | baskets.of_baselines(known, k, lister.exclude_seen), k
    )


def _mixed(share: float, lists: Shortlists) -> np.ndarray:
    if not share:
        return lists.ranked
    return share * lists.retrieved + (1 - share) * logit(
        lists.ranked.astype(np.float64).clip(1e-12, 1 - 1e-12)
    )
