"""`keras-ctr export` and `keras-ctr serve`."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import keras_ctr as ctr
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option, split_commas
from keras_ctr.options import Tables


def export(
    run: options.RunDirectory,
    out: Annotated[
        str | None, option("The folder of versions. By default, DIR/serving.", metavar="DIR")
    ] = None,
    candidates: Annotated[
        list[str] | None,
        option(
            "The columns that differ between candidates in `rank`. By default, the item's.", metavar="A,B"
        ),
    ] = None,
    negative_sample_rate: Annotated[
        float | None,
        option("The share of non-clicks that the training file kept.", metavar="X"),
    ] = None,
    score: Annotated[
        str | None, option("Add the output `score`, such as 'clicked * price'.", metavar="FORMULA")
    ] = None,
    tables: Annotated[Tables | None, option("The type that embedding tables are stored in.")] = None,
    users: Annotated[
        bool | None, option("Whether a recommender's export holds its users' events.", show_default=False)
    ] = None,
    force: options.Force = False,
) -> None:
    """Export a run's model as the next version for TensorFlow Serving, and print its path.

    Later exports, updates and rollbacks keep the settings. An empty --score or --candidates drops one.
    """
    import_tensorflow_quietly()
    loaded, columns = ctr.Run.load(run), None if candidates is None else split_commas(candidates)
    print(
        loaded.export(
            out or run / "serving",
            candidate_columns=columns,
            negative_sample_rate=negative_sample_rate,
            score=score,
            tables=tables,
            users=users,
            force=force,
        )
    )


def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, an export, or a folder of exports.")],
    port: Annotated[
        int, option("The REST port; 0 takes any free one.", metavar="N", min=0, max=65535)
    ] = 8501,
    name: Annotated[str, option("The model's name in URLs.")] = "ctr",
    host: Annotated[
        str, option("The address. 0.0.0.0 starts TensorFlow Serving, if it is installed.", metavar="ADDRESS")
    ] = "127.0.0.1",
) -> None:
    """Serve a model over REST, with no authentication: by default with a preview, for this machine only."""
    with _versions_in(folder.expanduser()) as base:
        import_tensorflow_quietly()
        from keras_ctr.serving import server

        server.serve(base, name, port, host)


@contextlib.contextmanager
def _versions_in(folder: Path) -> Iterator[Path]:
    from keras_ctr.export.versions import find_versions
    from keras_ctr.runs.folder import RunFolder

    if (folder / "saved_model.pb").is_file():
        with tempfile.TemporaryDirectory() as base:
            number = folder.resolve().name
            Path(base, number if number.isdecimal() else "1").symlink_to(folder.resolve(), True)
            yield Path(base)
    elif (run := RunFolder(folder)).serving.is_dir():
        yield run.serving
    elif run.has_run():
        raise FileNotFoundError(f"{folder} has no export. Make one with `keras-ctr export {folder}`.")
    elif find_versions(folder):
        yield folder
    else:
        raise FileNotFoundError(f"{folder} is not a run, an export or a folder of numbered exports.")
