"""What the library says to a user, who may be typing Python or a command."""

import re
import sys
from contextvars import ContextVar

on_command_line = ContextVar("on_command_line", default=False)
verbose = ContextVar("verbose", default=True)

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(message: str) -> None:
    """Prints progress on standard error. An escape code in a column name cannot steer the terminal."""
    if verbose.get():
        print(_CONTROL_CHARACTERS.sub("?", message), file=sys.stderr, flush=True)


def option(name: str, value: str = "") -> str:
    """An option as this user would type it: `--task regression` or `task='regression'`."""
    if on_command_line.get():
        return f"--{name.replace('_', '-')} {value}".rstrip()
    return f"{name}={value!r}" if value else f"{name}="


def options(*names: str) -> str:
    return f"{', '.join(map(option, names[:-1]))} and {option(names[-1])}"
