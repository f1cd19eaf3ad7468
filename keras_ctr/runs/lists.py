"""How a run recommends, whichever release stored it."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf

from keras_ctr._common.messages import option
from keras_ctr.events.recipe import Recipe
from keras_ctr.features import Schema
from keras_ctr.recommend.catalog import Catalog
from keras_ctr.recommend.lister import Lister, Proposer, goal_of
from keras_ctr.recommend.passed import Passed
from keras_ctr.recommend.ranker import sources_of
from keras_ctr.recommend.shortlist import shortlist_length
from keras_ctr.recommend.sources import SOURCES, Source
from keras_ctr.retrieval.source import TwoTowerSource
from keras_ctr.retrieval.towers import Towers
from keras_ctr.tables import Table

# How a run of format 2 made its shortlist. It must give the lists that it always gave.
_WHOLE_CATALOG, _SEEN_BONUS = 500, 3.0


class RunParts(Protocol):
    """What the other files here read of a `Run`."""

    model: keras.Model
    recommender: keras.Model | None
    recipe: Recipe
    metrics: dict[str, Any]
    tables: dict[str, Any]
    version: int | None

    @property
    def retriever(self) -> keras.Model | None: ...


def item_columns_of(recipe: Recipe, schema: Schema) -> list[str]:
    """The item and its columns, if the model reads the item and something else."""
    columns = [
        name
        for name in dict.fromkeys((recipe.item, *recipe.item_columns, *recipe.list_columns))
        if name and name in schema
    ]
    return columns if 0 < len(columns) < len(schema.raw_columns) else []


def top_k_of(metrics: Mapping[str, Any]) -> int | None:
    return metrics.get("top_k", {}).get(metrics.get("model"), {}).get("k")


def source_types(names: Sequence[str] | None) -> dict[str, type[Source]]:
    known = {**SOURCES, "two_tower": TwoTowerSource}
    if unknown := [name for name in names or () if name not in known]:
        raise ValueError(f"{option('sources')} got {unknown[0]!r}. The sources are {', '.join(known)}.")
    return SOURCES if names is None else {name: known[name] for name in (*names, "popular")}


def lister_of(
    run: RunParts, catalog: Table, passed: Passed | None = None, *, k: int, exclude_seen: bool | None = None
) -> Lister:
    model, recipe = run.recommender or run.model, run.recipe
    columns = item_columns_of(recipe, Schema.from_model(model))
    exclude_seen = not recipe.repeats if exclude_seen is None else exclude_seen
    if sources_of(model):
        return Lister(
            model, catalog, columns, shortlist_length(k), exclude_seen, passed=passed, goal=goal_of(recipe)
        )
    length = shortlist_length(k) if run.retriever else max(_WHOLE_CATALOG, 3 * k)
    proposer = partial(_of_format_2, run.retriever)
    return Lister(model, catalog, columns, length, exclude_seen, proposer, task=recipe.task)


def _of_format_2(retriever: keras.Model | None, catalog: Catalog) -> Proposer:
    """One source: the two towers, if any, with a bonus for each doubling of the user's own count."""
    towers = None if retriever is None else Towers(retriever).proposer(catalog)

    def propose(users: Mapping[str, tf.Tensor], counts: tf.Tensor) -> dict[str, tf.Tensor]:
        bonus = _SEEN_BONUS / np.log(2) * tf.math.log1p(counts)
        return {"two_tower": towers(users, counts)["two_tower"] + bonus} if towers else {"own_items": bonus}

    return propose
