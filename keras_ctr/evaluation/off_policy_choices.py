"""Asks a model or an agent what it would have shown in each logged slot."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import keras
import numpy as np
import pandas as pd

from keras_ctr.evaluation.scoring import predict
from keras_ctr.tables.source import Source, fold

PAIRS_AT_ONCE = 500_000


@runtime_checkable
class Policy(Protocol):
    def probabilities(self, state: Mapping[str, Any], candidates: pd.DataFrame, k: int) -> np.ndarray:
        """Shape `(candidates, k)`: the chance that each candidate is shown in each slot."""


def ids(source: Source, column: str) -> np.ndarray:
    """Spelled as categories, so that 7, 7.0 and "7" are one id."""
    return np.concatenate([batch.categories(column).text() for batch in source.batches([column])])


def choices(
    policy: Any, estimate: Any, log: Source, candidates: Source, rows: pd.DataFrame, names: Mapping[str, Any]
) -> np.ndarray:
    """For `rows` with a `request` and a `slot`: the policy's chance of the logged item, then `q` and `m`."""
    frame, items, action = log.to_frame(), candidates.to_frame(), names["action"]
    rows = rows.assign(row=rows.index, shown=ids(log, action), menu="")
    offers = pd.DataFrame({"offer": range(len(items)), "item": ids(candidates, action), "menu": ""})
    if names["request"] and fold(names["request"]) in map(fold, items):
        rows["menu"], offers["menu"] = ids(log, names["request"]), ids(candidates, names["request"])
    states = frame[[name for name in frame if fold(name) not in map(fold, items)]]
    # A model that reads the slot must still give a request one ranking.
    first_slot = {name: 1 for name in states if fold(name) == fold(names["position"] or "")}
    models, halves = [estimate] * (estimate is not None), np.zeros(len(rows), int)
    if models and not isinstance(estimate, keras.Model):
        halves = rows["request"].to_numpy() % 2
        models = [estimate(frame[halves != half]) for half in range(2)]

    results, step = np.zeros((len(rows), 3)), max(PAIRS_AT_ONCE // offers["menu"].value_counts().max(), 1)
    for start in range(0, len(rows), step):
        pairs = rows[start : start + step].merge(offers, how="left", on="menu")
        row, is_logged = pairs["row"].to_numpy(), (pairs["shown"] == pairs["item"]).to_numpy()
        if (wrong := np.bincount(row - start, is_logged) != 1).any():
            shown = rows["shown"][start + wrong.argmax()]
            raise ValueError(f"The log shows {action} {shown!r}, which its candidates must list just once.")
        if (pairs["slot"] > np.bincount(row - start)[row - start]).any():
            raise ValueError(f"Column {names['position']!r} has more slots than there are candidates.")
        table = states.take(row).set_axis(pairs.index).join(items.take(pairs["offer"]).set_axis(pairs.index))
        chances, values = np.zeros((2, len(pairs)))
        if isinstance(policy, keras.Model):
            scores = pd.Series(predict(policy, table.assign(**first_slot)))
            chances[scores.groupby(row).rank(method="first", ascending=False) == pairs["slot"]] = 1
        else:
            for _, slate in pairs.groupby("request"):
                offered, places = pd.factorize(slate["offer"]), slate["slot"].to_numpy() - 1
                state = states.iloc[slate["row"].iloc[:1]].to_dict("records")[0]
                by_slot = policy.probabilities(state, items.take(offered[1]), int(places.max()) + 1)
                chances[slate.index] = by_slot[offered[0], places]
        for half, model in enumerate(models):
            if (needed := (is_logged | (chances > 0)) & (halves[row] == half)).any():
                values[needed] = predict(model, table[needed])
        np.add.at(results, row, np.column_stack([chances * is_logged, values * is_logged, chances * values]))
    return results.T[: 3 if models else 1]
