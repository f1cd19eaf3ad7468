"""A seeded click log with planted structure, for examples and tests that run offline."""

import numpy as np
import pandas as pd

CATEGORIES = ("books", "fashion", "games", "garden", "kitchen", "music", "sports", "toys")
GENRES = ("classic", "family", "handmade", "luxury", "outdoor", "retro")
DEVICES = ("phone", "desktop", "tablet")

_FIRST_SECOND = 1_767_225_600  # 2026-01-01 00:00 UTC
_SECONDS = 28 * 24 * 3600
_REMEMBERED_CLICKS = 3


def generate_clicks(rows: int = 20_000, seed: int = 0) -> pd.DataFrame:
    """Generates four weeks of impressions in an imaginary shop, oldest first.

    About three impressions in ten are clicked. The log-odds of a click add up:

    - main effects: the item's appeal, its price and genres, the user's keenness;
    - interactions: the user's favourite category, and device with category;
    - the past: whether one of the user's latest three clicks was in the item's category.

    Args:
        rows: Number of impressions. There is a user for every 40 and an item for every 100.
        seed: The same seed and `rows` give the same log.

    Returns:
        A DataFrame with `user_id`, `item_id`, `category`, `price`, `genres` (`"a|b"`), `device`,
        `timestamp` (epoch seconds) and `clicked` (0 or 1).

    Examples:
        >>> generate_clicks(rows=1000).shape
        (1000, 8)
    """
    if rows < 1:
        raise ValueError(f"rows must be at least 1, but it is {rows}.")
    rng = np.random.default_rng(seed)
    num_users, num_items = max(rows // 40, 10), max(rows // 100, 24)
    catalogue, appeal = _generate_catalogue(num_items, rng)

    user = rng.choice(num_users, rows, p=_uneven_shares(num_users, rng))
    item = rng.choice(num_items, rows, p=_uneven_shares(num_items, rng))
    device = rng.choice(len(DEVICES), rows, p=[0.5, 0.3, 0.2])
    category = item % len(CATEGORIES)

    keenness = rng.normal(0, 0.4, num_users)
    favourite = rng.integers(len(CATEGORIES), size=num_users)
    suits_device = category % len(DEVICES) == device
    logits = -2.6 + appeal[item] + keenness[user] + 1.5 * (favourite[user] == category) + 1.8 * suits_device

    log = catalogue.take(item).reset_index(drop=True)
    log.insert(0, "user_id", np.array([f"u{n}" for n in range(num_users)], object)[user])
    log["device"] = np.array(DEVICES, object)[device]
    log["timestamp"] = _FIRST_SECOND + np.sort(rng.integers(_SECONDS, size=rows))
    log["clicked"] = _draw_clicks(logits, user, category, rng)
    return log


def _generate_catalogue(size: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Returns the items' columns, and what each item adds to the log-odds."""
    log_price = rng.normal(0, 0.9, size)
    has_genre = rng.random((size, len(GENRES))) < 0.2
    has_genre[np.arange(size), rng.integers(len(GENRES), size=size)] = True
    catalogue = pd.DataFrame(
        {
            "item_id": [f"i{n}" for n in range(size)],
            "category": np.resize(CATEGORIES, size),
            "price": np.round(20 * np.exp(log_price), 2),
            "genres": ["|".join(np.compress(row, GENRES)) for row in has_genre],
        }
    )
    genre_appeal = has_genre @ np.linspace(-0.5, 0.5, len(GENRES))
    return catalogue, rng.normal(0, 0.7, size) - 0.7 * log_price + genre_appeal


def _uneven_shares(size: int, rng: np.random.Generator) -> np.ndarray:
    weights = rng.lognormal(0, 0.6, size)
    return weights / weights.sum()


def _draw_clicks(
    logits: np.ndarray, user: np.ndarray, category: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Plays every user's first impression, then every second one: clicks feed back."""
    clicked = np.zeros(len(user), np.int64)
    recent = np.full((user.max() + 1, _REMEMBERED_CLICKS), -1)
    turn = pd.Series(user).groupby(user).cumcount().to_numpy()
    for rows in np.split(np.argsort(turn, kind="stable"), np.cumsum(np.bincount(turn))[:-1]):
        remembered = (recent[user[rows]] == category[rows, None]).any(axis=1)
        hits = rows[rng.logistic(size=len(rows)) < logits[rows] + 1.6 * remembered]
        clicked[hits] = 1
        recent[user[hits]] = np.column_stack([recent[user[hits], 1:], category[hits]])
    return clicked
