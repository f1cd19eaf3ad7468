"""The list of commands, and what the user sees when one fails."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from keras_ctr._common import __version__
from keras_ctr._common.messages import on_command_line, say
from keras_ctr.cli.after_launch import compare, rollback, update
from keras_ctr.cli.check import check
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.demo import demo
from keras_ctr.cli.lists import recommend, similar
from keras_ctr.cli.options import StrictCommand
from keras_ctr.cli.score import evaluate, predict
from keras_ctr.cli.serving import export, serve
from keras_ctr.cli.simulate import simulate
from keras_ctr.cli.train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    train,
    evaluate,
    predict,
    recommend,
    similar,
    update,
    compare,
    rollback,
    export,
    serve,
    simulate,
    check,
):
    app.command(cls=StrictCommand)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"keras-ctr {__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
    modules: Annotated[
        list[str] | None,
        typer.Option(
            "--import", metavar="MODULE", help="A module or .py file that registers your own layers."
        ),
    ] = None,
) -> None:
    """Train, compare, export and serve click-through-rate models. Start with `keras-ctr demo`."""
    for module in modules or ():
        _import(module)


def _import(module: str) -> None:
    """Looks in the current folder first, as `python -m` does."""
    import_tensorflow_quietly()
    file = Path(module)
    folder, name = (file.parent, file.stem) if file.suffix == ".py" else (Path(), module)
    sys.path.insert(0, str(folder.resolve()))
    try:
        importlib.import_module(name)
    except ImportError as error:
        raise ValueError(f"--import {module} failed: {error}.") from error


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits: with 0 on success, 1 on failure and 2 on wrong usage."""
    os.environ.setdefault("MPLBACKEND", "agg")
    token = on_command_line.set(True)
    try:
        with warnings.catch_warnings():
            _show_warnings_plainly()
            app(arguments, prog_name="keras-ctr")
    except Exception as error:
        if os.environ.get("KERAS_CTR_DEBUG"):
            raise
        say(f"Error: {_describe(error)}")
        raise SystemExit(1) from None
    finally:
        on_command_line.reset(token)


def _show_warnings_plainly() -> None:
    shown = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in shown:  # A file is read once an epoch, and warns each time.
            shown.add(str(message))
            say(f"Warning: {message}")

    warnings.showwarning = show
    for for_developers in (DeprecationWarning, FutureWarning):
        warnings.simplefilter("ignore", for_developers)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | OSError):
        return str(error)
    if isinstance(error, MemoryError) or type(error).__name__ == "ResourceExhaustedError":
        return "Out of memory. Try a smaller --batch-size or --embedding-dim, or a larger --min-count."
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}\nSet KERAS_CTR_DEBUG=1 to see where this happened."
