"""Training rows a second on a GPU, in float32 and both mixed policies, through `fit` with XLA.

    python -m benchmarks.gpu [--models AFM DIN] [--batch-size 16384]

It runs on TensorFlow, as in Colab, and with KERAS_BACKEND=jax. The workloads are the speed benchmark's.
"""

import argparse
import time

import keras
import numpy as np

import keras_ctr as ctr
from benchmarks.workloads import Workload, field_workload, history_workload

WORKLOADS = {
    "AFM": field_workload,
    "AutoInt": field_workload,
    "DIN": history_workload,
    "DIEN": history_workload,
}
POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")
STEPS, TIMED_EPOCHS = 20, 3


def measure(workload: Workload, schema: ctr.Schema, policy: str, batch_size: int) -> str:
    keras.config.set_dtype_policy(policy)
    keras.utils.set_random_seed(0)
    model = workload.build(schema)
    model.compile(ctr.optimizers.LazyAdam(), "binary_crossentropy", jit_compile=True)
    # The workload's ids run from 1, and a schema's values from 2.
    inputs = {schema.input_name(column): ids + (ids > 0) for column, ids in workload.ids.items()}
    batches = [
        keras.tree.map_structure(
            lambda x, at=start: keras.ops.array(x[at : at + batch_size]), (inputs, workload.labels[:, None])
        )
        for start in range(0, len(workload), batch_size)
    ]
    ends: list[float] = []
    history = model.fit(
        (batch for _ in range(TIMED_EPOCHS + 2) for batch in batches),
        steps_per_epoch=STEPS,
        epochs=1 + TIMED_EPOCHS,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))],
        shuffle=False,
        verbose=0,
    )
    if not model.jit_compile:
        raise RuntimeError("Keras turned XLA off.")
    return f"{len(workload) / np.median(np.diff(ends)):,.0f} (loss {history.history['loss'][-1]:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--batch-size", type=int, default=16_384)
    arguments = parser.parse_args()
    print(f"Keras {keras.__version__} on {keras.backend.backend()}, {keras.distribution.list_devices()}\n")
    print(f"| Model | {' | '.join(POLICIES)} |\n|---|---:|---:|---:|")
    for name in arguments.models:
        workload = WORKLOADS[name](name, STEPS * arguments.batch_size)
        schema = workload.schema()
        cells = [measure(workload, schema, policy, arguments.batch_size) for policy in POLICIES]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
