"""Mixed precision beside float32.

    python -m benchmarks.precision [models] [--models AFM DIN]
    python -m benchmarks.precision long
    python -m benchmarks.precision step

`models` gives each model's validation AUC under the three policies, from the same initial weights, on the
first 150 users of MovieLens latest-small. `long` trains FM for 20,000 steps on generated clicks, which takes
the loss scale up to where gradients overflow. `step` times a float16 step at two sizes of table.
"""

import argparse
import time

import keras
import numpy as np
import tensorflow as tf

import keras_ctr as ctr
from benchmarks.papers import paper_form

MODELS = ("FM", "AFM", "NFM", "DeepFM", "WideDeep", "DNN", "AutoInt", "DIN", "DIEN", "DRN")
POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")
LONG_STEPS, LONG_EPOCHS, LARGEST_GAP = 20_000, 10, 0.003
TABLE_ROWS, LARGEST_RATIO = (10_000, 2_000_000), 1.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=("models", "long", "step"), default="models")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    arguments = parser.parse_args()
    if arguments.part == "models":
        compare_models(arguments.models)
    elif not (train_long() if arguments.part == "long" else time_steps()):
        raise SystemExit("The result is outside its limit.")


def compare_models(names: list[str]) -> None:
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
        model, loss = paper_form(name, schema), "binary_crossentropy"
    model.compile(ctr.optimizers.LazyAdam(5e-3), loss)
    data = ctr.data.make_dataset(train, schema, label="clicked", batch_size=256, shuffle=True, seed=0)
    model.fit(data, shuffle=False, verbose=0)
    return ctr.evaluate(model, valid, label="clicked")["auc"]


def train_long() -> bool:
    """Whether float16 stays finite and ends near float32. Every batch repeats its popular ids."""
    batch_size = 32
    count = batch_size * LONG_STEPS // LONG_EPOCHS
    log = ctr.datasets.generate_clicks(count + 20_000)
    train, valid = log[:count], log[count:]
    schema = ctr.Schema.infer(train, exclude=["clicked", "timestamp"])
    print("| Policy | Steps | Skipped | Weights finite | Validation AUC |\n|---|---:|---:|---|---:|")
    aucs = []
    for policy in POLICIES[:2]:
        keras.mixed_precision.set_global_policy(policy)
        keras.utils.set_random_seed(0)
        model = paper_form("FM", schema, embedding_dim=4)
        model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy", steps_per_execution=100)
        data = ctr.data.make_dataset(
            train, schema, label="clicked", batch_size=batch_size, shuffle=True, seed=0
        )
        model.fit(data, epochs=LONG_EPOCHS, shuffle=False, verbose=0)
        skipped = LONG_STEPS - int(model.optimizer.iterations.numpy())
        is_finite = all(np.isfinite(weight).all() for weight in model.get_weights())
        aucs.append(ctr.evaluate(model, valid, label="clicked")["auc"] if is_finite else np.nan)
        print(f"| {policy} | {LONG_STEPS:,} | {skipped} | {is_finite} | {aucs[-1]:.4f} |", flush=True)
    return abs(aucs[1] - aucs[0]) <= LARGEST_GAP


def time_steps() -> bool:
    """Whether the float16 step is flat in the table's size. The sizes take turns, against drift."""
    keras.mixed_precision.set_global_policy("mixed_float16")
    print(f"| XLA | {' | '.join(f'{rows:,} rows' for rows in TABLE_ROWS)} | Ratio |\n|---|---:|---:|---:|")
    ratios = []
    for jit_compile in (False, True):
        timers = [_step_timer(rows, jit_compile) for rows in TABLE_ROWS]
        rounds = [[timer() for timer in timers] for _ in range(10)]
        small, large = np.median(rounds[1:], axis=0)  # the first round compiles
        ratios.append(large / small)
        print(f"| {jit_compile} | {small:.2f} ms | {large:.2f} ms | {ratios[-1]:.2f} |", flush=True)
    return max(ratios) <= LARGEST_RATIO


def _step_timer(table_rows: int, jit_compile: bool, fields: int = 4, batch_size: int = 256, steps: int = 20):
    """A function that trains FM on random ids, and returns the milliseconds of a step."""
    bins = table_rows // fields
    schema = ctr.Schema({f"field_{n}": ctr.Categorical(hash_bins=bins) for n in range(fields)})
    model = paper_form("FM", schema)
    model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy")
    model.optimizer.build(model.trainable_weights)
    step = tf.function(model.train_step, jit_compile=jit_compile, autograph=False)
    random = np.random.default_rng(0)

    def draw(low: int, high: int) -> tf.Tensor:
        return tf.constant(random.integers(low, high, batch_size, "int32"))

    def timer() -> float:
        batches = [({schema.input_name(c): draw(2, bins) for c in schema}, draw(0, 2)) for _ in range(steps)]
        start = time.perf_counter()
        losses = [step(batch)["loss"] for batch in batches]
        losses[-1].numpy()  # waits for a GPU
        return 1000 * (time.perf_counter() - start) / steps

    return timer


if __name__ == "__main__":
    main()
