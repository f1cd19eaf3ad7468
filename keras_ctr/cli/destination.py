"""Refuses an `--out` file that would take the place of the user's data or of a run's own file."""

import glob
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import keras_ctr as ctr
from keras_ctr.runs.folder import RunFolder
from keras_ctr.runs.tables import open_like, side_name, split_join

_SCORE_COLUMN = re.compile(r"(probability|prediction|(.*_)?score)_*")


def check_destination(out: Path | None, inputs: Sequence[str]) -> None:
    """Checks `out` against the paths, folders and globs that the command reads."""
    if out is None:
        return
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise ValueError(f"--out is {out}. Pass the name of a file that ends in .csv or .parquet.")
    if not out.parent.is_dir():
        raise FileNotFoundError(f"--out is {out}, but there is no folder {out.parent}. Create it first.")
    # By identity and not by name: links, and file systems that ignore case, give a file several.
    places = [path for path in (out, *out.resolve().parents) if path.exists()]
    for pattern in (Path(split_join(text)[0]).expanduser() for text in inputs):
        matches = [pattern] if pattern.exists() else map(Path, glob.glob(str(pattern), recursive=True))
        for match in matches:
            is_read = (
                match.is_file() or match == pattern
            )  # A glob does not enter the folders that it matches.
            if is_read and (any(map(match.samefile, places)) or _links_to(match, out)):
                raise ValueError(f"--out is {out}, which is among the files to score. Write somewhere else.")
    if owner := RunFolder.holding(out):
        raise ValueError(f"--out is {out}, which is a part of the run in {owner.path}. Write somewhere else.")


def _links_to(folder: Path, out: Path) -> bool:
    files = folder.rglob("*") if out.exists() and folder.is_dir() else ()
    return any(path.is_file() and path.samefile(out) for path in files)


def check_not_run_data(out: Path | None, run: "ctr.Run") -> None:
    """Refuses a file with the columns of the run's rows or of a side table, unless it ends in scores.

    That covers what the run was trained on even after a move, and for a run that was given a DataFrame.
    """
    if out is None or not out.exists():
        return
    recipe, schema = run.recipe, ctr.Schema.from_model(run.model)
    sides = [run.tables[side_name(number)] for number in range(len(recipe.joins))]
    needed = [
        n
        for n in schema.raw_columns
        if n not in {*recipe.histories, *recipe.lists} and not any(s.has(n) for s in sides)
    ]
    needed += filter(None, (recipe.user, recipe.item))
    without_names = {name: value for name, value in recipe.file_options.items() if name != "names"}
    for options in (without_names, recipe.file_options):
        try:
            with warnings.catch_warnings(action="ignore"):
                file = open_like(str(out), options)
                last = file.columns[-1]
        except (ValueError, IndexError):
            continue
        is_named = out.name == run.origin.get("data", {}).get("name")
        if _SCORE_COLUMN.fullmatch(last) and not is_named and not _reads(run, last):
            return
        if any(
            all(map(file.has, names)) for names in (needed or list(recipe.tasks), *(s.columns for s in sides))
        ):
            raise ValueError(
                f"--out is {out}, which holds data such as the run was trained on, and no scores. "
                "Write somewhere else, or delete it first."
            )


def _reads(run: "ctr.Run", column: str) -> bool:
    sides = (run.tables[side_name(number)] for number in range(len(run.recipe.joins)))
    is_own = column in ctr.Schema.from_model(run.model) or any(
        label.startswith(column) for label in run.recipe.tasks
    )
    return is_own or any(side.has(column) for side in sides)
