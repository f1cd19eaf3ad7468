"""Generated logs whose truth is known."""

import numpy as np
import pandas as pd
from scipy.special import expit


def funnel(rows: int, seed: int = 0) -> pd.DataFrame:
    """Clicks and purchases. `truth` is the chance of a purchase if the row were clicked.

    Users and items have one trait each for both steps, and another for the purchase alone.
    """
    random = np.random.default_rng(seed)
    sizes = {"user": rows // 100, "item": rows // 100}
    ids = {name: random.integers(size, size=rows) for name, size in sizes.items()}
    both, second = (sum(random.normal(0, 1, sizes[name])[ids[name]] for name in ids) for _ in range(2))
    truth = expit(-1.5 + 0.7 * both + 0.3 * second)
    clicked = random.random(rows) < expit(-2.5 + both)
    bought = clicked & (random.random(rows) < truth)
    return pd.DataFrame({**ids, "clicked": clicked.astype(int), "bought": bought.astype(int), "truth": truth})


def biased_ranking(rows: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pages of ten, ordered by a ranker's noisy liking, which has nothing to do with the items' `appeal`.

    A row is seen with the chance 1 / position, and clicked by its appeal if it is seen.
    """
    random = np.random.default_rng(seed)
    appeal, liking = random.normal(0, 0.5, 50), random.normal(0, 1, 50)
    pages = np.argsort(random.random((rows // 10, 50)), axis=1)[:, :10]
    item = np.take_along_axis(
        pages, np.argsort(-liking[pages] + random.normal(0, 0.5, pages.shape)), 1
    ).ravel()
    position, names = np.tile(np.arange(1, 11), len(pages)), np.array([f"i{n}" for n in range(50)])
    user = [f"u{n}" for n in random.integers(20, size=len(pages)).repeat(10)]
    clicked = random.random(len(item)) < expit(appeal[item] - 0.5) / position
    log = pd.DataFrame(
        {"user": user, "item": names[item], "position": position, "clicked": clicked.astype(int)}
    )
    return log, pd.DataFrame({"item": names, "appeal": appeal})


def drifting_days(days: int, rows: int, seed: int = 0) -> list[pd.DataFrame]:
    """Each day the click rate falls by a sixth, prices rise by a tenth, and a fifth of the items are new."""
    random = np.random.default_rng(seed)
    users, offered, arriving = 2_000, 500, 100
    items = offered + arriving * days
    appeal, category = random.normal(0, 0.9, items), random.integers(12, size=items)
    keenness, favourite = random.normal(0, 0.5, users), random.integers(12, size=users)
    logs = []
    for day in range(days):
        user, item = random.integers(users, size=rows), arriving * day + random.integers(offered, size=rows)
        price = random.lognormal(2, 0.5, rows) * 1.1 ** (day - 4)
        logits = (
            0.8
            - 0.2 * day
            + appeal[item]
            + keenness[user]
            + (favourite[user] == category[item])
            - 0.5 * np.log(price)
        )
        columns = {"user": user, "item": item, "category": category[item]}
        log = pd.DataFrame({name: [f"{name[0]}{n}" for n in ids] for name, ids in columns.items()})
        time = 1_767_225_600 + 86_400 * day + np.sort(random.integers(86_400, size=rows))
        logs.append(
            log.assign(price=price.round(2), time=time, clicked=(random.random(rows) < expit(logits)) * 1)
        )
    return logs
