"""Mixed precision beside float32 on this machine's accelerator, under any Keras backend.

    KERAS_BACKEND=jax python -m benchmarks.accelerator [--models AFM DIN] [--batch-size 4096]

Each model has its defaults, and trains through `model.fit` on generated rows that are encoded already, so
TensorFlow need not be installed. The speed is that of the faster epoch after the first, which compiles.
"""

import argparse
import time

import keras
import numpy as np
from sklearn.metrics import roc_auc_score

import keras_ctr as ctr
from benchmarks.workloads import Workload, field_workload, history_workload

MODELS = ("TabM", "AFM", "AutoInt", "DIN", "DIEN")
POLICIES = ("float32", "mixed_bfloat16", "mixed_float16")
STEPS, HELD_OUT_BATCHES, EPOCHS = 100, 10, 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batch-size", type=int, default=4096)
    options = parser.parse_args()
    print("| Model | Policy | Rows a second | First epoch | Held-out AUC |\n|---|---|---:|---:|---:|")
    for name in options.models:
        generate = history_workload if name in ("DIN", "DIEN") else field_workload
        workload = generate(name, (STEPS + HELD_OUT_BATCHES) * options.batch_size)
        schema = workload.schema()
        inputs = {schema.input_name(column): ids + (ids > 0) for column, ids in workload.ids.items()}
        labels = _learnable_labels(workload)
        for policy in POLICIES:
            keras.config.set_dtype_policy(policy)
            keras.utils.set_random_seed(0)
            seconds, auc = _train(getattr(ctr.models, name)(schema), inputs, labels, options.batch_size)
            speed = STEPS * options.batch_size / min(seconds[1:])
            print(f"| {name} | {policy} | {speed:,.0f} | {seconds[0]:.0f} s | {auc:.4f} |", flush=True)


def _learnable_labels(workload: Workload) -> np.ndarray:
    """Each id of a column with few of them moves the odds by its own amount."""
    random = np.random.default_rng(1)
    effects = [
        random.normal(size=size + 1)[workload.ids[column]]
        for column, size in workload.sizes.items()
        if size < 1000
    ]
    return (random.logistic(np.sum(effects, axis=0) / len(effects) ** 0.5 - 1) > 0).astype("float32")


def _train(model: keras.Model, inputs: dict, labels: np.ndarray, size: int) -> tuple[list[float], float]:
    """Each epoch's seconds, and the AUC after the first, before the rare ids are learned by heart."""
    cut, seconds, aucs = STEPS * size, [], []
    train, held_out = ({name: ids[rows] for name, ids in inputs.items()} for rows in np.s_[:cut, cut:])
    model.compile(ctr.optimizers.LazyAdam(3e-3), "binary_crossentropy", jit_compile=True)
    for _ in range(EPOCHS):
        started = time.perf_counter()
        model.fit(train, labels[:cut], batch_size=size, shuffle=False, verbose=0)
        seconds.append(time.perf_counter() - started)
        aucs.append(roc_auc_score(labels[cut:], model.predict(held_out, batch_size=size, verbose=0)))
    return seconds, aucs[0]


if __name__ == "__main__":
    main()
