"""`keras-ctr recommend` and `similar`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import keras_ctr as ctr
from keras_ctr._common.messages import say
from keras_ctr.cli import options
from keras_ctr.cli.console import import_tensorflow_quietly
from keras_ctr.cli.options import option, split_commas
from keras_ctr.cli.score import open_run

if TYPE_CHECKING:
    import pandas as pd

FILTERS = "Filters"
Texts = list[str] | None
K = Annotated[int, typer.Option("--k", "-k", help="Items in each list.", metavar="N", min=1)]
Out = Annotated[
    Path | None, option("A .csv or .parquet file to write. By default, CSV is printed.", metavar="FILE")
]
Where = Annotated[
    Texts, option("Only items with one of these values. Repeat it for more columns.", FILTERS, "COL=A,B")
]
Allow = Annotated[Texts, option("Only these items.", FILTERS, "A,B")]
Deny = Annotated[Texts, option("None of these items.", FILTERS, "A,B")]
AtMost = Annotated[Texts, option("At most N items of a list share a value of the column.", FILTERS, "COL=N")]


def recommend(
    run: options.RunDirectory,
    files: Annotated[
        Texts, typer.Argument(metavar="[EVENTS]...", help="What the users have done so far.")
    ] = None,
    users: Annotated[Texts, option("Users' ids, in place of EVENTS.", metavar="A,B")] = None,
    k: K = 10,
    out: Out = None,
    where: Where = None,
    allow: Allow = None,
    deny: Deny = None,
    at_most: AtMost = None,
    catalog: Annotated[
        Texts, option("The items on offer. By default, all that are known.", FILTERS, "FILE")
    ] = None,
    exclude_seen: Annotated[
        bool | None,
        typer.Option(
            "--exclude-seen/--allow-seen",
            help="By default, allowed if the log has repeats.",
            show_default=False,
        ),
    ] = None,
    join: options.Join = None,
    allow_unknown: options.AllowUnknown = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    encoding: options.Encoding = None,
    names: options.Names = None,
    dayfirst: options.Dayfirst = None,
    time_format: options.TimeFormat = None,
    quoted: options.Quoted = None,
) -> None:
    """Write each user's best items from the whole catalog, with their rank and score."""
    from keras_ctr.cli.destination import check_destination, check_not_run_data

    filters = _filters(k, where, allow, deny, at_most)
    check_destination(out, [*(files or ()), *(join or ()), *(catalog or ())])
    if files:
        loaded, source, _ = open_run(run, files, None, join, options.file_options(locals()))
    else:
        loaded, source = _load(run, join), None
    check_not_run_data(out, loaded)
    top = loaded.recommend(
        source,
        users=None if users is None else split_commas(users),
        catalog=options.one_or_all(catalog),
        exclude_seen=exclude_seen,
        allow_unknown=split_commas(allow_unknown),
        **filters,
    )
    _write(top, out)


def similar(
    run: options.RunDirectory,
    items: Annotated[Texts, option("The items. By default, the whole catalog.", metavar="A,B")] = None,
    k: K = 10,
    out: Out = None,
    where: Where = None,
    allow: Allow = None,
    deny: Deny = None,
    at_most: AtMost = None,
    join: options.Join = None,
) -> None:
    """Write the items that are most like each item, with their rank and score."""
    from keras_ctr.cli.destination import check_destination, check_not_run_data

    filters = _filters(k, where, allow, deny, at_most)
    check_destination(out, join or [])
    check_not_run_data(out, loaded := _load(run, join))
    _write(loaded.similar(None if items is None else split_commas(items), **filters), out)


def _load(run: Path, join: Texts) -> "ctr.Run":
    import_tensorflow_quietly()
    return ctr.Run.load(run).join(join or [])


def _filters(k: int, where: Texts, allow: Texts, deny: Texts, at_most: Texts) -> dict[str, Any]:
    wanted: dict[str, list[str]] = {}
    for column, _, values in (text.partition("=") for text in where or ()):
        if not values:
            raise typer.BadParameter(
                "It takes a column and values, as in category=shoes,hats.", param_hint="--where"
            )
        wanted.setdefault(column.strip(), []).extend(split_commas(values))
    limits = dict(text.partition("=")[::2] for text in split_commas(at_most))
    if not all(map(str.isdecimal, limits.values())):
        raise typer.BadParameter("It takes a column and a number, as in brand=2.", param_hint="--at-most")
    return {
        "k": k,
        "where": wanted,
        "allow": None if allow is None else split_commas(allow),
        "deny": split_commas(deny),
        "at_most": {column: int(count) for column, count in limits.items()},
    }


def _write(top: "pd.DataFrame", out: Path | None) -> None:
    from keras_ctr.cli.score_file import write_scores
    from keras_ctr.tables import open_table

    if top.empty:
        raise ValueError("No item passes the filters, so there is no list to write.")
    write_scores(open_table(top.iloc[:, :3]), list(top)[:3], {"score": top.iloc[:, 3].to_numpy()}, out)
    if out is not None:
        say(f"Wrote {len(top):,} recommendations to {out}.")
