"""`keras-ctr evaluate` and `keras-ctr predict`."""

from pathlib import Path
from typing import Annotated, Any

import keras_ctr as ctr
from keras_ctr._common.messages import say
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option, split_commas


def evaluate(
    run: options.RunDirectory,
    files: options.TableFiles,
    group: Annotated[
        str | None, option("Compute GAUC within this column. By default, the user.", metavar="COL")
    ] = None,
    earlier: options.Earlier = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    quoted: options.Quoted = None,
) -> None:
    """Measure a run's model on files of the kind it was trained on, and print the metrics as JSON."""
    reading = options.file_options(locals())
    loaded, source, before = _open(run, files, earlier, reading)
    from keras_ctr.training.run_folder import to_json

    print(to_json(loaded.evaluate(source, group=group, earlier=before)))


def predict(
    run: options.RunDirectory,
    files: options.TableFiles,
    out: Annotated[
        Path | None, option("A .csv or .parquet file to write. By default, CSV is printed.", metavar="FILE")
    ] = None,
    keep: Annotated[
        list[str] | None, option("The columns to copy beside the score. By default, all.", metavar="A,B")
    ] = None,
    earlier: options.Earlier = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    quoted: options.Quoted = None,
) -> None:
    """Score each row of the files, in order."""
    from keras_ctr.cli.score_file import check_destination, write_scores

    check_destination(out, [*files, *filter(None, [earlier])])
    reading = options.file_options(locals())
    loaded, source, before = _open(run, files, earlier, reading)
    kept = source.columns if keep is None else split_commas(keep)
    next(source.batches(kept or None, rows=1))  # Refuses a misspelled column before the long part.
    scores = loaded.predict(source, earlier=before)
    write_scores(source, kept, "probability" if loaded.recipe.task == "binary" else "prediction", scores, out)
    if out is not None:
        say(f"Wrote {len(scores):,} scores to {out}.")


def _open(
    path: Path, files: list[str], earlier: str | None, reading: dict[str, Any]
) -> "tuple[ctr.Run, ctr.Files, ctr.Files | None]":
    import_tensorflow_quietly()
    run = ctr.Run.load(path)
    if remembered := [name for name in run.recipe.file_options if name not in reading]:
        say(f"Reading with the run's {', '.join(f'--{name}' for name in remembered)}.")
    reading = run.recipe.file_options | reading
    return run, ctr.Files(files, **reading), None if earlier is None else ctr.Files(earlier, **reading)
