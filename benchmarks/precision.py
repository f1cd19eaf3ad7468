"""Each model's validation AUC under float32 and both mixed policies, from the same initial weights.

The data is the first 150 users of MovieLens latest-small, with a random fifth held out.

    python -m benchmarks.precision [--models AFM DIN]
"""

import argparse

import keras

import keras_ctr as ctr

MODELS = ("FM", "AFM", "NFM", "DeepFM", "WideDeep", "DNN", "AutoInt", "DIN", "DIEN", "DRN")
POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    names = parser.parse_args().models

    ratings = ctr.datasets.load_movielens("latest-small").query("user_id <= 150")
    rows = ctr.data.add_history(
        ratings.assign(clicked=ratings["rating"] >= 4),
        user="user_id",
        time="timestamp",
        where="clicked",
        columns={"liked": "item_id"},
        max_length=10,
    )
    valid = rows.sample(frac=0.2, random_state=0)
    train = rows.drop(valid.index)
    columns = {"user_id": ctr.Categorical(), "item_id": ctr.Categorical(), "year": ctr.Numeric()}
    lists = {"genres": ctr.MultiValued(), "liked": ctr.History("item_id", 10)}
    schema = ctr.Schema(columns | lists).adapt(train)

    print(f"{len(train):,} training and {len(valid):,} validation rows\n")
    print(f"| Model | {' | '.join(POLICIES)} | Largest gap |\n|---|---|---|---|---|")
    for name in names:
        aucs = [_validation_auc(name, policy, schema, train, valid) for policy in POLICIES]
        cells = [*aucs, max(abs(auc - aucs[0]) for auc in aucs)]
        print(f"| {name} | {' | '.join(f'{cell:.4f}' for cell in cells)} |", flush=True)


def _validation_auc(name: str, policy: str, schema: ctr.Schema, train, valid) -> float:
    keras.mixed_precision.set_global_policy(policy)
    keras.utils.set_random_seed(0)
    if name == "DRN":  # With no discount, a Q-value is the expected click.
        model, loss = ctr.models.DRN(schema, candidate_columns=["item_id", "year", "genres"]), "mse"
    else:
        model, loss = getattr(ctr.models, name)(schema), "binary_crossentropy"
    model.compile(ctr.optimizers.LazyAdam(5e-3), loss)
    data = ctr.data.make_dataset(train, schema, label="clicked", batch_size=256, shuffle=True, seed=0)
    model.fit(data, shuffle=False, verbose=0)
    return ctr.evaluate(model, valid, label="clicked")["auc"]


if __name__ == "__main__":
    main()
