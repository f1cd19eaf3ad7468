"""Keeps copies of training rows out of the validation and test rows that the user gives."""

from collections.abc import Mapping, Sequence

import numpy as np

from keras_ctr._common.messages import option
from keras_ctr.features.sample import Kinds, as_outcomes, batch_rows, comparable, row_keys
from keras_ctr.tables import Source

_NOTICEABLE = 0.01
_LEAST_FRESH = 0.1


def without_overlap(
    given: Mapping[str, Source], kinds: Kinds, labels: Sequence[str], has_copies: bool
) -> tuple[dict[str, Source], list[str]]:
    """Returns the tables with no row in two of them, and a sentence for each change.

    Where few columns make equal rows natural, a fresh row has an equal among the training rows as often as a
    training row has one among the others. Such tables stay as they are.

    Args:
        given: The "train" rows, and any "valid" and "test" rows.
        kinds: The columns in which copies agree.
        labels: The label columns, in which they agree too.
        has_copies: Whether the training rows hold copies themselves.
    """
    sources, notes = dict(given), list[str]()
    kinds = {name: kind for name, kind in kinds.items() if all(each.has(name) for each in given.values())}
    if len(given) == 1 or not kinds:
        return sources, notes
    keys = {name: _keys(source, kinds, labels) for name, source in given.items()}
    counts = np.unique(keys["train"], return_counts=True)[1]
    natural = 0.0 if has_copies else counts[counts > 1].sum() / counts.sum()

    def overlap(name: str, other: str) -> np.ndarray | None:
        shared = np.isin(keys[name], keys[other])
        noise = np.sqrt(natural * (1 - natural) * (1 / len(shared) + 2 / counts.sum()))
        return shared if shared.mean() > natural + _NOTICEABLE + 4 * noise else None

    def keep(name: str, rows: np.ndarray) -> None:
        sources[name], keys[name] = sources[name].subset(rows.__getitem__), keys[name][rows]

    for name in (name for name in given if name != "train"):
        if (shared := overlap(name, "train")) is not None:
            found = f"{shared.sum():,} of the {len(shared):,} rows of {option(name)} are also training rows"
            if 1 - shared.mean() < _LEAST_FRESH:
                raise ValueError(
                    f"{found}, so they would measure the model's memory.\nPass other rows, or drop "
                    f"{option(name)} to have some held out."
                )
            keep(name, ~shared)
            notes.append(f"{found}, and are not measured on.")
    if len(given) == 3 and (shared := overlap("test", "valid")) is not None:
        keep("valid", ~np.isin(keys["valid"], keys["test"]) | (keys["valid"] % 2 == 0))
        keep("test", ~shared | (keys["test"] % 2 == 1))
        notes.append(
            f"{shared.sum():,} rows are in both {option('valid')} and {option('test')}, so each gets half."
        )
    return sources, notes


def _keys(source: Source, kinds: Kinds, labels: Sequence[str]) -> np.ndarray:
    parts = []
    for batch in source.batches([*kinds, *labels], batch_rows(kinds)):
        cells = [comparable(batch, name, kind) for name, kind in kinds.items()]
        parts.append(row_keys([*cells, *(as_outcomes(batch.label_numbers(label)) for label in labels)]))
    return np.concatenate(parts)
