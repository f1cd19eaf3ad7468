"""Lets validation decide which sources and which ranker a log gets."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_ctr._common.messages import say
from keras_ctr._cpu.switch import without_kernels
from keras_ctr.options import Fitting
from keras_ctr.recommend.fitting import fit_ranker
from keras_ctr.recommend.ranker import Candidate, ranker_schema
from keras_ctr.recommend.sources import Popular, Source
from keras_ctr.recommend.sources.base import Items
from keras_ctr.recommend.training_lists import TrainingLists

_OVER_CHANCE = 2.0


class Chosen(NamedTuple):
    """The best ranker, and a record for `metrics.json` of each one that was trained."""

    ranker: keras.Model
    records: dict[str, dict[str, Any]]


def better_than_chance(sources: list[Source], lists: TrainingLists) -> list[Source]:
    """Drops a source whose own shortlists find little more than random ones would."""
    least = _OVER_CHANCE * lists.chance
    useless = [s for s in sources if lists.hit_rates[s.name] < least < 0.5 and not isinstance(s, Popular)]
    if useless:
        names = ", ".join(source.name for source in useless)
        say(f"Leaving out the sources {names}, which do little better than chance.")
    return [source for source in sources if source not in useless]


def best_ranker(
    candidates: Mapping[str, Candidate],
    lists: TrainingLists,
    sources: list[Source],
    items: Items,
    fitting: Fitting,
    seed: int,
    tensorboard: Path | None,
    given_callbacks: Sequence[keras.callbacks.Callback],
) -> Chosen:
    """Trains each candidate, and keeps the one with the least validation loss."""
    say(f"Training a ranker on {len(lists):,} shortlists that hold the user's next item.")
    rankers, records = {}, dict[str, dict[str, Any]]()
    for name, (build, columns) in candidates.items():
        started, schema = time.monotonic(), ranker_schema(items.schema, columns, sources)
        keras.utils.set_random_seed(seed)
        if not isinstance(ranker := build(schema), keras.Model):
            raise TypeError(f"The function {name} must return a keras.Model, but returned {ranker!r}.")
        ranker.name, rankers[name], callbacks = name, ranker, list(given_callbacks)
        if tensorboard:
            callbacks.append(keras.callbacks.TensorBoard(str(tensorboard / name), write_graph=False))
        with contextlib.nullcontext() if schema.sequences else without_kernels():
            epochs = fit_ranker(ranker, lists, sources, items, fitting, seed, callbacks)
        losses = [epoch["val_loss"] for epoch in epochs]
        records[name] = {
            "valid": {"loss": float(np.nanmin(losses))},
            "parameters": ranker.count_params(),
            "seconds": time.monotonic() - started,
            "best_epoch": int(np.nanargmin(losses)) + 1,
            "epochs": epochs,
        }
    return Chosen(rankers[min(records, key=lambda name: records[name]["valid"]["loss"])], records)
