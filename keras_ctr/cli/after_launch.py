"""`keras-ctr update`, `compare` and `rollback`."""

from pathlib import Path
from typing import Annotated

import typer

import keras_ctr as ctr
from keras_ctr._common.messages import say
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly, print_table
from keras_ctr.cli.options import option, split_commas
from keras_ctr.cli.score import behavior_of, open_run
from keras_ctr.cli.train import print_results, printing_refused_run


def update(
    run: options.RunDirectory,
    files: options.TableFiles,
    out: Annotated[Path | None, option("The folder to publish in. By default, DIR.", metavar="DIR")] = None,
    behavior: options.Behavior = None,
    earlier: options.Earlier = None,
    allow_unknown: options.AllowUnknown = None,
    join: options.Join = None,
    forget_after: Annotated[
        int | None, option("Drop values that this many updates have not seen.", metavar="N", min=1)
    ] = None,
    epochs: Annotated[int, option("The most passes over the rows.", metavar="N", min=1)] = 5,
    learning_rate: Annotated[
        float | None, option("By default, half of training's.", metavar="X", min=0)
    ] = None,
    force: options.Force = False,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    time_format: options.TimeFormat = None,
    quoted: options.Quoted = None,
) -> None:
    """Go on training with new rows, and publish the result if it is fit to ship and no worse."""
    loaded, source, before = open_run(run, files, earlier, join, options.file_options(locals()))
    fitting = ctr.Fitting(epochs=epochs, patience=1, learning_rate=learning_rate)
    with printing_refused_run():
        newer = loaded.update(
            source,
            behavior=behavior_of(behavior, source),
            earlier=before,
            forget_after=forget_after,
            fitting=fitting,
            out=out or run,
            force=force,
            allow_unknown=split_commas(allow_unknown),
        )
    print_results(newer)


def compare(
    first: options.RunDirectory,
    second: Annotated[Path, typer.Argument(metavar="DIR", help="The run to set beside it.")],
    files: options.TableFiles,
    behavior: options.Behavior = None,
    earlier: options.Earlier = None,
    allow_unknown: options.AllowUnknown = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    time_format: options.TimeFormat = None,
    quoted: options.Quoted = None,
) -> None:
    """Measure two runs on the same rows, with a 95% interval for the second's figure less the first's."""
    loaded, source, before = open_run(first, files, earlier, None, options.file_options(locals()))
    table = loaded.compare(
        ctr.Run.load(second),
        source,
        behavior=behavior_of(behavior, source),
        earlier=before,
        allow_unknown=split_commas(allow_unknown),
    )
    rows = [["metric", str(first), str(second), "difference", "95% interval", "better"]]
    for metric, (old, new, difference, low, high) in table.iterrows():
        better = "unclear" if not low * high > 0 else second if (low > 0) == metric.endswith("auc") else first
        rows.append(
            [
                metric,
                f"{old:.4f}",
                f"{new:.4f}",
                f"{difference:+.4f}",
                f"{low:+.4f} to {high:+.4f}",
                str(better),
            ]
        )
    print_table(rows)


def rollback(
    run: options.RunDirectory,
    to: Annotated[int | None, option("The version. By default, the one before.", metavar="N", min=0)] = None,
    force: options.Force = False,
) -> None:
    """Go back to an earlier version of a run, and export it as the newest, which the server then loads."""
    import_tensorflow_quietly()
    restored = ctr.Run.rollback(run, to, force=force)
    say(f"Version {restored.origin['restores']} is in use again, as version {restored.version}.")
    print(run / "serving" / str(restored.version))
