"""`keras-ctr export` and `keras-ctr serve`."""

from typing import Annotated

from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option, split_commas
from keras_ctr.cli.run_folder import RunFolder
from keras_ctr.cli.settings import Recipe
from keras_ctr.features import Schema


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
        float, option("The share of non-clicks that the training file kept.", metavar="X")
    ] = 1.0,
) -> None:
    """Export a run's model as the next version for TensorFlow Serving, and print its path."""
    folder = RunFolder(run)
    recipe = folder.read_recipe()
    import_tensorflow_quietly()
    from keras_ctr.export import save

    model = folder.load_model()
    columns = split_commas(candidates) or candidate_columns(recipe, Schema.from_model(model))
    print(
        save(
            model, out or folder.serving, candidate_columns=columns, negative_sample_rate=negative_sample_rate
        )
    )


def serve(
    run: options.RunDirectory,
    port: Annotated[
        int, option("The REST port; 0 takes any free one.", metavar="N", min=0, max=65535)
    ] = 8501,
    name: Annotated[str, option("The model's name in URLs.")] = "ctr",
) -> None:
    """Serve a run over REST: with TensorFlow Serving if it is installed, or else with a local preview."""
    folder = RunFolder(run)
    if not folder.serving.is_dir():
        folder.read_recipe()
        raise FileNotFoundError(f"{run} has no export. Make one with `keras-ctr export {run}`.")
    import_tensorflow_quietly()
    from keras_ctr.export import server

    server.serve(folder.serving, name, port)


def candidate_columns(recipe: Recipe, schema: Schema) -> list[str] | None:
    """The item's columns, if that leaves any to describe the user."""
    columns = [name for name in (recipe.item, *recipe.item_columns) if name is not None and name in schema]
    return columns if 0 < len(columns) < len(schema) else None
