"""The picture of a comparison: each measure day by day."""

import pandas as pd
from matplotlib.figure import Figure

from keras_ctr.agents.comparison import POLICIES, half_interval

TITLES = {
    "clicks_per_user": "Clicks per user a day",
    "ctr": "Click-through rate",
    "precision": "Precision@5",
    "ndcg": "nDCG",
    "similarity": "Intra-list similarity",
    "return_rate": "Back within a day",
}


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
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=9, frameon=False
    )
    return figure
