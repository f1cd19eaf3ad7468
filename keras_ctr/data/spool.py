"""Encoded rows, kept in memory while they are few and in a temporary file beyond that."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

MEMORY_BYTES = 64 << 20
POOL_BYTES = 32 << 20
PIECES_PER_POOL = 2048

_ROWS_IN_CACHE = 4096


def _runs(rows: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    """Views of shape `(columns, rows)`, one for each run of equally wide columns, with a cell as one item.

    NumPy copies such items several times faster than short rows. And a run takes one call, where a call for
    each column would wait for the interpreter lock each time.
    """
    runs, start = [], 0
    for width, columns in groupby(widths):
        stop = start + width * len(list(columns))
        runs.append(rows[:, start:stop].view(f"V{4 * width}").T)
        start = stop
    return runs


def _joined(columns: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The columns side by side, a few rows at a time. Each block overwrites the one before."""
    count, widths = len(columns[0]), [column.shape[1] for column in columns]
    block = np.empty((min(count, _ROWS_IN_CACHE), sum(widths)), np.int32)
    targets = _runs(block, widths)
    stacks = [np.array(list(run)) for _, run in groupby(columns, lambda column: column.shape[1])]
    for start in range(0, count, len(block)):
        size = min(len(block), count - start)
        for stack, target in zip(stacks, targets, strict=True):
            target[:, :size] = stack[:, start : start + size].view(target.dtype)[..., 0]
        yield block[:size]


def _cut(rows: np.ndarray, order: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    """The columns of `rows[order]`."""
    block = np.empty((min(len(order), _ROWS_IN_CACHE), sum(widths)), np.int32)
    sources = _runs(block, widths)
    stacks = [np.empty((len(source), len(order)), source.dtype) for source in sources]
    for start in range(0, len(order), len(block)):
        chosen = order[start : start + len(block)]
        rows.take(chosen, axis=0, out=block[: len(chosen)], mode="clip")  # The default mode copies twice.
        for source, stack in zip(sources, stacks, strict=True):
            stack[:, start : start + len(chosen)] = source[:, : len(chosen)]
    return [column.view(np.int32).reshape(len(order), -1) for stack in stacks for column in stack]


class Spool:
    """Rows of 4-byte words, read back a pool at a time, in order or shuffled.

    A shuffled pool is made of small pieces from all over the table and then mixed, so it is a fair
    sample even of a file that is sorted by time or label.

    Args:
        batches: For each batch, the same arrays of 4-byte or 8-byte numbers, of shape `(rows,)` or
            `(rows, width)`. Widths may differ between batches, and are padded with zeros to the widest.
    """

    def __init__(self, batches: Iterable[list[np.ndarray]]) -> None:
        self._lock = threading.Lock()
        self._file = self._new_file()
        shapes = []
        for arrays in batches:
            columns = [array.reshape(len(array), -1).view(np.int32) for array in arrays]
            shapes.append((len(arrays[0]), [column.shape[1] for column in columns]))
            for block in _joined(columns):
                self._write(block)
        self.rows = sum(rows for rows, _ in shapes)
        self.widths: list[int] = np.max([widths for _, widths in shapes], axis=0).tolist()
        if any(widths != self.widths for _, widths in shapes):
            for block in self._widened(shapes):
                self._write(block)
        self._pool_rows = min(self.rows, max(1, POOL_BYTES // (4 * sum(self.widths))))
        self.pools = -(-self.rows // self._pool_rows)
        # Pools of equal size, or a small last one would be a poor sample.
        self._pool_rows = -(-self.rows // self.pools)
        piece_rows = max(1, self._pool_rows // PIECES_PER_POOL)
        self._run_starts: np.ndarray | None = None
        self._piece_starts = np.append(np.arange(0, self.rows, piece_rows), self.rows)
        self._order: tuple[tuple[int, int] | None, list[np.ndarray]] = (None, [])

    def keep_together(self, starts: np.ndarray) -> None:
        """From now on a shuffle moves whole runs of rows, each of which begins at one of the `starts`."""
        self._run_starts = starts
        pieces = np.unique(starts[np.searchsorted(starts, self._piece_starts[:-1], side="right") - 1])
        self._piece_starts = np.append(pieces, self.rows) if len(pieces) >= self.pools else self._piece_starts

    def pool(self, number: int) -> list[np.ndarray]:
        """One pool of consecutive rows, as an int32 matrix for each array of a batch."""
        start = number * self._pool_rows
        rows = self._read(np.array([start]), np.array([min(start + self._pool_rows, self.rows)]))
        return _cut(rows, np.arange(len(rows)), self.widths)

    def shuffled_pool(self, number: int, seed: int, epoch: int) -> list[np.ndarray]:
        """One pool of a shuffled epoch. Together an epoch's pools hold each row once."""
        if self.pools == 1:
            starts, stops = np.array([0]), np.array([self.rows])
        else:
            pieces = self._pieces(seed, epoch)[number]
            starts, stops = self._piece_starts[pieces], self._piece_starts[pieces + 1]
        rows = self._read(starts, stops)
        order = np.random.default_rng([seed, epoch, number + 1]).permutation(len(rows))
        if self._run_starts is not None:
            places = np.concatenate(list(map(np.arange, starts, stops)))
            _, runs = np.unique(np.searchsorted(self._run_starts, places, side="right"), return_inverse=True)
            order = np.argsort(order[runs], kind="stable")
        return _cut(rows, order, self.widths)

    def _pieces(self, seed: int, epoch: int) -> list[np.ndarray]:
        """For each pool, the numbers of its pieces."""
        key, pieces = self._order
        if key != (seed, epoch):
            numbers = np.random.default_rng([seed, epoch]).permutation(len(self._piece_starts) - 1)
            pieces = [np.sort(part) for part in np.array_split(numbers, self.pools)]  # Disks like order.
            self._order = (seed, epoch), pieces
        return pieces

    def _read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        row_bytes = 4 * sum(self.widths)
        rows = np.empty((int(np.sum(stops - starts)), sum(self.widths)), np.int32)
        filled = 0
        with self._lock:
            for start, count in zip(starts.tolist(), (stops - starts).tolist(), strict=True):
                self._file.seek(start * row_bytes)
                self._file.readinto(rows[filled : filled + count].data.cast("B"))
                filled += count
        return rows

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
