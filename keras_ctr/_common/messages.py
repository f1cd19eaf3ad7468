"""What the library says to a user, who may be typing Python or a command."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

on_command_line = ContextVar("on_command_line", default=False)
verbose = ContextVar("verbose", default=True)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(message: str) -> None:
    """Prints progress on standard error. An escape code in a column name cannot steer the terminal."""
    if verbose.get():
        print(_CONTROL_CHARACTERS.sub("?", message), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a bar on a terminal, and gives the function that moves it on."""
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True)
    if not (verbose.get() and console.is_terminal):
        yield lambda steps: None
        return
    with rich.progress.Progress(console=console, transient=True) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))


def option(name: str, value: str | bool = "") -> str:
    """An option as this user would type it: `--task regression` or `task='regression'`."""
    if on_command_line.get():
        return f"--{name.replace('_', '-')} {'' if value is True else value}".rstrip()
    return f"{name}={value!r}" if value else f"{name}="


def options(*names: str) -> str:
    return f"{', '.join(map(option, names[:-1]))} and {option(names[-1])}"


def to_json(value: Any) -> str:
    """Strict JSON: an undefined metric is null, since few parsers take NaN."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)
