"""Encoded rows, kept in memory while they are few and in a temporary file beyond that."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

MEMORY_BYTES = 64 << 20
POOL_BYTES = 32 << 20
PIECES_PER_POOL = 2048

_ROWS_IN_CACHE = 4096


def _cells(matrix: np.ndarray) -> np.ndarray:
    """A view with each row as one item, which NumPy copies several times faster than a short row."""
    return matrix.view(f"V{4 * matrix.shape[1]}")


def _copy(sources: list[np.ndarray], targets: list[np.ndarray]) -> None:
    pairs = list(zip(map(_cells, sources), map(_cells, targets), strict=True))
    for start in range(0, len(sources[0]), _ROWS_IN_CACHE):
        for source, target in pairs:
            target[start : start + _ROWS_IN_CACHE] = source[start : start + _ROWS_IN_CACHE]


def _joined(columns: list[np.ndarray]) -> np.ndarray:
    widths = [column.shape[1] for column in columns]
    rows = np.empty((len(columns[0]), sum(widths)), np.int32)
    _copy([np.ascontiguousarray(column) for column in columns], _parts(rows, widths))
    return rows


def _parts(rows: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(widths)[:-1], axis=1)


class Spool:
    """Rows of 4-byte words, read back a pool at a time, in order or shuffled.

    A shuffled pool is made of small pieces from all over the table and then mixed, so it is a fair
    sample even of a file that is sorted by time or label.

    Args:
        batches: For each batch, the same int32 or float32 arrays of shape `(rows,)` or `(rows, width)`.
            Widths may differ between batches, and are padded with zeros to the widest.
    """

    def __init__(self, batches: Iterable[list[np.ndarray]]) -> None:
        self._lock = threading.Lock()
        self._file = self._new_file()
        shapes = []
        for arrays in batches:
            columns = [array.reshape(len(array), -1).view(np.int32) for array in arrays]
            shapes.append((len(arrays[0]), [column.shape[1] for column in columns]))
            self._write(_joined(columns))
        self.rows = sum(rows for rows, _ in shapes)
        self.widths: list[int] = np.max([widths for _, widths in shapes], axis=0).tolist()
        if any(widths != self.widths for _, widths in shapes):
            for block in self._widened(shapes):
                self._write(block)
        self._pool_rows = min(self.rows, max(1, POOL_BYTES // (4 * sum(self.widths))))
        self.pools = -(-self.rows // self._pool_rows)
        # Pools of equal size, or a small last one would be a poor sample.
        self._pool_rows = -(-self.rows // self.pools)
        self._piece_rows = max(1, self._pool_rows // PIECES_PER_POOL)
        self._order: tuple[tuple[int, int] | None, list[np.ndarray]] = (None, [])

    def pool(self, number: int) -> np.ndarray:
        """One pool of consecutive rows."""
        return self._read([number * self._pool_rows], self._pool_rows)

    def shuffled_pool(self, number: int, seed: int, epoch: int) -> np.ndarray:
        """One pool of a shuffled epoch. Together an epoch's pools hold each row once."""
        if self.pools == 1:
            rows = self.pool(0)
        else:
            rows = self._read(self._pieces(seed, epoch)[number].tolist(), self._piece_rows)
        return rows.take(np.random.default_rng([seed, epoch, number + 1]).permutation(len(rows)), axis=0)

    def columns(self, pool: np.ndarray) -> list[np.ndarray]:
        """A pool as int32 matrices, one for each array of a batch."""
        columns = [np.empty((len(pool), width), np.int32) for width in self.widths]
        _copy(_parts(pool, self.widths), columns)
        return columns

    def _pieces(self, seed: int, epoch: int) -> list[np.ndarray]:
        """For each pool, the first row of each of its pieces."""
        key, pieces = self._order
        if key != (seed, epoch):
            starts = np.random.default_rng([seed, epoch]).permutation(
                np.arange(0, self.rows, self._piece_rows)
            )
            pieces = [np.sort(part) for part in np.array_split(starts, self.pools)]  # Disks like order.
            self._order = (seed, epoch), pieces
        return pieces

    def _read(self, starts: list[int], rows_each: int) -> np.ndarray:
        row_bytes = 4 * sum(self.widths)
        rows = np.empty((len(starts) * rows_each, sum(self.widths)), np.int32)
        filled = 0
        with self._lock:
            for start in starts:
                self._file.seek(start * row_bytes)
                filled += self._file.readinto(rows[filled : filled + rows_each].data.cast("B")) // row_bytes
        return rows[:filled]

    def _widened(self, shapes: list[tuple[int, list[int]]]) -> Iterator[np.ndarray]:
        """Starts a new file, and yields the old one's batches at the final widths."""
        old, self._file = self._file, self._new_file()
        with old:
            old.seek(0)
            for rows, widths in shapes:
                block = np.frombuffer(old.read(4 * rows * sum(widths)), np.int32).reshape(rows, -1)
                gaps = np.repeat(np.cumsum(widths), np.subtract(self.widths, widths))
                yield np.insert(block, gaps, 0, axis=1)

    def _new_file(self) -> tempfile.SpooledTemporaryFile[bytes]:
        file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115 - lives as long as the spool
        weakref.finalize(self, file.close)
        return file

    def _write(self, block: np.ndarray) -> None:
        try:
            self._file.write(np.ascontiguousarray(block).data.cast("B"))
        except OSError as error:
            raise OSError(
                error.errno,
                f"The encoded rows could not be written to {tempfile.gettempdir()} ({error.strerror}). They "
                f"take {4 * block.shape[1]} bytes each. Set TMPDIR to a folder with enough room.",
            ) from error
