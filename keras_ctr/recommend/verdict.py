"""Whether a recommender's lists are fit to ship."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_ctr.evaluation.intervals import Z
from keras_ctr.recommend.measuring import BASELINES

PREVIOUS = "previous"
_CLEARLY_WORSE = 1.645  # standard errors, as for a click model's update


def verdict_on(
    name: str, figures: Mapping[str, np.ndarray], k: int, is_update: bool, notes: list[str]
) -> dict[str, Any]:
    """The `verdict` and `warnings` of `metrics.json`, and for an update whether it is accepted.

    Args:
        name: The recommender's.
        figures: By method, each test user's `top_metrics`.
        k: The length of a list.
        is_update: Whether it would replace the lists of an earlier run.
        notes: Sentences that say why there may be nothing to measure.
    """
    objections, warnings = [], []
    if not figures:
        reasons = ["No held-out user has an earlier event, so the lists cannot be measured.", *notes]
    else:
        ndcg = {method: each[:, -1] for method, each in figures.items()}
        rival = max(BASELINES, key=lambda method: ndcg[method].mean())
        gain, error = _gain(ndcg[name], ndcg[rival])
        how = "beat" if gain > Z * error else "do not beat" if gain < -Z * error else "are level with"
        reasons = [
            f"For {len(ndcg[name]):,} held-out users, the top {k} have an NDCG of {ndcg[name].mean():.4f}, "
            f'and {how} "{rival}" (a gain of {gain:+.4f}, from {gain - Z * error:+.4f} to '
            f"{gain + Z * error:+.4f})."
        ]
        warnings = reasons if gain < -Z * error else []
        if (
            PREVIOUS in ndcg
            and (change := _gain(ndcg[name], ndcg[PREVIOUS]))[0] < -_CLEARLY_WORSE * change[1]
        ):
            objections.append(
                f"The update's top {k} are worse than those that they would replace: their NDCG is "
                f"{ndcg[name].mean():.4f} against {ndcg[PREVIOUS].mean():.4f}."
            )
    is_fit = bool(figures) and not (warnings or objections)
    verdict = {"fit_to_ship": is_fit, "reasons": [*objections, *warnings] or reasons}
    update = {"update": {"accepted": not objections, "objections": objections}} if is_update else {}
    return {**update, "warnings": warnings, "verdict": verdict}


def _gain(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """The mean paired difference, and its standard error."""
    differences = ours - theirs
    error = differences.std(ddof=1) / np.sqrt(len(ours)) if len(ours) > 1 else np.inf
    return float(differences.mean()), float(error)
