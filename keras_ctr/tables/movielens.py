"""The files of MovieLens-1M and -10M, which have no header and `::` between their cells."""

import io
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_ctr.tables.source import Piece

_HEADERS = {
    "ratings.dat": ["user_id", "movie_id", "rating", "timestamp"],
    "users.dat": ["user_id", "gender", "age", "occupation", "zip_code"],
    "movies.dat": ["movie_id", "title", "genres"],
}


def is_movielens(path: Path) -> bool:
    if path.name.lower() not in _HEADERS:
        return False
    with path.open("rb") as file:
        return b"::" in file.readline(1000)


class MovieLensFile:
    def __init__(self, opened: Callable[[], pa.NativeFile], path: Path, encoding: str | None) -> None:
        self._opened, self._name, self._encoding = opened, path.name, encoding or "latin-1"
        self.header = _HEADERS[path.name.lower()]

    def pieces(self, positions: Mapping[str, int]) -> Iterator[Piece]:
        start = 1
        with io.TextIOWrapper(self._opened(), self._encoding) as file:
            while lines := file.readlines(4 << 20):
                text = pc.utf8_trim_whitespace(pa.array(lines))
                filled = np.asarray(pc.not_equal(text, ""))
                rows, numbers = pc.split_pattern(text.filter(filled), "::"), start + np.flatnonzero(filled)
                if (ragged := pc.list_value_length(rows).to_numpy() != len(self.header)).any():
                    raise ValueError(
                        f"Row {numbers[ragged][0]} of {self._name} lacks the {len(self.header)} cells of a "
                        f"MovieLens file: {'::'.join(self.header)}. Complete or drop the row."
                    )
                yield {name: pc.list_element(rows, at) for name, at in positions.items()}, numbers
                start += len(lines)
