"""Arguments and options that several commands share."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

READING = "Reading ambiguous CSV files"


class StrictCommand(TyperCommand):
    """Refuses two values for an option that takes one, where the last would win in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        last, _, order = self.make_parser(ctx).parse_args(list(args))
        for option in order:
            if order.count(option) > 1 and not option.multiple and not _repeats_itself(option, args, last):
                names = " or ".join([*option.opts, *option.secondary_opts])
                raise typer.BadParameter("It is given twice, but takes one value.", ctx, param_hint=names)
        return super().parse_args(ctx, args)


def _repeats_itself(option: Any, args: list[str], last: dict[str, Any]) -> bool:
    if option.is_flag:
        return not ({*option.opts} & {*args} and {*option.secondary_opts} & {*args})
    words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--") else [arg])]
    return all(value == last[option.name] for flag, value in pairwise(words) if flag in option.opts)


def option(help: str, panel: str | None = None, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=panel, metavar=metavar, **settings)


def split_commas(values: list[str] | str | None) -> list[str]:
    """Reads a list that was given as `--exclude a,b`, as `--exclude a --exclude b`, or not at all."""
    joined = values if isinstance(values, str) else ",".join(values or ())
    return [value.strip() for value in joined.split(",") if value.strip()]


def one_or_all(paths: list[str] | None) -> str | list[str] | None:
    """The table of an option that may be repeated."""
    return paths[0] if paths and len(paths) == 1 else paths or None


RunDirectory = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `train` wrote.")]
TableFiles = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="CSV or Parquet files, a glob, or a folder of them.")
]
Earlier = Annotated[
    list[str] | None,
    option("For a run on an event log: events that it has not seen, for the histories.", metavar="FILE"),
]
Behavior = Annotated[
    list[str] | None, option("A second log, of what users did. Rows get its earlier events.", metavar="FILE")
]
AllowUnknown = Annotated[
    list[str] | None, option("Columns whose values are meant to be new to the model.", metavar="A,B")
]
Join = Annotated[
    list[str] | None, option("A newer copy of a side table that the run was trained with.", metavar="FILE")
]
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Publish even a model that is unfit, or that breaks the live one's callers."
    ),
]
Xla = Annotated[
    bool | None,
    typer.Option("--xla/--no-xla", help="Compile the step. By default, on one GPU.", show_default=False),
]
Separator = Annotated[str | None, option("The character between cells.", READING, "CHAR")]
Decimal = Annotated[str | None, option("The decimal mark: ',' reads 1.234,5.", READING, "CHAR")]
Encoding = Annotated[str | None, option("Such as cp1252 or utf-16. By default, UTF-8.", READING, "NAME")]
Names = Annotated[list[str] | None, option("The column names of a file with no header.", READING, "A,B")]
Dayfirst = Annotated[
    bool | None,
    typer.Option(
        "--dayfirst/--monthfirst", help="How to read 01/02/2026.", rich_help_panel=READING, show_default=False
    ),
]
TimeFormat = Annotated[str | None, option("For unusual times, such as %y%m%d%H.", READING, "FORMAT")]
Quoted = Annotated[
    bool | None,
    typer.Option(
        "--quoted/--unquoted",
        help="Whether quotes enclose cells.",
        rich_help_panel=READING,
        show_default=False,
    ),
]


def file_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of a command's arguments that the user gave and that `Files` takes."""
    plain = ("separator", "decimal", "encoding", "dayfirst", "time_format", "quoted")
    given = {name: arguments[name] for name in plain}
    given["names"] = split_commas(arguments["names"]) or None
    return {name: value for name, value in given.items() if value is not None}
