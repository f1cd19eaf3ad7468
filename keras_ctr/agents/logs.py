"""How the rows of a log make up requests."""

import numpy as np
import pandas as pd

from keras_ctr.tables import Batch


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
