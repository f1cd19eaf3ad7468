"""The paper's ladder and the baselines, each run on the same traffic, over several seeds."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

import keras
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from keras_ctr.agents import metrics
from keras_ctr.agents.agent import DRNAgent
from keras_ctr.agents.exploration import ranking
from keras_ctr.agents.slate import Slate
from keras_ctr.agents.traffic import Policy

_CLICKS_ONLY = {"discount": 0, "activeness_weight": 0, "exploration": None}
_PAPER = {"retention_weight": 0, "optimism": 0}
_LADDER: dict[str, dict[str, Any]] = {
    "trained-once": {**_CLICKS_ONLY, "major_every": None},
    "retrained": _CLICKS_ONLY,
    "no-future": _CLICKS_ONLY,
    "double-dqn": {**_PAPER, "activeness_weight": 0, "exploration": None},
    "activeness": {**_PAPER, "exploration": None},
    "epsilon-greedy": {**_PAPER, "exploration": "epsilon_greedy"},
    "paper": _PAPER,
    "drn": {},
}
_CLICK_MODELS = ("trained-once", "retrained")
POLICIES = ("random", "popularity", *_LADDER)
# What each step of the ladder adds to.
BELOW = {
    "retrained": "trained-once",
    "no-future": "retrained",
    "double-dqn": "no-future",
    "activeness": "double-dqn",
    "epsilon-greedy": "activeness",
    "paper": "activeness",
    "drn": "paper",
}
# The same for every learning policy in the simulator. Chosen on seeds 100 and 101.
NEWS_NETWORK: dict[str, Any] = {"embedding_dim": 8, "hidden_units": (32,)}
NEWS_UPDATES = {"major_every": timedelta(hours=2), "major_steps": 3, "memory_size": 200}
# An item starts as if it had been shown this often, at the overall click rate.
PRIOR_VIEWS = 10
TITLES = {
    "clicks_per_user": "Clicks per user a day",
    "ctr": "Click-through rate",
    "precision": "Precision@5",
    "ndcg": "nDCG",
    "similarity": "Intra-list similarity",
    "return_rate": "Back within a day",
}


class RandomPolicy:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def recommend(self, state: Mapping[str, Any], candidates: pd.DataFrame, k: int, **_: Any) -> Slate:
        return Slate("", candidates.take(self._rng.permutation(len(candidates))[:k]))

    def observe(self, slate: Slate, clicks: np.ndarray) -> None:
        """Learns nothing."""


class PopularityPolicy:
    """Shows the items with the best click rate so far, counted after every slate."""

    def __init__(self, log: pd.DataFrame, item: str, label: str) -> None:
        self._item = item
        self._views = Counter(log[item].tolist())
        self._clicks = Counter(log.loc[log[label] == 1, item].tolist())
        self._prior_clicks = PRIOR_VIEWS * log[label].mean()

    def recommend(self, state: Mapping[str, Any], candidates: pd.DataFrame, k: int, **_: Any) -> Slate:
        items = candidates[self._item].tolist()
        rates = [(self._clicks[i] + self._prior_clicks) / (self._views[i] + PRIOR_VIEWS) for i in items]
        return Slate("", candidates.take(ranking(np.array(rates))[:k]))

    def observe(self, slate: Slate, clicks: np.ndarray) -> None:
        items = slate.items[self._item].to_numpy()
        self._views.update(items.tolist())
        self._clicks.update(items[clicks == 1].tolist())


def make_policy(
    name: str, build: Callable[[], keras.Model], log: pd.DataFrame, seed: int, updates: Mapping[str, Any]
) -> Policy:
    """A policy of `POLICIES`, started on a log with `user_id`, `item_id`, `timestamp` and `clicked`."""
    if name == "random":
        return RandomPolicy(seed)
    if name == "popularity":
        return PopularityPolicy(log, "item_id", "clicked")
    keras.utils.set_random_seed(seed)
    network = build()
    if name in _CLICK_MODELS:
        # The same layers and first weights, so that only the way of learning differs.
        network = keras.Model(network.input, keras.layers.Activation("sigmoid")(network.output))
    agent = DRNAgent(network, seed=seed, **{**updates, **_LADDER[name]})
    agent.fit(log, user="user_id", time="timestamp", label="clicked")
    return agent


def summarize_runs(requests: pd.DataFrame, users: int) -> pd.DataFrame:
    """A row for each policy and seed, from the requests of all runs."""
    runs = []
    for (policy, seed), run in requests.groupby(["policy", "seed"], sort=False):
        clicks = run["clicks"].sum() / users
        runs.append({"policy": policy, "seed": seed, "clicks_per_user": clicks, **metrics.summarize(run)})
    return pd.DataFrame(runs)


def summarize_days(requests: pd.DataFrame, users: int) -> pd.DataFrame:
    """As `summarize_runs`, for each day from 1."""
    day = (requests["time"] // metrics.DAY).astype(int)
    days = [summarize_runs(rows, users).assign(day=n) for n, rows in requests.groupby(day - day.min() + 1)]
    return pd.concat(days, ignore_index=True)


def half_interval(values: Iterable[float]) -> float:
    """Half the width of Student's 95% interval for the mean. NaN for a single value."""
    sample = pd.Series(values).dropna()
    return float(stats.t.ppf(0.975, len(sample) - 1) * sample.sem()) if len(sample) > 1 else np.nan


def results_table(runs: pd.DataFrame, headline: str = "clicks_per_user") -> pd.DataFrame:
    """Means with intervals as text, a row a policy. Gains in `headline` are paired by seed."""
    by_seed = runs.pivot(index="seed", columns="policy", values=headline)
    digits = 2 if headline == "clicks_per_user" else 3

    def gain(policy: str, other: str | None) -> str:
        if other == policy or other not in by_seed:
            return ""
        return _estimate(by_seed[policy] - by_seed[other], f"+.{digits}f")

    rows = {
        policy: {
            headline: _estimate(run[headline], f".{digits}f"),
            "over_trained_once": gain(policy, "trained-once"),
            "over_step_below": gain(policy, BELOW.get(policy)),
            **{name: _estimate(run[name], ".3f") for name in run.columns.drop(["policy", "seed", headline])},
        }
        for policy, run in runs.groupby("policy", sort=False)
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("policy").reset_index()


def plot_days(days: pd.DataFrame) -> Figure:
    """Draw `summarize_days`: the mean over seeds, with a 95% band for the two ends of the ladder."""
    figure = Figure(figsize=(13, 7.5), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(2, 3).flat, TITLES.items(), strict=True):
        for policy, rows in days.groupby("policy", sort=False):
            by_day = rows.groupby("day")[measure]
            mean, color = by_day.mean(), f"C{POLICIES.index(policy)}"
            stressed = policy in ("trained-once", "drn")
            axes.plot(mean.index, mean, ".-", color=color, linewidth=2.5 if stressed else 1, label=policy)
            if stressed:
                half = by_day.agg(half_interval)
                axes.fill_between(mean.index, mean - half, mean + half, color=color, alpha=0.15, linewidth=0)
        axes.set(title=title, xlabel="Day")
        axes.locator_params(axis="x", integer=True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=figure.axes[0].lines, loc="outside lower center", ncols=10, frameon=False)
    return figure


def _estimate(values: pd.Series, form: str) -> str:
    if values.isna().all():
        return ""
    half = half_interval(values)
    return f"{values.mean():{form}}" + ("" if np.isnan(half) else f" ± {half:{form.lstrip('+')}}")
