"""Questions of notation that one batch of rows may leave open, answered once for a whole table."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from keras_ctr.tables.batch import Batch
from keras_ctr.tables.cells import is_text
from keras_ctr.tables.notation import Evidence
from keras_ctr.tables.numbers import find_decimal_point
from keras_ctr.tables.times import find_day_order, holds_times

# Each finds the first cell that answers its question, and returns its position and the answer.
_FINDERS: dict[str, Callable[[pa.Array], tuple[int, bool] | None]] = {
    "dayfirst": find_day_order,
    "decimal_point": find_decimal_point,
}


def settle(
    question: str, column: str, batches: Callable[..., Iterator[Batch]], remembered: Mapping[str, bool]
) -> Evidence | None:
    """Asks the column's own cells, what a run remembers of it, the other columns, and the run's others.

    Args:
        question: "dayfirst" or "decimal_point".
        column: The column that needs the answer.
        batches: Reads the given columns of the table, or all of them.
        remembered: The answer for each column of the table that a run was trained on.
    """
    if own := _first_evidence(question, batches([column]), own=True):
        return own
    if column in remembered:
        return Evidence(remembered[column])
    if other := _first_evidence(question, batches(), own=False):
        return other
    answers = set(remembered.values())
    return Evidence(answers.pop()) if len(answers) == 1 else None


def merge_settled(*options: Mapping[str, Any]) -> dict[str, Any]:
    """The `settled` entries of several tables' options as one, in which a later answer wins."""
    settled: dict[str, dict[str, bool]] = {}
    for one in options:
        for question, answers in one.get("settled", {}).items():
            settled[question] = settled.get(question, {}) | answers
    return {"settled": settled} if settled else {}


def _first_evidence(question: str, batches: Iterable[Batch], own: bool) -> Evidence | None:
    for batch in batches:
        for column in batch.cells:
            with suppress(ValueError):  # A column that cannot be read is reported if it is used.
                cells = batch.arrow(column)
                found = _FINDERS[question](cells) if is_text(cells.type) else None
                # Another column's 14.2.10 may be a version.
                if found and (own or question != "dayfirst" or holds_times(cells)):
                    row, answer = found
                    return Evidence(answer, f"{batch.where(row)} holds {cells[row].as_py()!r}" if own else "")
    return None
