"""Recall and nDCG at 10 on ml-latest-small: popularity, retrieval alone, and retrieval with DIN.

Every rating counts as an interaction. Each user's last moment is test and the one before it validation.
A method chooses among all films of the training log that the user has not rated before.
"""

import argparse
import os
import tempfile

import numpy as np
import pandas as pd

import keras_ctr as ctr

K = 10
SHORTLIST = 100
EMBEDDING_DIM = 32
NEGATIVES = 3
RANKER_EPOCHS = 3
ITEM_COLUMNS = ["item_id", "genres", "year"]
WHEN = {"user": "user_id", "time": "timestamp"}
HISTORIES = {"history": "item_id", "recent": "item_id"}


def make_schema(train: pd.DataFrame) -> ctr.Schema:
    columns = {
        "item_id": ctr.Categorical(),
        "genres": ctr.MultiValued(),
        "year": ctr.Numeric(bins=20),
        "history": ctr.History("item_id", max_length=20),
        "recent": ctr.History("item_id", max_length=3, sequence="recent"),
    }
    return ctr.Schema(columns).adapt(train)


def requests(earlier: pd.DataFrame, held_out: pd.DataFrame) -> pd.DataFrame:
    """A row a user: every earlier film as the history, and the held-out films as `wanted`."""
    users = ctr.data.latest_history(earlier, **WHEN, columns=HISTORIES, max_length=10_000)
    wanted = held_out["item_id"].astype(str).groupby(held_out["user_id"]).agg(set).rename("wanted")
    return users.join(wanted, on="user_id", how="inner")


def most_popular(train: pd.DataFrame, users: pd.DataFrame) -> list[list[str]]:
    ranked = train["item_id"].value_counts().index.to_numpy()
    return [ranked[~np.isin(ranked, seen)][:K].astype(str).tolist() for seen in users["history"]]


def per_user_metrics(lists: list[list[str]], users: pd.DataFrame) -> pd.DataFrame:
    gains = 1 / np.log2(np.arange(K) + 2)
    rows = []
    for items, wanted in zip(lists, users["wanted"], strict=True):
        hits = np.array([item in wanted for item in items])
        rows.append((hits.sum() / len(wanted), gains[: len(hits)] @ hits / gains[: len(wanted)].sum()))
    return pd.DataFrame(rows, columns=["recall", "ndcg"])


def train_two_stages(
    retriever, train: pd.DataFrame, users: pd.DataFrame, seed: int
) -> "ctr.retrieval.Recommender":
    """Trains DIN on new negatives each epoch, and keeps the epoch with the best validation nDCG."""
    schema = ctr.Schema.from_model(retriever)
    ranker = ctr.models.DIN(
        schema, embedding_dim=EMBEDDING_DIM, hidden_units=(128, 64), attention_units=(32,), use_softmax=True
    )
    ranker.get_layer("embedding").set_weights(retriever.get_layer("embedding").get_weights())
    ranker.compile(ctr.optimizers.LazyAdam(0.002), "binary_crossentropy")
    # Only the item vectors are frozen into a recommender, so this one follows the ranker's training.
    recommender = ctr.retrieval.Recommender(retriever, train, ranker=ranker, k=K, shortlist=SHORTLIST)
    best_ndcg, best_weights = -1.0, None
    for epoch in range(RANKER_EPOCHS):
        rows = ctr.data.sample_negatives(
            train,
            user="user_id",
            item="item_id",
            item_columns=ITEM_COLUMNS[1:],
            ratio=NEGATIVES,
            seed=seed * RANKER_EPOCHS + epoch,
        )
        ranker.fit(
            ctr.data.make_dataset(rows, schema, label="clicked", shuffle=True), shuffle=False, verbose=0
        )
        ndcg = per_user_metrics(recommender.recommend(users), users)["ndcg"].mean()
        print(f"DIN, epoch {epoch + 1}: validation nDCG {ndcg:.4f}", flush=True)
        if ndcg > best_ndcg:
            best_ndcg, best_weights = ndcg, ranker.get_weights()
    ranker.set_weights(best_weights)
    return recommender


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true", help="report on validation, to choose settings")
    options = parser.parse_args()
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import keras

    keras.utils.set_random_seed(options.seed)
    log = ctr.datasets.load_movielens("latest-small")[["user_id", "timestamp", *ITEM_COLUMNS]]
    train, valid, test = ctr.data.split_last(
        ctr.data.add_history(log, **WHEN, columns=HISTORIES, max_length=20), **WHEN
    )
    validation_users = requests(train, valid)
    users = validation_users if options.validation else requests(pd.concat([train, valid]), test)

    retriever = ctr.retrieval.TwoTower(
        make_schema(train), candidate_columns=ITEM_COLUMNS, embedding_dim=EMBEDDING_DIM, dropout=0.2
    )
    history = ctr.retrieval.fit(retriever, train, valid=valid, epochs=20, learning_rate=0.005, verbose=0)
    print("Retriever, validation loss by epoch:", np.round(history["val_loss"], 3), flush=True)
    both = train_two_stages(retriever, train, validation_users, options.seed)
    lists = {
        "Popularity": most_popular(train, users),
        "Retrieval alone": ctr.retrieval.Recommender(retriever, train, k=K).recommend(users),
        f"Retrieval of {SHORTLIST}, then DIN": both.recommend(users),
    }

    print(f"\n{len(users)} users; mean ± standard error over users")
    print(f"| Method | Recall@{K} | nDCG@{K} |\n|---|---|---|")
    for method, items in lists.items():
        metrics = per_user_metrics(items, users)
        print(
            f"| {method} |", *(f"{values.mean():.4f} ± {values.sem():.4f} |" for _, values in metrics.items())
        )

    with tempfile.TemporaryDirectory() as base, ctr.export.local_server(both.export(base).parent) as url:
        served = ctr.export.Client(url, "ctr").recommend(users)
    same = sum(ours == theirs for ours, theirs in zip(both.recommend(users), served, strict=True))
    print(f"\nThe export's `recommend` returns Python's list for {same} of {len(users)} users.")


if __name__ == "__main__":
    main()
