"""DRN's online loop (Zheng et al., WWW 2018): recommend, observe, replay."""

import hashlib
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import keras
import numpy as np

from keras_ctr.agents import checkpoint, inputs, offline
from keras_ctr.agents.exploration import epsilon_greedy, explorer_lead, interleave, ranking, slot_chances
from keras_ctr.agents.layout import Layout
from keras_ctr.agents.learner import Duels, Learner
from keras_ctr.agents.memory import Memory, Request, Transition
from keras_ctr.agents.optimism import Optimism
from keras_ctr.agents.retention import Retention
from keras_ctr.agents.settings import Schedule, Settings, checked_count
from keras_ctr.agents.slate import Slate
from keras_ctr.features import Schema
from keras_ctr.tables import Table

# How many of a request's candidates, the best at the time, are kept for the maximum in the target.
SHORTLIST = 32


class DRNAgent:
    """Recommends with a Q-network, and keeps training it on the feedback.

    Time is passed in and never read from a clock. Bad input leaves the agent as it was. Threads may share an
    agent: its calls take turns.

    Args:
        network: From `models.DRN`, or any model on a schema with one output. It is trained in place. One
            that ends in a sigmoid learns clicks by cross-entropy, with `discount` and `activeness_weight` 0.
        candidate_columns: Needed only for a network that `models.DRN` did not build.
        discount: The weight of the user's next request against this one.
        activeness_weight: Beta in the reward, `click + beta * activeness`.
        retention_weight: How much of an item's measured effect on its user's return joins the reward. At 1 a
            return counts for all the clicks that follow it. It is not used with `discount=0`.
        exploration: `"dueling_bandit"`, `"epsilon_greedy"` or `None`.
        optimism: The weight of a bonus for items that are often offered and seldom shown. It is not used
            with `exploration=None`.
        epsilon: For epsilon-greedy, the chance that a slot gets a random candidate.
        perturbation: Alpha in the explorer, `W~ = W + alpha * U(-1, 1) * W`.
        step_size: Eta in the step toward an explorer that won.
        step_rule: `"toward"` is `W + eta * (W~ - W)`. `"printed"` is the paper's `W + eta * W~`, which
            multiplies the weights by about `1 + eta` at each win.
        minor_every: When `observe` judges the explorers: after this many answered slates, after a
            `timedelta`, or never (`None`).
        major_every: Likewise, when `observe` calls `replay`.
        major_steps: The gradient steps of a replay.
        batch_size: Requests in a gradient step.
        learning_rate: Of `LazyAdam`.
        memory_size: How many requests are kept for replay, and how many slates wait for feedback.
        max_users: How many users are followed to their next request. The longest absent is forgotten first,
            and counts neither as back nor as gone.
        seed: Fixes exploration and sampling. `keras.utils.set_random_seed` fixes the first weights.

    Examples:
        >>> import keras_ctr as ctr
        >>> schema = ctr.Schema({name: ctr.Categorical(hash_bins=100) for name in ("user_id", "item_id")})
        >>> agent = DRNAgent(ctr.models.DRN(schema, candidate_columns=["item_id"]), seed=0)
        >>> slate = agent.recommend({"user_id": "u1"}, {"item_id": ["a", "b", "c"]}, k=2, user="u1", time=0)
        >>> agent.observe(slate, [1, 0])
        True
    """

    def __init__(
        self,
        network: keras.Model,
        *,
        candidate_columns: Iterable[str] | None = None,
        discount: float = 0.4,
        activeness_weight: float = 0.05,
        retention_weight: float = 1.0,
        exploration: str | None = "dueling_bandit",
        optimism: float = 0.5,
        epsilon: float = 0.1,
        perturbation: float = 0.1,
        step_size: float = 0.05,
        step_rule: str = "toward",
        minor_every: int | timedelta | None = 1,
        major_every: int | timedelta | None = None,
        major_steps: int = 50,
        batch_size: int = 32,
        learning_rate: float = 1e-3,
        memory_size: int = 10_000,
        max_users: int = 10_000,
        seed: int | None = None,
    ) -> None:
        self._settings = settings = Settings.among(locals())
        inputs.check_network(network, settings)
        schema = Schema.from_model(network)
        self._layout = Layout(schema, inputs.candidate_columns(network, candidate_columns))
        self._seed = inputs.seed(seed)
        self._rng = np.random.default_rng(self._seed)
        self._learner = Learner(network, self._layout, settings.discount, settings.learning_rate)
        self._duels = Duels(self._learner.online, settings, self._seed)
        self._memory = Memory(settings.memory_size, settings.max_users)
        self._retention, self._optimism = Retention(self._layout, settings.discount), Optimism(self._layout)
        self._retains = bool(settings.discount and settings.retention_weight)
        self._minor, self._major = Schedule(), Schedule()
        self._slates_made = 0
        self._lock = threading.RLock()

    @property
    def network(self) -> keras.Model:
        """The network that was passed in, with all that the agent has learned."""
        return self._learner.online.network

    def fit(
        self, log: Table, *, user: str, time: str, label: str, epochs: int | None = None
    ) -> dict[str, list[float]]:
        """Train on a log, and remember its latest requests and users for the online loop.

        Args:
            log: A row an impression, in any order. Rows that share a user and a time are one request.
            user: The column of user ids.
            time: The column of times, on the same clock as `recommend`'s.
            label: The column of clicks.
            epochs: Passes over the log. By default, train until held-out requests stop improving.

        Returns:
            The `loss` of each round of training and, without `epochs`, the `val_loss`.
        """
        epochs = None if epochs is None else checked_count("epochs", epochs)
        requests = offline.read_log(log, self._layout, user, time, label)
        with self._lock:
            if self._retains:
                requests.watched.extend(requests.replay)
                self._retention.update(requests)
            transitions = [self._transition(requests, request) for request in requests.replay]
            history = offline.train(self._learner, transitions, epochs, self._settings.batch_size, self._rng)
            self._memory.adopt(requests)
            for request in requests.replay:
                assert request.clicks is not None
                self._optimism.count(request.shown, request.shown)
                self._optimism.note(request.clicks)
        return history

    def recommend(
        self, state: Mapping[str, Any], candidates: Table, k: int = 5, *, user: Any, time: float
    ) -> Slate:
        """Choose `k` of the candidates, or all of them if there are fewer.

        Args:
            state: One value for each column that is not a candidate column. A history is a list.
            candidates: A row a candidate. Columns that the network does not read come back in the slate.
            k: How many to show.
            user: The user's id, which joins this request to their previous one.
            time: Seconds, on any one clock.
        """
        k, user, time = checked_count("k", k), inputs.user_key(user), inputs.seconds(time)
        frame, state_row, rows = self._read(state, candidates)
        with self._lock:
            order, rankings = self._rank(state_row, rows)
            chosen, from_explorer = self._choose(rankings, k)
            chances = self._chances(rankings, k, chosen).diagonal()
            self._optimism.count(rows[chosen], rows)
            request = Request(user, time, state_row, rows[chosen], state_row, rows[order[:SHORTLIST]])
            request.from_explorer, request.explorer = from_explorer, self._duels.explorer
            # The digest tells this slate from one with the same number that was made before a restart.
            content = repr((self._seed, user, time)).encode() + state_row.tobytes() + request.shown.tobytes()
            slate_id = f"{self._slates_made}-{hashlib.blake2b(content, digest_size=8).hexdigest()}"
            self._slates_made += 1
            self._memory.add(request, slate_id)
        return Slate(slate_id, frame.take(chosen), tuple(chances.tolist()))

    def probabilities(self, state: Mapping[str, Any], candidates: Table, k: int = 5) -> np.ndarray:
        """Shape `(candidates, slots)`: the chance that `recommend` would now show each in each slot."""
        k, (_, state_row, rows) = checked_count("k", k), self._read(state, candidates)
        with self._lock:
            return self._chances(self._rank(state_row, rows)[1], k)

    def observe(self, slate: Slate | str, clicks: Iterable[int], *, time: float | None = None) -> bool:
        """Take the feedback on a slate, however late, and run the updates that are due.

        Args:
            slate: A slate of this agent, or its id.
            clicks: A 0 or 1 for each row of `slate.items`.
            time: Seconds, for updates scheduled by time. By default, the time of the latest request.

        Returns:
            False if the slate already had its feedback. The first one stands.
        """
        time = None if time is None else inputs.seconds(time)
        with self._lock:
            request = inputs.find_request(slate, self._memory)
            checked = inputs.read_clicks(clicks, len(request.shown))
            if request.clicks is not None:
                return False
            request.clicks = checked
            self._memory.keep(request)
            self._optimism.note(checked)
            if self._retains:
                self._memory.watch(request)
            now = self._memory.now if time is None else time
            if request.from_explorer is not None:
                self._duels.credit(request.explorer, explorer_lead(checked, request.from_explorer))
            if self._minor.is_due(self._settings.minor_every, now):
                self._duels.settle()
            if self._major.is_due(self._settings.major_every, now):
                self.replay()
        return True

    def replay(self, steps: int | None = None) -> float | None:
        """The major update: `steps` gradient steps (by default `major_steps`) on remembered requests.

        Returns:
            The mean loss, or None if there is no feedback to learn from yet.
        """
        steps = self._settings.major_steps if steps is None else checked_count("steps", steps)
        if not self._memory.replay:
            return None
        with self._lock:
            self._retention.update(self._memory)
        return float(np.mean([self._replay_step() for _ in range(steps)]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole agent to one file. If this is cut short, an earlier file there stays whole."""
        with self._lock:
            memory, arrays = checkpoint.store_memory(self._memory)
            retention, outcomes = self._retention.store()
            record = {
                "settings": self._settings.to_record(),
                "candidate_columns": self._layout.candidate_columns,
                "seed": self._seed,
                "rng": self._rng.bit_generator.state,
                "slates_made": self._slates_made,
                "steps": self._learner.steps,
                "explorer": self._duels.explorer,
                "leads": list(self._duels.leads.items()),
                "schedules": [asdict(self._minor), asdict(self._major)],
                "memory": memory,
                "retention": retention,
            }
            arrays |= {**outcomes, "showings": self._optimism.counts, "feedback": self._optimism.feedback}
            arrays |= {name: variable.numpy() for name, variable in self._learner.variables.items()}
            checkpoint.write(path, self.network, record, arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved agent. It goes on exactly as it would have, and takes feedback on its open slates."""
        network, record, arrays = checkpoint.read(path)
        # An agent from format 1 had neither, and goes on as it was.
        settings = {"retention_weight": 0, "optimism": 0, **Settings.arguments_from(record["settings"])}
        agent = cls(network, candidate_columns=record["candidate_columns"], seed=record["seed"], **settings)
        agent._rng.bit_generator.state = record["rng"]
        agent._slates_made, agent._learner.steps = record["slates_made"], record["steps"]
        agent._duels.explorer, agent._duels.leads = record["explorer"], dict(record["leads"])
        agent._minor, agent._major = (Schedule(**schedule) for schedule in record["schedules"])
        checkpoint.restore_memory(agent._memory, record["memory"], arrays)
        if "retention" in record:
            agent._retention.restore(record["retention"], arrays)
            agent._optimism.counts, agent._optimism.feedback = arrays["showings"], arrays["feedback"]
        for name, variable in agent._learner.variables.items():
            variable.assign(arrays[name])
        return agent

    def publish(self, base_path: str | os.PathLike[str], *, sample: Table | None = None) -> Path:
        """Export the network as the next version under `base_path`, as `export.save` does."""
        from keras_ctr import export

        with self._lock:
            columns = self._layout.candidate_columns
            return export.save(self.network, base_path, candidate_columns=columns, sample=sample)

    def _read(self, state: Mapping[str, Any], candidates: Table) -> tuple[Any, np.ndarray, np.ndarray]:
        frame, batch = inputs.read_candidates(candidates, self._layout.candidate_columns)
        return frame, *self._layout.pack(inputs.read_state(state, self._layout.state_columns), batch)

    def _rank(self, state: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The network's own ranking, and the one or two that the slate is drawn from."""
        settings = self._settings
        if settings.exploration == "dueling_bandit":
            scores = self._duels.scores(state, rows)
        else:
            scores = self._learner.online.score([state], [rows])[None]
        bonus = settings.optimism * self._optimism.bonus(rows) if settings.exploration else 0
        return ranking(scores[0]), ranking(scores + bonus)

    def _choose(self, rankings: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The rows to show, and which of those the explorer chose."""
        if self._settings.exploration == "dueling_bandit":
            return interleave(rankings[0], rankings[1], k, self._rng)
        if self._settings.exploration == "epsilon_greedy":
            return epsilon_greedy(rankings[0], k, self._settings.epsilon, self._rng), None
        return rankings[0, :k], None

    def _chances(self, rankings: np.ndarray, k: int, shown: np.ndarray | None = None) -> np.ndarray:
        epsilon = self._settings.epsilon if self._settings.exploration else 0.0
        rng = np.random.default_rng([self._seed, 2, self._slates_made])  # so that asking changes no slate
        return slot_chances(rankings, k, epsilon, rng, shown)

    def _transition(self, memory: Memory, request: Request) -> Transition:
        transition = memory.transition(request, self._settings.activeness_weight)
        later = self._settings.retention_weight * self._retention.rewards(request)
        return transition._replace(rewards=transition.rewards + later)

    def _replay_step(self) -> float:
        with self._lock:
            memory = self._memory
            rows = self._rng.integers(len(memory.replay), size=self._settings.batch_size)
            return self._learner.train([self._transition(memory, memory.replay[row]) for row in rows])
