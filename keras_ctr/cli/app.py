"""The list of commands, and what the user sees when one fails."""

import os
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from keras_ctr._common import __version__
from keras_ctr._common.messages import on_command_line, say
from keras_ctr.cli.after_launch import compare, rollback, update
from keras_ctr.cli.demo import demo
from keras_ctr.cli.options import StrictCommand
from keras_ctr.cli.score import evaluate, predict, recommend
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
    update,
    compare,
    rollback,
    export,
    serve,
    simulate,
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
) -> None:
    """Train, compare, export and serve click-through-rate models. Start with `keras-ctr demo`."""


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
