"""`keras-ctr check`."""

from functools import partial
from typing import Annotated, Any

import typer

import keras_ctr as ctr
from keras_ctr._common.messages import say
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import Xla, option, split_commas
from keras_ctr.model_choice import MODELS, SEVERAL_TASKS
from keras_ctr.options import Precision, Task

_NAMES = [*MODELS, "drn"]
_LINE = "{:<14}{:<16}{:<5}{:>12}{:>15}{:>13}  {}"


def check(
    model: Annotated[list[str] | None, option("By default, all.", metavar="A,B")] = None,
    precision: Annotated[Precision, option("The one to compare with float32.")] = "auto",
    xla: Xla = None,
    batch_size: Annotated[int | None, option("By default, to suit the device.", metavar="N", min=16)] = None,
) -> None:
    """Train and time each model on this machine's device, and compare its scores with the CPU's."""
    names = [name.lower() for name in split_commas(model)] or _NAMES
    if unknown := [name for name in names if name not in _NAMES]:
        raise ValueError(f"--model got {unknown[0]!r}. The models are {', '.join(_NAMES)}.")
    import_tensorflow_quietly()
    from keras_ctr.training import device_check, hardware
    from keras_ctr.training.defaults import default_batch_size

    gpus = hardware.gpu_details()
    batch_size = batch_size or default_batch_size(1_000_000, on_gpu=bool(gpus))
    device = gpus[0].get("device_name", "a GPU") if gpus else "the CPU, since TensorFlow finds no GPU"
    say(f"Training on generated rows, in batches of {batch_size:,}, on {device}.")
    rows, schema = device_check.generated_rows(batch_size)
    print(_LINE.format("model", "precision", "XLA", "first step", "rows a second", "score error", "result"))
    failures = 0
    for name in names:
        task: Task = "regression" if name == "drn" else "binary"  # DRN gives a value, and no probability.
        for policy in dict.fromkeys(["float32", hardware.choose_precision(precision)]):
            try:
                found = device_check.check_model(partial(_build, name, schema), rows, policy, xla, task)
            except Exception as error:  # The other models may still work.
                cells, faults = [""] * 4, [f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"]
            else:
                speed = f"{found.first_step_seconds:.1f} s", f"{found.rows_a_second:,.0f}"
                cells, faults = ["yes" if found.xla else "no", *speed, f"{found.error:.0e}"], found.faults
            failures += bool(faults)
            print(_LINE.format(name, policy, *cells, " and ".join(faults) or "ok"), flush=True)
    if failures:
        say(f"{failures} check(s) failed. Train those models with --precision float32 or --no-xla.")
        raise typer.Exit(1)


def _build(name: str, schema: ctr.Schema) -> Any:
    from keras_ctr.training.device_check import LABELS

    if name == "drn":
        return ctr.models.DRN(schema, candidate_columns=["item_id", "category"])
    return getattr(ctr.models, MODELS[name])(schema, **({"tasks": LABELS} if name in SEVERAL_TASKS else {}))
