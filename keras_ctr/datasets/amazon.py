"""Amazon Beauty: what each customer reviewed, in order."""

import json

import pandas as pd

from keras_ctr.datasets._locate import find_file

ORIGIN = "https://raw.githubusercontent.com/RUCAIBox/CIKM2020-S3Rec/master/data"


def load_amazon_beauty() -> pd.DataFrame:
    """Loads the Beauty 5-core reviews: 198,502 events of 22,363 users on 12,101 items.

    The data is by McAuley et al. (2015), as prepared by Zhou et al. (2020). The files are
    `amazon/Beauty.txt` and `amazon/Beauty_item2attributes.json`.

    Returns:
        A log of positives only: `user_id`, `item_id`, `category` and `timestamp`. The files keep
        only the order of each user's events, so `timestamp` counts 0, 1, 2, ... within a user.
        Split it with `split_last`, not `split_by_time`.
    """
    lines = find_file("amazon", "Beauty.txt", ORIGIN).read_text().splitlines()
    attributes = json.loads(find_file("amazon", "Beauty_item2attributes.json", ORIGIN).read_text())
    events = [
        (int(user), int(item), attributes[item][-1], position)
        for user, *items in map(str.split, lines)
        for position, item in enumerate(items)
    ]
    return pd.DataFrame(events, columns=["user_id", "item_id", "category", "timestamp"])
