"""A seeded shop with baskets and repeat purchases, for examples and tests that run offline."""

import numpy as np
import pandas as pd

from keras_ctr._common.checks import whole_number

_FIRST_SECOND, _SECONDS = 1_767_225_600, 365 * 24 * 3600
_LINES_A_BASKET, _STAPLES, _CATEGORIES, _VECTOR_SIZE = 4, 12, 20, 8


def generate_orders(
    rows: int = 20_000, seed: int = 0, users: int | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generates a year of order lines in an imaginary shop, oldest first, and the shop's items.

    A line is one of the user's staples, of which the first are bought most, or an item of the user's
    favourite category, or any item. There is no label: every line is a purchase.

    Args:
        rows: The number of lines, four to a basket. There is an item for every 20, up to 200,000.
        seed: The same arguments give the same tables.
        users: By default, one for every 40 lines.

    Returns:
        The lines, with `user_id`, `item_id` and `timestamp` (epoch seconds), and the items, with `item_id`,
        `category`, `price` and a `picture` vector that shows the category.

    Examples:
        >>> [table.shape for table in generate_orders(rows=1000)]
        [(1000, 3), (60, 4)]
    """
    random = np.random.default_rng(seed)
    users = max(whole_number("rows", rows) // 40, 5) if users is None else whole_number("users", users)
    count = int(np.clip(rows // 20 // _CATEGORIES, 3, 10_000)) * _CATEGORIES
    category = np.arange(count) % _CATEGORIES
    pictures = random.normal(size=(_CATEGORIES, _VECTOR_SIZE))[category] + random.normal(
        0, 0.5, (count, _VECTOR_SIZE)
    )
    items = pd.DataFrame(
        {
            "item_id": [f"i{number}" for number in range(count)],
            "category": [f"c{number}" for number in category],
            "price": np.round(random.lognormal(2, 0.8, count), 2),
            "picture": list(pictures.round(3)),
        }
    )

    def popular(shape: int | tuple[int, int]) -> np.ndarray:
        return (count * random.random(shape) ** 2).astype(np.int64)

    baskets = -(-rows // _LINES_A_BASKET)
    user = random.integers(users, size=baskets).repeat(_LINES_A_BASKET)[:rows]
    time = np.sort(random.integers(_SECONDS, size=baskets)).repeat(_LINES_A_BASKET)[:rows]
    staple = popular((users, _STAPLES))[user, (_STAPLES * random.random(rows) ** 2).astype(np.int64)]
    liked = popular(rows) // _CATEGORIES * _CATEGORIES + random.integers(_CATEGORIES, size=users)[user]
    item = np.choose(random.choice(3, rows, p=[0.45, 0.4, 0.15]), [staple, liked, popular(rows)])
    names = np.array([f"u{number}" for number in range(users)], object)
    lines = {
        "user_id": names[user],
        "item_id": items["item_id"].to_numpy()[item],
        "timestamp": _FIRST_SECOND + time,
    }
    return pd.DataFrame(lines), items
