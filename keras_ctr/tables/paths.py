"""Which files a path stands for, and what their names and folders say."""

import glob
import os
import re
import warnings
from pathlib import Path
from urllib.parse import unquote

PARQUET = (".parquet", ".parq", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
_IN_FOLDERS = (".csv", ".tsv", *PARQUET, *JSON_LINES)
_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_OTHER_FORMATS = r"\.(xls[xmb]?|ods|numbers|zip|tar|tgz|7z|rar|xz|json|feather|arrow|orc|avro|pkl|np[yz]|h5)"
_KEY_AND_VALUE = re.compile(r"([^=]+)=(.*)")


def expand(pattern: str) -> list[Path]:
    """The files of a path, folder or glob, in natural order."""
    if "://" in pattern:
        raise ValueError(f"{pattern} is a URL, and only local files are read. Download it first.")
    path = Path(pattern).expanduser()
    if path.is_dir():
        entries = _entries(path)
        paths = [entry for entry in entries if entry.is_file() and endings(entry)[0] in _IN_FOLDERS]
        if skipped := sorted(str(entry.relative_to(path)) for entry in {*entries} - {*paths}):
            warnings.warn(
                f"Not read from {pattern}: {', '.join(skipped[:10])} ({len(skipped)} in all). To choose the "
                f"files, pass a list or a glob such as {str(path / '**' / '*.csv')!r}.",
                stacklevel=3,
            )
    elif path.exists() and not path.is_file():
        raise ValueError(f"{pattern} is a pipe or a device, but a table is read often. Save it to a file.")
    else:
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))
        paths = [match for match in matches if match.is_file()]
    if not paths:
        raise FileNotFoundError(f"No CSV or Parquet file matches {pattern!r}. Check the working folder too.")
    for match in paths:
        if re.fullmatch(_OTHER_FORMATS, ending := endings(match)[0]):
            raise ValueError(
                f"{match.name} is a {ending} file. Save the table as CSV, Parquet or JSON lines (.jsonl), "
                "or read it with pandas and pass the DataFrame."
            )
    return sorted(paths, key=lambda match: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(match)))


def endings(path: Path) -> tuple[str, str | None]:
    """The ending that names a file's format, and its compression as Arrow calls it."""
    path = Path(path.name.lower().removesuffix(".snappy"))
    compression = _COMPRESSIONS.get(path.suffix)
    return Path(path.stem).suffix if compression else path.suffix, compression


def partition(folder: Path) -> dict[str, str]:
    """The cells that folders such as `day=mon` give to every row in them, as text: 007 keeps its zeros."""
    pairs = filter(None, map(_KEY_AND_VALUE.fullmatch, folder.absolute().parts))
    return {unquote(pair[1]): unquote(pair[2]).replace("__HIVE_DEFAULT_PARTITION__", "") for pair in pairs}


def shared_folder(patterns: list[str]) -> Path:
    """The part of the paths that says where the table is, and so holds none of its columns."""
    fixed = [re.sub(r"[^/\\]*[*?[].*", "", pattern) for pattern in patterns]
    return Path(os.path.commonpath([Path(path).expanduser().absolute() for path in fixed]))


def _entries(folder: Path) -> list[Path]:
    """The files in and below a folder, but for hidden ones, markers such as `_SUCCESS`, and saved runs."""
    entries = []
    for child in folder.iterdir():
        if child.name.startswith((".", "_")) and not (child.is_dir() and "=" in child.name):
            continue
        if not child.is_dir():
            entries.append(child)
        elif not (child / "run.json").exists() and not _is_shortcut(child):
            entries += _entries(child)
    return entries


def _is_shortcut(folder: Path) -> bool:
    """A link such as `latest`, to a folder beside or above it, would give the same rows again."""
    parent, target = folder.parent.resolve(), folder.resolve()
    return folder.is_symlink() and (target.is_relative_to(parent) or parent.is_relative_to(target))
