"""`keras-ctr evaluate` and `predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import keras_ctr as ctr
from keras_ctr._common.messages import say, to_json
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option, split_commas

if TYPE_CHECKING:
    from keras_ctr.tables import Source


def evaluate(
    run: options.RunDirectory,
    files: options.TableFiles,
    group: Annotated[
        str | None, option("Compute GAUC within this column. By default, the user.", metavar="COL")
    ] = None,
    by: Annotated[
        str | None, option("Give the metrics for each value of this column.", metavar="COL")
    ] = None,
    top: Annotated[
        int | None,
        option("Measure lists of this length against each user's next basket.", metavar="K", min=1),
    ] = None,
    behavior: options.Behavior = None,
    earlier: options.Earlier = None,
    join: options.Join = None,
    allow_unknown: options.AllowUnknown = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    time_format: options.TimeFormat = None,
    quoted: options.Quoted = None,
) -> None:
    """Measure a run's model on files of the kind it was trained on, and print the metrics as JSON."""
    if top and (by or not earlier):
        raise ValueError("--top needs the events that came before, with --earlier, and takes no --by.")
    loaded, source, before = open_run(run, files, earlier, join, options.file_options(locals()))
    if top and before:
        metrics = loaded.evaluate_top(
            source, earlier=before, k=top, allow_unknown=split_commas(allow_unknown)
        )
    else:
        metrics = loaded.evaluate(
            source,
            group=group,
            behavior=behavior_of(behavior, source),
            earlier=before,
            by=by,
            allow_unknown=split_commas(allow_unknown),
        )
    print(to_json(_plain(metrics)))


def _plain(metrics: Any) -> Any:
    if isinstance(metrics, dict):
        return {name: _plain(value) for name, value in metrics.items()}
    return metrics.to_dict("index") if hasattr(metrics, "columns") else metrics


def predict(
    run: options.RunDirectory,
    files: options.TableFiles,
    out: Annotated[
        Path | None, option("A .csv or .parquet file to write. By default, CSV is printed.", metavar="FILE")
    ] = None,
    keep: Annotated[
        list[str] | None, option("The columns to copy beside the score. By default, all.", metavar="A,B")
    ] = None,
    behavior: options.Behavior = None,
    earlier: options.Earlier = None,
    join: options.Join = None,
    allow_unknown: options.AllowUnknown = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    time_format: options.TimeFormat = None,
    quoted: options.Quoted = None,
) -> None:
    """Score each row of the files, in order."""
    from keras_ctr.cli.destination import check_destination, check_not_run_data
    from keras_ctr.cli.score_file import write_scores

    check_destination(out, [*files, *(join or ()), *(behavior or ()), *(earlier or ())])
    loaded, source, before = open_run(run, files, earlier, join, options.file_options(locals()))
    check_not_run_data(out, loaded)
    kept = source.columns if keep is None else split_commas(keep)
    next(source.batches(kept or None, rows=1))  # Refuses a misspelled column before the long part.
    scores = loaded.predict(
        source,
        behavior=behavior_of(behavior, source),
        earlier=before,
        allow_unknown=split_commas(allow_unknown),
    )
    name = "probability" if loaded.recipe.task == "binary" else "prediction"
    columns = (
        {name: scores}
        if scores.ndim == 1
        else {f"{label}_score": scores[label].to_numpy() for label in scores}
    )
    write_scores(source, kept, columns, out)
    if out is not None:
        say(f"Wrote {len(scores):,} scores to {out}.")


def open_run(
    path: Path, files: list[str], earlier: list[str] | None, join: list[str] | None, reading: dict[str, Any]
) -> "tuple[ctr.Run, Source, Source | None]":
    import_tensorflow_quietly()
    run = ctr.Run.load(path).join(join or [])
    kept = run.recipe.file_options
    if remembered := [name for name in kept if name not in (*reading, "settled")]:
        say(f"Reading with the run's {', '.join('--' + name.replace('_', '-') for name in remembered)}.")
    before = ctr.Files(earlier, **reading).like(kept) if earlier else None
    return run, ctr.Files(files, **reading).like(kept), before


def behavior_of(files: list[str] | None, rows: "Source") -> "Source | None":
    from keras_ctr.runs.tables import open_behavior

    return open_behavior(files, rows.options) if files else None
