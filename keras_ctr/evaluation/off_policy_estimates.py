"""What a policy would have earned, estimated from the log of another."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from numbers import Real
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_ctr.evaluation.off_policy_choices import Policy, choices, ids
from keras_ctr.tables import Table, open_table
from keras_ctr.tables.source import Source

# Requests are dealt into at most this many blocks and those are resampled, so a long log costs no more.
MOST_BLOCKS, DRAWS = 1000, 2000
FEWEST_ROWS, FEWEST_REWARDS = 100, 10


def off_policy(
    log: Table,
    *,
    reward: str,
    propensity: str,
    target: str | keras.Model | Policy,
    estimate: tuple[str, str] | keras.Model | Callable[[pd.DataFrame], keras.Model] | None = None,
    candidates: Table | None = None,
    action: str | None = None,
    position: str | None = None,
    request: str | None = None,
    clip: float | None = None,
) -> pd.DataFrame:
    """Estimates a new policy's mean reward in a slot, and warns when the log cannot tell.

    Args:
        log: A row for each item shown.
        reward: The column of rewards, such as clicks.
        propensity: The column with the logging policy's chance of showing that item in that slot.
        target: The column with the new policy's chance of the same; or a click model, which shows its best
            candidates in order; or an object with the `probabilities` method of `agents.DRNAgent`.
        estimate: A reward model, as two columns: its value of the logged item, and its mean under the new
            policy. If `target` is no column, also a model, or a function that trains one on half the log.
        candidates: What a model or an agent chooses from. With the `request` column, a request has its own.
        action: The column of item ids in the log and the candidates.
        position: The column of slots, counted from 1. Without it, each row is a first slot.
        request: The column that the rows of one slate share. Intervals then allow for their likeness.
        clip: The largest weight to allow. It narrows the intervals and biases the values.

    Returns:
        A row an estimator (see docs/off-policy.md), with its `value`, the `low` and `high` ends of a 95%
        interval, and the log's `effective_sample_size`, `mean_weight` and `max_weight`.

    Examples:
        >>> log = {"clicked": [1, 0, 0, 0] * 100, "old": [0.5] * 400, "new": [0.8, 0.8, 0.2, 0.2] * 100}
        >>> off_policy(log, reward="clicked", propensity="old", target="new")["value"].round(2).to_dict()
        {'ips': 0.4, 'snips': 0.4}
    """
    if clip is not None and not (isinstance(clip, Real) and clip >= 1):
        raise ValueError(f"Got clip={clip!r}. Pass the largest weight to allow, at least 1.")
    source, modelled = open_table(log), []
    rewards = _numbers(source, reward)
    logged = _numbers(source, propensity, "a probability above 0", lambda p: (p > 0) & (p <= 1))
    slots, requests = np.ones(len(rewards)), np.arange(len(rewards))
    if position:
        slots = _numbers(source, position, "a slot counted from 1", lambda n: (n >= 1) & (n == n.round()))
    if request:
        requests = pd.factorize(ids(source, request))[0]
    requests = np.random.default_rng(0).permutation(requests.max() + 1)[requests]
    if isinstance(estimate, tuple | list) and len(estimate) == 2:
        modelled, estimate = [_numbers(source, column) for column in estimate], None
    if estimate is not None and (isinstance(target, str) or not callable(estimate)):
        raise ValueError(
            "estimate must name two columns: the reward model's value of the logged item, and its mean over "
            "what the new policy would show. It may be a model only if target is a model or an agent."
        )
    if isinstance(target, str):
        chances = _numbers(source, target, "a probability", lambda p: (p >= 0) & (p <= 1))
    elif not isinstance(target, keras.Model | Policy) or candidates is None or action is None:
        raise ValueError("target must name a column, or be a model or an agent given candidates and action.")
    else:
        rows = pd.DataFrame({"request": requests, "slot": slots.astype(int)})
        names = {"action": action, "position": position, "request": request}
        chances, *scored = choices(target, estimate, source, open_table(candidates), rows, names)
        modelled = modelled or scored

    weights, blocks = np.minimum(chances / logged, clip or np.inf), requests % MOST_BLOCKS
    terms = {"ips": weights * rewards, "snips": weights * rewards}
    if modelled:
        terms |= {"direct": modelled[1], "doubly_robust": modelled[1] + weights * (rewards - modelled[0])}
    if doubt := _too_few(weights, rewards, blocks) or _not_covered(chances / logged, slots, blocks):
        warnings.warn(f"This log cannot tell what the new policy would earn. {doubt}", stacklevel=2)
    values = [_ratio(term, weights if name == "snips" else None, blocks) for name, term in terms.items()]
    table = pd.DataFrame(values, pd.Index(list(terms), name="estimator"), ["value", "low", "high"])
    size = _effective_size(weights)
    return table.assign(effective_sample_size=size, mean_weight=weights.mean(), max_weight=weights.max())


def _numbers(source: Source, column: str, kind: str = "a number", check: Any = np.isfinite) -> np.ndarray:
    parts = []
    for batch in source.batches([column]):
        parts.append(batch.label_numbers(column))
        if not (valid := check(parts[-1])).all():
            cell, where = batch.arrow(column)[row := int(valid.argmin())].as_py(), batch.where(row)
            raise ValueError(f"Column {column!r} must hold {kind}, but {where} holds {cell!r}.")
    return np.concatenate(parts)


def _ratio(above: np.ndarray, below: np.ndarray | None, blocks: np.ndarray) -> tuple[float, float, float]:
    """`sum(above) / sum(below)`, or the mean, with its interval. Each draw has its own denominator."""
    sums = np.column_stack([np.bincount(blocks, above), np.bincount(blocks, below)])
    if not sums[:, 1].any():
        return np.nan, np.nan, np.nan
    draws = _resamples(len(sums)) @ sums
    draws = draws[draws[:, 1] > 0]
    return sums[:, 0].sum() / sums[:, 1].sum(), *np.quantile(draws[:, 0] / draws[:, 1], [0.025, 0.975])


@lru_cache(maxsize=1)
def _resamples(blocks: int) -> np.ndarray:
    return np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), DRAWS).astype(float)


def _effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if weights @ weights else 0.0


def _too_few(weights: np.ndarray, rewards: np.ndarray, blocks: np.ndarray) -> str | None:
    size, rewarded = min(_effective_size(weights), blocks.max() + 1), _effective_size(abs(weights * rewards))
    if size < FEWEST_ROWS:
        return f"It counts as only {size:.0f} independent rows. Log more, or explore more while logging."
    return f"It rests on about {rewarded:.0f} rewarded rows. Log more." if rewarded < FEWEST_REWARDS else None


def _not_covered(weights: np.ndarray, slots: np.ndarray, blocks: np.ndarray) -> str | None:
    for slot in np.unique(slots):
        mean, low, high = _ratio(weights * (slots == slot), slots == slot, blocks)
        if abs(mean - 1) > max(0.1, high - low):
            cause = "The logger hardly showed that policy's choices there, or the probabilities are wrong."
            return f"The weights in slot {slot:.0f} average {mean:.2f}, not 1. {cause}"
    return None
