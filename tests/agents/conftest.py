import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr

CANDIDATE_COLUMNS = ["item", "tags", "price", "sellers"]


class Shop:
    """Requests with every kind of column, and small agents for them."""

    def __init__(self):
        self.log = pd.concat(
            self.candidates(n).assign(**{c: [v] * 6 for c, v in self.state(n).items()}, at=60 * n)
            for n in range(30)
        ).reset_index(drop=True)
        self.log["clicked"] = (self.log["item"] % 3 == 0).astype(int)
        self.schema = ctr.Schema(
            {
                "user": ctr.Categorical(hash_bins=20),
                "seen": ctr.History(of="item", max_length=3),
                "hour": ctr.Numeric(bins=3),
                "item": ctr.Categorical(),
                "tags": ctr.MultiValued(),
                "price": ctr.Numeric(),
                "sellers": ctr.MultiValued(),
            }
        ).adapt(self.log)

    def state(self, n):
        return {"user": n % 7, "seen": list(range(n % 5)), "hour": n % 24}

    def candidates(self, n, rows=6):
        items = np.random.default_rng(n).permutation(max(rows, 12))[:rows]
        return pd.DataFrame(
            {
                "item": items,
                "tags": ["|".join("abcd"[: (item + n) % (2 + n % 3)]) for item in items],
                "price": np.where(items == 4, np.nan, items * 1.5),
                "sellers": [list("xyz"[: 1 + item % 3]) for item in items],
                "title": [f"Item {item}" for item in items],
            },
            index=items + 100,
        )

    def network(self, **options):
        keras.utils.set_random_seed(0)
        sizes = {"embedding_dim": 4, "hidden_units": (8,)}
        return ctr.models.DRN(self.schema, candidate_columns=CANDIDATE_COLUMNS, **sizes, **options)

    def agent(self, network=None, **options):
        return ctr.agents.DRNAgent(network or self.network(), **{"seed": 0, "batch_size": 4, **options})

    def ask(self, agent, n, k=3, rows=6):
        return agent.recommend(self.state(n), self.candidates(n, rows), k, user=n % 7, time=3600 + 60 * n)

    def clicks(self, slate):
        return (slate.items["item"] % 3 == 0).astype(int).tolist()

    def q_values(self, network, state, candidates):
        """By the model's own call, on rows that the agent has not packed."""
        rows = candidates.assign(**{column: [value] * len(candidates) for column, value in state.items()})
        return np.asarray(network(ctr.data.encode(rows, self.schema)))[:, 0]


@pytest.fixture(scope="session")
def shop():
    return Shop()
