"""Other libraries' top ten on the splits of `benchmarks.recommending`. Each runs in its own environment.

    python -m venv rectools && rectools/bin/pip install rectools "pyarrow<19"
    rectools/bin/python -m benchmarks.list_peers rectools beauty retail movielens
    python -m venv implicit && implicit/bin/pip install implicit pandas pyarrow
    implicit/bin/python -m benchmarks.list_peers implicit beauty retail movielens

The models have their libraries' defaults. EASE also runs on each user's latest 20 events.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.next_items import SPLITS, Split

K, _RECENT, _MOST_ITEMS_FOR_EASE = 10, 20, 15_000  # EASE inverts a matrix of items by items.

Method = Callable[[np.ndarray], pd.DataFrame]  # from users to rows of user_id, item_id and rank


def rectools(split: Split) -> Iterator[tuple[str, Method]]:
    from implicit.nearest_neighbours import TFIDFRecommender
    from rectools.dataset import Dataset
    from rectools.models import EASEModel, ImplicitItemKNNWrapperModel

    past = split.past.sort_values("timestamp").assign(weight=1.0, datetime=pd.Timestamp(0))
    past = past[["user_id", "item_id", "weight", "datetime"]].drop_duplicates(keep="last")

    def run(model: object, events: pd.DataFrame, users: np.ndarray) -> pd.DataFrame:
        data, longest = Dataset.construct(events), past["user_id"].value_counts().max()
        length = K if events is past or split.repeats else K + longest
        top = model.fit(data).recommend(users, data, length, filter_viewed=not split.repeats)
        if not split.repeats:  # Older events are left out of a list too.
            top = top.merge(past, "left", indicator=True).query("_merge == 'left_only'")
        top = top.groupby("user_id").head(K)
        return top.assign(rank=top.groupby("user_id").cumcount() + 1)

    yield "item neighbours", partial(run, ImplicitItemKNNWrapperModel(TFIDFRecommender()), past)
    if past["item_id"].nunique() <= _MOST_ITEMS_FOR_EASE:
        yield "EASE", partial(run, EASEModel(), past)
        yield "EASE on recent events", partial(run, EASEModel(), past.groupby("user_id").tail(_RECENT))


def implicit(split: Split) -> Iterator[tuple[str, Method]]:
    import scipy.sparse
    from implicit.als import AlternatingLeastSquares

    def run(users: np.ndarray) -> pd.DataFrame:
        (rows, user_ids), (columns, item_ids) = (
            split.past[name].factorize() for name in ("user_id", "item_id")
        )
        counts, wanted = (
            scipy.sparse.csr_matrix((np.ones(len(rows)), (rows, columns))),
            user_ids.get_indexer(users),
        )
        model = AlternatingLeastSquares(random_state=0)
        model.fit(counts, show_progress=False)
        found, _ = model.recommend(wanted, counts[wanted], K, filter_already_liked_items=not split.repeats)
        ranks = np.tile(np.arange(1, K + 1), len(users))
        return pd.DataFrame({"user_id": users.repeat(K), "item_id": item_ids[found.ravel()], "rank": ranks})

    yield "ALS", run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("library", choices=["rectools", "implicit"])
    parser.add_argument("splits", nargs="+", choices=SPLITS)
    options, gains = parser.parse_args(), 1 / np.log2(np.arange(K) + 2)
    for name in options.splits:
        split = SPLITS[name]()
        later = split.later[split.later["user_id"].isin(split.past["user_id"])]
        is_next = later["timestamp"] == later.groupby("user_id")["timestamp"].transform("min")
        taken = later[is_next][["user_id", "item_id"]].drop_duplicates()
        sizes = taken["user_id"].value_counts()
        for method, run in {"rectools": rectools, "implicit": implicit}[options.library](split):
            started = time.process_time()
            hits = run(sizes.index.to_numpy())[["user_id", "item_id", "rank"]].merge(taken)
            best = np.cumsum(gains)[np.minimum(sizes[hits["user_id"]], K) - 1]
            ndcg, precision = np.sum(gains[hits["rank"] - 1] / best) / len(sizes), len(hits) / K / len(sizes)
            seconds = time.process_time() - started
            print(
                f"{name}, {method}: NDCG {ndcg:.4f}, precision {precision:.4f}, {seconds:.0f} CPU s",
                flush=True,
            )


if __name__ == "__main__":
    main()
