"""The shortlists that a ranker learns from: those that the sources give for baskets they have not seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from keras_ctr.events.timeline import Timeline, UserBlock
from keras_ctr.features.base import FIRST_VALUE_INDEX
from keras_ctr.features.encoder import batch_encoder, stack
from keras_ctr.features.tracing import traced
from keras_ctr.recommend.holding_out import Choices, Round
from keras_ctr.recommend.ranker import history_of
from keras_ctr.recommend.shortlist import LENGTH, NO_ITEM, shortlist, votes_for
from keras_ctr.recommend.sources.base import Items, Source

_CELLS_AT_ONCE, _MOST_AT_ONCE = 4_000_000, 256  # users times items, and users
_BASKETS_FOR_VOTES = 1_000
_ONE_IN = 5  # users, whose lists validate the ranker


@dataclass(frozen=True)
class TrainingLists:
    """The shortlists that hold an item of the user's next basket. Each array has a row for each.

    Attributes:
        users: The encoded columns of the user and the history, by name.
        candidates: `(lists, length)` indices in the item's vocabulary, with 0 as filling.
        signals: For each source, `(lists, length, its signals)`.
        taken: Which candidates are in the basket.
        validates: Which lists are kept out of the ranker's training. A user's lists are all or none.
        hit_rates: For each source, the share of all baskets that its own shortlist touches.
        chance: The same for a random shortlist, about.
    """

    users: dict[str, np.ndarray]
    candidates: np.ndarray
    signals: dict[str, np.ndarray]
    taken: np.ndarray
    validates: np.ndarray
    hit_rates: dict[str, float]
    chance: float

    def __len__(self) -> int:
        return len(self.candidates)


def training_lists(
    timeline: Timeline,
    choices: Choices,
    rounds: Sequence[Round],
    sources: Sequence[Source],
    items: Items,
) -> TrainingLists | None:
    """Fits the sources anew for each round. It returns None if no shortlist holds its target.

    A sample of the first baskets first settles each source's weight in a shortlist.
    """
    schema, length = items.schema, min(LENGTH, items.size - FIRST_VALUE_INDEX)
    history = history_of(schema, items.column)
    columns = tuple(name for name in schema if name not in items.encoded)
    histories = tf.TensorSpec([None, None], tf.int32)
    votes = [source.vote.value for source in sources]
    actions = history_of(schema, items.action) if items.action else history
    propose = traced(
        lambda *tensors: shortlist(
            [s.scores(s.history(*tensors[:2])) for s in sources], votes, tensors[2], length
        ),
        histories,
        histories,
        tf.TensorSpec([None, items.size], tf.bool),
    )
    describe = traced(
        lambda *tensors: [s.signals(s.history(*tensors[:2]), tensors[2]) for s in sources], *[histories] * 3
    )
    at_once = int(np.clip(_CELLS_AT_ONCE // items.size, 1, _MOST_AT_ONCE))
    parts: list[list[np.ndarray]] = []
    hits: list[np.ndarray] = []
    sizes = []

    def blocks() -> Iterator[tuple[UserBlock, np.ndarray]]:
        for hidden, targets in rounds:
            for source in sources:
                source.fit(choices.without(hidden), items)
            yield from ((block, block.of(targets)) for block in timeline.blocks(columns))

    for block, is_target in blocks():
        if not len(rows := np.unique(block.basket_start[is_target])):
            continue
        inputs = batch_encoder(schema, columns)(block.batch(rows, columns))
        events = np.stack([inputs[schema.input_name(name)] for name in (history, actions)])
        if not hits:
            found, sample = (
                np.zeros(len(sources)),
                np.arange(len(rows))[:: 1 + len(rows) // _BASKETS_FOR_VOTES],
            )
            for some in np.array_split(sample, 1 + (len(sample) - 1) // at_once):
                blocked, baskets = _had_and_taken(block, rows[some], is_target, items)
                by_source = np.asarray(propose(*events[:, some], blocked)[1])
                found += _among(baskets, by_source).sum(axis=2).T @ (1 / baskets.sum(axis=1))
            for source, vote in zip(sources, votes_for(found), strict=True):
                source.vote.assign(vote)
        for start in range(0, len(rows), at_once):
            part = slice(start, start + at_once)
            encoded = events[:, part]
            blocked, baskets = _had_and_taken(block, rows[part], is_target, items)
            candidates, by_source = (np.asarray(each) for each in propose(*encoded, blocked))
            taken = _among(baskets, candidates)
            hits.append(np.asarray(_among(baskets, by_source).any(axis=2)))
            sizes.append(baskets.sum(axis=1))
            if (kept := taken.any(axis=1)).any():
                candidates, users = candidates[kept].clip(0), block.first + block.user_start[rows[part]]
                signals = (np.asarray(each, np.float16) for each in describe(*encoded[:, kept], candidates))
                of_users = (each[part][kept] for each in inputs.values())
                parts.append([users[kept], candidates, taken[kept], *signals, *of_users])
    if not parts:
        return None
    users, candidates, taken, *others = map(stack, zip(*parts, strict=True))
    names = [source.name for source in sources]
    return TrainingLists(
        users=dict(zip(columns, others[len(sources) :], strict=True)),
        candidates=candidates,
        signals=dict(zip(names, others[: len(sources)], strict=True)),
        taken=taken,
        validates=np.unique(users, return_inverse=True)[1] % _ONE_IN == 0,
        hit_rates=dict(zip(names, np.concatenate(hits).mean(axis=0).tolist(), strict=True)),
        chance=float(np.mean(1 - (1 - length / items.size) ** np.concatenate(sizes))),
    )


def standardise(sources: Sequence[Source], signals: Mapping[str, np.ndarray]) -> None:
    for source in sources:
        rows = signals[source.name].reshape(-1, source.signal_count)
        source.center.assign(rows.mean(axis=0, dtype=np.float64))
        source.spread.assign(rows.std(axis=0, dtype=np.float64).clip(0.05))


def _had_and_taken(
    block: UserBlock, rows: np.ndarray, is_target: np.ndarray, items: Items
) -> tuple[np.ndarray, np.ndarray]:
    """Two masks over the vocabulary for each basket: what may not be recommended, and what it holds."""
    blocked, baskets = np.zeros((2, len(rows), items.size), bool)
    blocked[:, :FIRST_VALUE_INDEX] = True
    indices, ends = (
        block.items + FIRST_VALUE_INDEX,
        np.searchsorted(block.basket_start, rows, side="right"),
    )
    had = block.had
    for number, (start, stop) in enumerate(zip(rows, ends, strict=True)):
        baskets[number, indices[start:stop][is_target[start:stop]]] = True
        if not items.repeats:
            earlier = slice(block.user_start[start], start)
            blocked[number, indices[earlier][had[earlier]]] = True
    return blocked, baskets


def _among(masks: np.ndarray, indices: np.ndarray) -> np.ndarray:
    found = np.take_along_axis(masks, indices.reshape(len(masks), -1), axis=1)
    return found.reshape(indices.shape) & (indices != NO_ITEM)
