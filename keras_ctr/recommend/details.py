"""What a report says of the lists beyond their means: reach, harder cases and a few examples."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from keras_ctr.features import Schema
from keras_ctr.features.base import FIRST_VALUE_INDEX

_FEW_EVENTS, _RARE, _EXAMPLES = 3, 5, 3


def list_details(users: pd.DataFrame, ndcg: np.ndarray, schema: Schema, catalog: pa.Table) -> dict[str, Any]:
    """`users` are as `NextBaskets.of_lister` gives them, with codes in the `catalog`."""
    counts = schema.encoding(catalog.column_names[0]).counts[FIRST_VALUE_INDEX:]  # type: ignore[attr-defined]
    groups = {
        f"new users, with up to {_FEW_EVENTS} earlier events": users["history"].map(len) <= _FEW_EVENTS,
        f"baskets of rare items, with up to {_RARE} events": users["basket"].map(
            lambda b: counts[b].max() <= _RARE
        ),
    }
    listed = np.unique(np.concatenate(users["list"].tolist()))
    return {
        "shortlist_recall": float(users["shortlist_recall"].mean()),
        "coverage": float(np.sum(listed >= 0) / len(catalog)),
        "groups": {
            name: {"users": int(among.sum()), "ndcg": float(ndcg[among].mean())}
            for name, among in groups.items()
            if among.any()
        },
    }


def examples(users: pd.DataFrame, schema: Schema, catalog: pa.Table) -> list[dict[str, list[str]]]:
    """A few users' latest items, lists and next baskets, by title if the items have one."""
    titles = [name for name in catalog.column_names if name in schema and schema[name].kind == "text"]

    def named(codes: np.ndarray) -> list[str]:
        rows = catalog.select([*titles[:1], catalog.column_names[0]]).take(codes[codes >= 0][:10]).to_pylist()
        return [next(str(cell) for cell in row.values() if cell) for row in rows]

    chosen = users.sample(min(_EXAMPLES, len(users)), random_state=0)
    return [
        {part: named(user[part]) for part in ("history", "list", "basket")} for _, user in chosen.iterrows()
    ]
