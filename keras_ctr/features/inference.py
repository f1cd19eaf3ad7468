"""Guesses each column's kind from the first rows of a table."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.features.amounts import are_amounts, named_as_amount, named_as_code, words_of
from keras_ctr.features.column_checks import refuse_rounded_ids, warn_of_empty_column, warn_of_unique_columns
from keras_ctr.features.columns import (
    MAX_COLUMNS,
    Categorical,
    Column,
    History,
    MultiValued,
    Numeric,
    Text,
    Vector,
)
from keras_ctr.features.prose import is_prose
from keras_ctr.tables import Batch, Categories, Lists, Source, Table, open_table
from keras_ctr.tables.cells import NO_NUMBER, is_list, matches
from keras_ctr.tables.lists import PRINTED_LIST
from keras_ctr.tables.numbers import NUMBER, with_decimal_points
from keras_ctr.tables.source import find_columns
from keras_ctr.tables.times import is_time

SAMPLE_ROWS = 50_000
_SAMPLE_CELLS = 5_000_000
# In a smaller table most values are rare, and a minimum count would leave little to learn from.
_ROWS_FOR_MIN_COUNT = 1_000
_MAX_SIZE = 1_000_000
_HISTORY_WORDS = {
    "history",
    "hist",
    "seq",
    "sequence",
    "recent",
    "past",
    "previous",
    "last",
    "seen",
    "viewed",
}

# Numbers that cannot be read as they stand, such as 12,50 or 1,234.5 or $3 or 4.5%.
_DIGITS = r"\d+([.,]\d+)?|\d{1,3}([, '\x{a0}\x{202f}]\d{3})+([.,]\d+)?|\d{1,3}((\.\d{3})+,\d+|(\.\d{3}){2})"
_LIKE_A_NUMBER = rf"{NUMBER}|^[-+\x{{2212}}(]?([$€£¥] ?)?-?({_DIGITS})([ \x{{a0}}]?[%$€£¥])?\)?$"
# A vector as text: numbers in brackets, or at least three without. One of them has a fraction.
_ELEMENT = r"(np\.\w+\()?([-+]?[\d.]+([eE][-+]?\d+)?|(?i:nan|none|null))\)?"
_LIKE_A_VECTOR = rf"^\[\s*({_ELEMENT}[\s,]*)+\]$|^({_ELEMENT}[\s,;|]+){{2,}}{_ELEMENT}$"
_FRACTION = r"(^|[^\d.])\d*\.\d*[1-9]\d*([eE]-\d+|[eE]\+00)?($|[\s,;|)\]])"


def infer_columns(
    table: Table, *, exclude: Iterable[str], columns: Mapping[str, Column]
) -> dict[str, Column]:
    """Returns a kind for each column but those in `exclude`, taking the ones in `columns` as given."""
    source = open_table(table)
    derived = {name: kind for name, kind in columns.items() if getattr(kind, "sources", ())}
    columns = {name: kind for name, kind in columns.items() if name not in derived}
    brought = {name: kind for given in columns.values() for name, kind in given.companions().items()}
    columns, header = brought | columns, source.columns
    exclude = [exclude] if isinstance(exclude, str) else list(exclude)
    excluded = [header[position] for position in find_columns(exclude, header, source.name).values()]
    given = {header[position]: name for name, position in find_columns(columns, header, source.name).items()}
    names = [name for name in header if name not in excluded]
    if header and not 1 <= len(names) <= MAX_COLUMNS:
        raise ValueError(
            f"A schema holds 1 to {MAX_COLUMNS:,} columns, but {source.name} has {len(names):,} besides "
            f"{excluded}. Change what is excluded."
        )
    sample = next(source.batches(rows=min(SAMPLE_ROWS, _SAMPLE_CELLS // max(len(header), 1))))
    guessed = [name for name in names if name not in given]
    cells = _single_valued(sample, guessed)
    later = _first_filled(source, [name for name in cells if not cells[name].present().any()])
    targets = {column.of for column in columns.values() if isinstance(column, History)}

    kinds: dict[str, Column] = {}
    for name in names:
        if name in given:
            kinds[given[name]] = columns[given[name]]
        elif name in targets or isinstance(getattr(sample.cells[name], "dtype", None), pd.CategoricalDtype):
            kinds[name] = _categorical(sample)
        elif name in later:
            kinds[name] = _guess(later[name], name, _single_valued(later[name], [name]).get(name))
        else:
            kinds[name] = _guess(sample, name, cells.get(name))
    guesses = {name: kinds[name] for name in guessed}
    categorical = [name for name in cells if isinstance(kinds[name], Categorical)]
    for name in categorical:
        refuse_rounded_ids(sample, name)
    warn_of_unique_columns(source, sample, categorical)
    return kinds | ({} if targets else _histories(sample, guesses)) | derived


def _single_valued(sample: Batch, names: list[str]) -> dict[str, Categories]:
    cells = {}
    for name in names:
        with suppress(ValueError):  # If the column is used, `adapt` reports its faults.
            if not pa.types.is_nested(sample.arrow(name).type):
                cells[name] = sample.categories(name)
    return cells


def _first_filled(source: Source, names: list[str]) -> dict[str, Batch]:
    """For each of these columns, which start empty, the first rows among which it has a value."""
    found: dict[str, Batch] = {}
    for batch in source.batches(names, SAMPLE_ROWS) if names else ():
        cells = _single_valued(batch, waiting := [name for name in names if name not in found])
        found |= {name: batch for name in waiting if name not in cells or cells[name].present().any()}
        if len(found) == len(names):
            break
    return found


def _categorical(sample: Batch) -> Categorical:
    # Values seen once teach the embedding for unknown values, which every new id gets later.
    return Categorical(min_count=2 if len(sample) >= _ROWS_FOR_MIN_COUNT else 1, max_size=_MAX_SIZE)


def _multi_valued(sample: Batch, separator: str) -> MultiValued:
    return MultiValued(separator, min_count=_categorical(sample).min_count, max_size=_MAX_SIZE)


def _text(sample: Batch) -> Text:
    return Text(min_count=_categorical(sample).min_count, max_size=_MAX_SIZE)


def _named_as_history(name: str) -> bool:
    return not _HISTORY_WORDS.isdisjoint(words_of(name))


def _guess(sample: Batch, name: str, cells: Categories | None) -> Column:
    kind = sample.arrow(name).type
    if pa.types.is_duration(kind) or is_time(kind):
        return Numeric()
    if cells is None:
        return _guess_nested(sample, name)
    counts = np.bincount(cells.codes, minlength=len(cells.values)) * ~matches(cells.values, NO_NUMBER)
    if not cells.present().any():
        warn_of_empty_column(name)
        return Numeric() if named_as_amount(name) else _categorical(sample)

    def share(pattern: str) -> float:
        return counts[matches(cells.values, pattern)].sum() / max(counts.sum(), 1)

    # A version such as 10.12.14 looks like a date.
    is_version = named_as_code(name) and share(r"^\d\d[-.]\d\d[-.]\d\d$") > 0.5
    if not is_version and sample.holds_times(name):
        return Numeric()
    values = with_decimal_points(cells.values, sample.notation(name).decimal)
    numeric = matches(values, _LIKE_A_NUMBER)
    vectors = matches(values, _LIKE_A_VECTOR) & matches(values, _FRACTION) & ~numeric
    if counts[vectors].sum() > counts.sum() / 2:
        return Vector()
    prose = is_prose(cells.values)
    if share(PRINTED_LIST) > 0.5 or share(r"[^|]\|[^|]") > (0.5 if prose else 0.01):
        return _multi_valued(sample, "|")
    stray = ~numeric & (counts > 0)
    allowed_strays = max(counts.sum() // 5, 1 if counts.sum() > 2 else 0)
    if numeric.any() and counts[stray].sum() <= allowed_strays:
        if are_amounts(name, values.filter(numeric), counts[numeric]):
            return Numeric()  # Stray text does not make it a category: `adapt` reports that by row.
        return _categorical(sample)
    for separator in ",;":
        if share(separator) > 0.1 and _look_like_tags(sample.lists(name, separator), len(cells.values)):
            return _multi_valued(sample, separator)
    if share(" ") > 0.1 and _look_like_tags(words := sample.lists(name, " "), len(cells.values)):
        # The words of titles recombine too, but far less.
        recombine = 2 * len(words.items.values) <= len(cells.values)
        if recombine and (not prose or _named_as_history(name)):
            return _multi_valued(sample, " ")
    return _text(sample) if prose else _categorical(sample)


def _guess_nested(sample: Batch, name: str) -> Column:
    array = sample.arrow(name)
    if is_list(array.type) and pa.types.is_floating(array.type.value_type):
        numbers = array.flatten().to_numpy(zero_copy_only=False)
        if np.any(numbers[np.isfinite(numbers)] % 1):
            return Numeric() if pc.max(pc.list_value_length(array)).as_py() == 1 else Vector()
    return _multi_valued(sample, "|")


def _look_like_tags(lists: Lists, distinct_cells: int) -> bool:
    """Tags come in varying numbers and recombine, unlike the parts of "Paris, France"."""
    lengths = lists.lengths()
    return bool(np.ptp(lengths[lengths > 0])) and len(lists.items.values) < distinct_cells


def _histories(sample: Batch, kinds: Mapping[str, Column]) -> dict[str, Column]:
    """Finds lists that are named as a history and hold the values of a categorical column."""
    histories: dict[str, Column] = {}
    sequences: list[tuple[str, np.ndarray, set[str]]] = []
    for name, kind in kinds.items():
        if not isinstance(kind, MultiValued) or not _named_as_history(name):
            continue
        lists = sample.lists(name, kind.separator)
        target = _target(sample, name, lists.items, kinds)
        if target is None:
            continue
        for sequence, lengths, targets in sequences:  # noqa: B007 - the match is used below
            if target not in targets and np.array_equal(lengths, lists.lengths()):
                targets.add(target)
                break
        else:
            sequence = name if sequences else "default"
            sequences.append((sequence, lists.lengths(), {target}))
        histories[name] = History(target, sequence=sequence, separator=kind.separator)
    return histories


def _target(sample: Batch, name: str, items: Categories, kinds: Mapping[str, Column]) -> str | None:
    """Small integer ids of different things overlap, so a shared word in the names decides first."""
    words = {word.removesuffix("s") for word in words_of(name)} - {"id"}
    scores = {}
    for other, kind in kinds.items():
        if isinstance(kind, Categorical) and len(items.codes):
            values = sample.categories(other).values
            known = np.asarray(pc.is_in(items.values, values))
            if known[items.codes].mean() > 0.5:
                overlap = known.sum() / (len(values) + np.sum(~known))
                scores[other] = (not words.isdisjoint(words_of(other)), overlap)
    return max(scores, key=scores.__getitem__, default=None)
