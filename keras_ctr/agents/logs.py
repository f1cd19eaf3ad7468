"""A real log as requests, and played back in time order as if it were live traffic."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from keras_ctr.agents.traffic import Visit
from keras_ctr.tables import Batch, Table, open_table
from keras_ctr.tables.source import find_columns, fold


def users_of(batch: Batch, column: str) -> np.ndarray:
    """Each row's user, spelled as a category so that 7, 7.0 and "7" are one person."""
    users = batch.categories(column)
    if not (present := users.present()).all():
        raise ValueError(
            f"Column {column!r} names the user, but is empty in {batch.where(int(present.argmin()))}. "
            "Give anonymous visitors an id, such as that of their session."
        )
    return users.text().to_numpy(zero_copy_only=False)


def rows_by_request(users: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """The row numbers that share each user and time, earliest first."""
    codes = pd.factorize(users)[0]
    order = np.lexsort((codes, times))
    changes = (np.diff(times[order]) != 0) | (np.diff(codes[order]) != 0)
    return np.split(order, np.flatnonzero(changes) + 1)


class LogReplay:
    """Offers each logged request's rows as its candidates, and reveals the labels of the chosen ones only.

    This measures how well a policy re-ranks what was logged while it learns. It cannot show what users would
    have done with other items, nor whether they would have come back sooner.

    Args:
        log: A row an impression. Rows that share a user and a time are one request.
        user: The column of user ids.
        time: The column of times.
        label: The column of clicks, which no policy sees.
        candidate_columns: The columns that differ within a request. The others are its state.

    Examples:
        >>> log = {"user": [1, 1], "at": [60, 60], "item": ["a", "b"], "clicked": [0, 1]}
        >>> replay = LogReplay(log, user="user", time="at", label="clicked", candidate_columns=["item"])
        >>> visit = next(replay.visits())
        >>> replay.respond(visit, visit.candidates.tail(1))
        array([1])
    """

    def __init__(
        self, log: Table, *, user: str, time: str, label: str, candidate_columns: Iterable[str]
    ) -> None:
        source, columns = open_table(log), list(candidate_columns)
        if fold(label) in map(fold, columns):
            raise ValueError(f"The label {label!r} is among candidate_columns, where a policy would see it.")
        facts = [
            (users_of(b, user), b.times(time), b.labels(label)) for b in source.batches([user, time, label])
        ]
        self._users, self._times, self._clicks = map(np.concatenate, zip(*facts, strict=True))
        self._candidates = source.to_frame(columns).reset_index(drop=True)
        taken = find_columns([label, *columns], source.columns, source.name).values()
        others = [name for position, name in enumerate(source.columns) if position not in taken]
        self._states = {name: column.array for name, column in source.to_frame(others).items()}

    def visits(self) -> Iterator[Visit]:
        """Yield `(user, time, state, candidates)` for each request, earliest first."""
        for rows in rows_by_request(self._users, self._times):
            first = rows[0]
            state = {name: column[first] for name, column in self._states.items()}
            yield Visit(self._users[first], int(self._times[first]) / 1e9, state, self._candidates.take(rows))

    def respond(self, visit: Visit, items: pd.DataFrame) -> np.ndarray:
        """The logged click of each chosen row, which is found by its index."""
        if len(set(items.index) & set(visit.candidates.index)) != len(items):
            raise ValueError("Items must be distinct rows of the visit's candidates, with their index kept.")
        return self._clicks[items.index].astype(np.int64)
