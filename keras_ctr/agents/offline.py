"""The offline start: a logged table as requests, and training on them until it stops helping."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_ctr.agents.layout import Layout
from keras_ctr.agents.learner import TARGET_EVERY, Learner
from keras_ctr.agents.logs import rows_by_request, users_of
from keras_ctr.agents.memory import Memory, Request, Transition
from keras_ctr.features.encoder import stack
from keras_ctr.features.reading import rows_per_batch
from keras_ctr.tables import Table, open_table
from keras_ctr.training.callbacks import KeepBest

MAX_LOG_ROWS = 20_000_000
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 2_000
# A round is a pass over the log, within these numbers of gradient steps.
SHORTEST_ROUND, LONGEST_ROUND = TARGET_EVERY, 500
MOST_ROUNDS, PATIENCE = 200, 4
# A smaller fall in the error is no improvement.
LEAST_GAIN = 1e-3


def read_log(log: Table, layout: Layout, user: str, time: str, label: str) -> Memory:
    """Every request of the log, each joined to its user's next. A user's last one leads nowhere."""
    if label in layout.schema:
        raise ValueError(f"The label {label!r} is also an input of the network. Leave it out of the schema.")
    parts, rows = [], 0
    for batch in open_table(log).batches(
        [user, time, label, *layout.schema.raw_columns], rows_per_batch(layout.schema)
    ):
        if (rows := rows + len(batch)) > MAX_LOG_ROWS:
            raise ValueError(
                f"fit holds its log in memory, up to {MAX_LOG_ROWS:,} rows. Pass the latest ones."
            )
        facts = users_of(batch, user), batch.times(time), batch.labels(label).astype(np.int8)
        parts.append((*facts, *layout.pack(batch, batch)))
    columns = list(zip(*parts, strict=True))
    users, times, clicks = map(np.concatenate, columns[:3])
    states, candidates = map(stack, columns[3:])

    memory = Memory(size=rows, max_users=rows)
    for request in rows_by_request(users, times):
        first, state, shown = request[0], states[request[:1]], candidates[request]
        memory.add(
            Request(users[first], int(times[first]) / 1e9, state, shown, state, shown, clicks[request])
        )
    for last in memory.latest.values():
        last.returned = False
    return memory


def train(
    learner: Learner, log: Sequence[Transition], epochs: int | None, batch_size: int, rng: np.random.Generator
) -> dict[str, list[float]]:
    if epochs is None:
        return _train_until_stale(learner, log, batch_size, rng)
    losses = [[learner.train(batch) for batch in _epoch(log, batch_size, rng)] for _ in range(epochs)]
    return {"loss": np.mean(losses, axis=1).tolist()}


class _Check(NamedTuple):
    """What one round's weights make of the held-out requests."""

    predictions: np.ndarray
    targets: np.ndarray

    def error(self, targets: np.ndarray) -> float:
        return float(np.mean((self.predictions - targets) ** 2))

    def beats(self, other: "_Check") -> bool:
        # Targets move with the weights, and each round's own flatter it. So both face their mean.
        common = (self.targets + other.targets) / 2
        return self.error(common) < (1 - LEAST_GAIN) * other.error(common)


def _train_until_stale(
    learner: Learner, log: Sequence[Transition], batch_size: int, rng: np.random.Generator
) -> dict[str, list[float]]:
    """Train in rounds, and keep the weights that best predict held-out requests."""
    shuffled = [log[row] for row in rng.permutation(len(log))]
    held = min(int(HELD_OUT_SHARE * len(log)), MOST_HELD_OUT)
    rest, valid = shuffled[held:], shuffled[:held] or shuffled
    checks = [valid[start : start + 256] for start in range(0, len(valid), 256)]
    batches = itertools.chain.from_iterable(_epoch(rest, batch_size, rng) for _ in itertools.count())
    steps = min(max(len(rest) // batch_size, SHORTEST_ROUND), LONGEST_ROUND)

    history: dict[str, list[float]] = {"loss": [], "val_loss": []}
    keeper, best = KeepBest(PATIENCE), None
    keeper.set_model(learner.online.network)
    while keeper.stale_epochs < PATIENCE and len(history["loss"]) < MOST_ROUNDS:
        history["loss"].append(float(np.mean([learner.train(next(batches)) for _ in range(steps)])))
        check = _Check(
            np.concatenate([learner.predictions(batch) for batch in checks]),
            np.concatenate([learner.targets(batch) for batch in checks]),
        )
        history["val_loss"].append(check.error(check.targets))
        best = check if best is None or check.beats(best) else best
        keeper.record(len(history["loss"]) - 1, is_best=best is check, gained=best is check)
    keeper.on_train_end()
    learner.sync()
    return history


def _epoch(
    log: Sequence[Transition], batch_size: int, rng: np.random.Generator
) -> Iterator[list[Transition]]:
    for rows in np.array_split(rng.permutation(len(log)), -(-len(log) // batch_size)):
        yield [log[row] for row in rows]
