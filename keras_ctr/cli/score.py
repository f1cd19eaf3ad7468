"""`keras-ctr evaluate` and `keras-ctr predict`."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly, say
from keras_ctr.cli.options import option, split_commas
from keras_ctr.cli.run_folder import RunFolder, to_json
from keras_ctr.cli.settings import Recipe
from keras_ctr.features import Schema

if TYPE_CHECKING:
    from keras_ctr.tables import Source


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
) -> None:
    """Measure a run's model on files of the kind it was trained on, and print the metrics as JSON."""
    reading = options.file_options(separator, decimal, encoding, names, dayfirst)
    recipe, model, source, before = _open(run, files, earlier, reading)
    from keras_ctr import evaluation

    rows = _model_rows(recipe, model, source, before, labelled=True, extra=[group] if group else [])
    metrics = evaluation.evaluate(
        model, rows, label=recipe.label, group=group or recipe.user, weight=recipe.weight
    )
    print(to_json(metrics))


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
) -> None:
    """Score each row of the files, in order."""
    from keras_ctr.cli.score_file import check_destination, write_scores

    check_destination(out, [*files, *filter(None, [earlier])])
    reading = options.file_options(separator, decimal, encoding, names, dayfirst)
    recipe, model, source, before = _open(run, files, earlier, reading)
    from keras_ctr import evaluation

    kept = source.columns if keep is None else split_commas(keep)
    next(source.batches(kept or None, rows=1))  # Refuses a misspelled column before the long part.
    scores = evaluation.predict(model, _model_rows(recipe, model, source, before, labelled=False, extra=[]))
    write_scores(source, kept, "probability" if recipe.task == "binary" else "prediction", scores, out)
    if out is not None:
        say(f"Wrote {len(scores):,} scores to {out}.")


def _open(
    run: Path, files: list[str], earlier: str | None, reading: dict[str, Any]
) -> "tuple[Recipe, Any, Source, Source | None]":
    folder = RunFolder(run)
    recipe = folder.read_recipe()
    if earlier is not None and not recipe.is_event_log:
        raise ValueError(f"--earlier fills histories, but {run} was not trained on an event log. Drop it.")
    from keras_ctr.tables import Files

    if remembered := [name for name in recipe.file_options if name not in reading]:
        say(f"Reading with the run's {', '.join(f'--{name}' for name in remembered)}.")
    reading = recipe.file_options | reading
    source, before = Files(files, **reading), None if earlier is None else Files(earlier, **reading)
    import_tensorflow_quietly()
    return recipe, folder.load_model(), source, before


def _model_rows(
    recipe: Recipe,
    model: Any,
    source: "Source",
    earlier: "Source | None",
    *,
    labelled: bool,
    extra: list[str],
) -> "Source":
    if not recipe.is_event_log:
        return source
    from keras_ctr.cli import event_rows

    if earlier is None and recipe.histories:
        if not labelled and event_rows.lacks_clicks(recipe, source):
            warnings.warn(
                f"{source.name} has no column {recipe.label!r}, so every history of clicks is empty. "
                "Pass the log of past events with --earlier.",
                stacklevel=2,
            )
        else:
            say(f"Histories come from {source.name} alone. --earlier adds older events.")
    columns = [*Schema.from_model(model), *extra]
    rows = event_rows.make_rows(recipe, columns, [source], earlier=earlier, labelled=labelled)
    return event_rows.as_source(rows, source)
