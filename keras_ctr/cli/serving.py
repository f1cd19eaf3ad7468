"""`keras-ctr export` and `keras-ctr serve`."""

from typing import Annotated

import keras_ctr as ctr
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option, split_commas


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
            force=force,
        )
    )


def serve(
    run: options.RunDirectory,
    port: Annotated[
        int, option("The REST port; 0 takes any free one.", metavar="N", min=0, max=65535)
    ] = 8501,
    name: Annotated[str, option("The model's name in URLs.")] = "ctr",
    host: Annotated[
        str, option("The address. 0.0.0.0 starts TensorFlow Serving, if it is installed.", metavar="ADDRESS")
    ] = "127.0.0.1",
) -> None:
    """Serve a run over REST, with no authentication: by default with a preview, for this machine only."""
    from keras_ctr.runs.folder import RunFolder

    folder = RunFolder(run)
    if not folder.serving.is_dir():
        folder.read_recipe()
        raise FileNotFoundError(f"{run} has no export. Make one with `keras-ctr export {run}`.")
    import_tensorflow_quietly()
    from keras_ctr.serving import server

    server.serve(folder.serving, name, port, host)
