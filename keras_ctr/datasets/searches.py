"""A seeded site with result lists and a log of behavior, for examples and tests that run offline."""

import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number

_FIRST_SECOND, _SECONDS = 1_767_225_600, 30 * 24 * 3600
_SHOWN, _SEARCHES_A_USER, _CATEGORIES, _RECALLED = 10, 4, 20, 20
_ACTIONS = np.array(["view", "save", "dismiss", "click"], object)
_INTEREST = np.array([1.0, 2.0, -1.5])  # that each action but the click shows
_FADING_SECONDS = 600


def generate_searches(
    searches: int = 2_000, seed: int = 0, events_per_search: int = 4
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Generates a month of searches on an imaginary site, what its users did, and its items.

    Each search shows ten items and gets one click. Users prefer good and cheap items, the top of the list,
    and the items and categories that they have lately viewed or saved, but not those that they dismissed.
    The behavior also holds each click, at the very time of its search.

    Args:
        searches: The number of lists. There is a user for every 4, and an item for every 2.
        seed: The same arguments give the same tables.
        events_per_search: How many events come before each search, beside the clicks.

    Returns:
        The impressions, with `search_id`, `user_id`, `timestamp` (epoch seconds), `item_id`, `position`,
        `price` and `clicked`. The behavior, with `user_id`, `timestamp`, `action` and `item_id`. The items,
        with `item_id` and `category`.

    Examples:
        >>> [table.shape for table in generate_searches(searches=100)]
        [(1000, 7), (500, 4), (100, 2)]
    """
    random = np.random.default_rng(seed)
    users = -(-whole_number("searches", searches) // _SEARCHES_A_USER)
    steps = _SEARCHES_A_USER * whole_number("events_per_search", events_per_search)
    count = max(searches // 2 // _CATEGORIES, 5) * _CATEGORIES
    quality, prices = random.normal(0, 0.7, count), np.round(random.lognormal(3, 0.6, count), 2)

    def liked_items(likes: np.ndarray, width: int) -> np.ndarray:
        """A row of items for each user. Most are of the user's three categories, and a few are popular."""
        items = (count * random.random((len(likes), width)) ** 2).astype(np.int64)
        category = np.take_along_axis(likes, random.integers(3, size=items.shape), axis=1)
        return np.where(
            random.random(items.shape) < 0.7, items // _CATEGORIES * _CATEGORIES + category, items
        )

    likes = random.integers(_CATEGORIES, size=(users, 3))
    seen, actions = liked_items(likes, steps), random.choice(3, (users, steps), p=[0.6, 0.2, 0.2])
    gaps = 6 + random.lognormal(3.5, 1.2, (users, steps)).astype(np.int64)
    times = _FIRST_SECOND + np.sort(random.integers(_SECONDS, size=users))[:, None] + gaps.cumsum(axis=1)

    user, turn = np.divmod(np.arange(searches), _SEARCHES_A_USER)
    recent = (turn[:, None] + 1) * events_per_search - 1 - np.arange(_RECALLED)  # the latest first
    past = user[:, None], recent.clip(min=0)
    now = times[past][:, 0] + 5
    shown = liked_items(likes[user], _SHOWN)
    shown[:, :2] = seen[past][:, [0, 2]] if events_per_search > 2 else shown[:, :2]
    shown = random.permuted(shown, axis=1)

    interest = (
        (recent >= 0) * _INTEREST[actions[past]] * np.exp((times[past] - now[:, None]) / _FADING_SECONDS)
    )
    same_item = shown[:, :, None] == seen[past][:, None]
    same_category = shown[:, :, None] % _CATEGORIES == seen[past][:, None] % _CATEGORIES
    appeal = (
        np.einsum("sie,se->si", same_item, interest) + np.einsum("sie,se->si", same_category, interest) / 2
    )
    appeal += quality[shown] - np.log(prices[shown]) - np.log1p(np.arange(_SHOWN)) / 2
    chosen = (appeal + random.gumbel(size=shown.shape)).argmax(axis=1)

    user_names = np.array([f"u{number}" for number in range(users)], object)
    item_names = np.array([f"i{number}" for number in range(count)], object)
    impressions = {
        "search_id": np.arange(searches).repeat(_SHOWN),
        "user_id": user_names[user].repeat(_SHOWN),
        "timestamp": now.repeat(_SHOWN),
        "item_id": item_names[shown.ravel()],
        "position": np.tile(np.arange(1, _SHOWN + 1), searches),
        "price": prices[shown.ravel()],
        "clicked": (chosen[:, None] == np.arange(_SHOWN)).ravel().astype(np.int8),
    }
    order = np.argsort(all_times := np.append(times, now), kind="stable")
    behavior = {
        "user_id": user_names[np.append(np.arange(users).repeat(steps), user)[order]],
        "timestamp": all_times[order],
        "action": _ACTIONS[np.append(actions, np.full(searches, 3))[order]],
        "item_id": item_names[np.append(seen, shown[np.arange(searches), chosen])[order]],
    }
    items = {"item_id": item_names, "category": [f"c{number % _CATEGORIES}" for number in range(count)]}
    return pd.DataFrame(impressions), pd.DataFrame(behavior), pd.DataFrame(items)
