"""Generated tables whose rows flatter a careless split, each with fresh rows from the same source."""

import numpy as np
import pandas as pd
from scipy.special import expit


def independent(random, rows, signal=1.0, first_user=0):
    table = pd.DataFrame(
        {
            "user_id": first_user + random.integers(300, size=rows),
            "item_id": random.integers(100, size=rows),
            "price": random.normal(size=rows).round(3),
        }
    )
    return table.assign(clicked=random.binomial(1, expit(signal * table["price"])))


def copies(random, rows, signal):
    table = independent(random, rows // 2, signal)
    again = table.sample(frac=random.choice([0.6, 1]), random_state=random)
    table = pd.concat([table, again], ignore_index=True).sample(frac=1, random_state=random)
    numbered = {"row": np.arange(len(table))} if random.random() < 0.5 else {}
    return table.assign(**numbered), independent(random, rows, signal).assign(row=-1)


def lists(random, rows, signal):
    """Each user has one list, with one click."""

    def made(first_user):
        table = independent(random, rows // size * size).assign(
            user_id=lambda t: first_user + t.index // size
        )
        appeal = signal * table["price"] + random.gumbel(size=len(table))
        return table.assign(clicked=(appeal == appeal.groupby(table["user_id"]).transform("max")).astype(int))

    size = random.choice([2, 4])
    return made(0), made(rows)


def customers(random, rows, signal):
    """A customer's rows share their label, and no customer comes back."""

    def made(first):
        each = independent(random, rows // 5, signal).assign(customer_id=lambda t: first + t.index)
        table = each.loc[each.index.repeat(5)].reset_index(drop=True)
        return table.assign(page=random.normal(size=len(table)))

    return made(0), made(rows)


def drifting(random, rows, signal):
    """Each item has a new rate every day."""

    def made(first_day):
        table = independent(random, rows)
        day, table["item_id"] = table.index * 15 // rows, table["item_id"] % 10
        logits = random.normal(0, 2, (15, 10))[day, table["item_id"]] + signal * table["price"]
        dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(first_day + day, "D")
        return table.assign(date=dates.strftime("%Y-%m-%d"), clicked=random.binomial(1, expit(logits)))

    return made(0), made(15)


def leaking(random, rows, signal):
    """A column is written after most clicks, so it is empty when a row is scored."""
    table = independent(random, rows, signal)
    filled = table["clicked"] & (random.random(rows) < random.uniform(0.4, 1))
    seconds = np.where(filled, random.exponential(30, rows).round(1), np.nan)
    return table.assign(seconds=seconds), independent(random, rows, signal).assign(seconds=np.nan)


GENERATORS = [copies, lists, customers, drifting, leaking]
