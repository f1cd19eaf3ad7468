"""Earlier values of another column, as a sequence of events."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_ctr.features.base import MISSING_INDEX, Column, Columns, Encode, Encoding, Tensor, unknown_column
from keras_ctr.features.kinds.multi_valued import Listed
from keras_ctr.features.kinds.signal import LastAction
from keras_ctr.features.kinds.time import (
    EXAMPLE_TIME,
    MISSING_TIME,
    Time,
    age_rows,
    in_seconds,
    whole_seconds,
)

MAX_HISTORY_LENGTH = 10_000


@dataclass(frozen=True)
class History(Listed):
    """Earlier values of a `Categorical` column, oldest first. It shares that column's embeddings.

    Args:
        of: The column whose values these are.
        max_length: How many of the latest events to keep.
        sequence: Histories with one name describe the same events (their item and their category, say)
            and take their mask from the first.
        separator: Splits cells that are text. Cells may also be lists.
        times: A column that lists when each event happened. It joins the sequence as the events' ages,
            which are embedded in steps that double: `floor(log2(1 + seconds))`.
        now: With `times`, the `Time` column that ages are measured from. Both are added if they are absent.
    """

    of: str
    max_length: int = 50
    sequence: str = "default"
    _: KW_ONLY
    separator: str = "|"
    times: str | None = None
    now: str | None = None

    kind = "history"

    def __post_init__(self) -> None:
        self._check_count("max_length", 1, MAX_HISTORY_LENGTH)
        for argument in ("of", "sequence", "separator"):
            self._check_text(argument)
        for argument in ("times", "now") if self.times or self.now else ():
            self._check_text(argument)

    def companions(self) -> dict[str, Column]:
        if not (self.times and self.now):
            return {}
        ages = Ages(self.now, self.max_length, self.sequence, separator=self.separator)
        return {self.now: Time(), self.times: ages}

    def check(self, name: str, columns: Columns) -> None:
        for other, kind in self.companions().items():
            if type(columns[other]) is not type(kind):
                raise ValueError(
                    f"History {name!r} takes its ages from {self.times!r} and {self.now!r}, but {other!r} is "
                    f"{type(columns[other]).__name__}. Leave {other!r} out of the schema: the history adds "
                    "it."
                )
        if self.of not in columns:
            raise ValueError(
                f"Column {name!r} is a history of {self.of!r}, which is not in the schema. "
                + unknown_column(self.of, (other for other in columns if other != name))
            )
        if not (
            columns[self.of].is_id
            or isinstance(columns[self.of], Time if isinstance(self, Ages) else LastAction)
        ):
            raise ValueError(
                f"Column {name!r} is a history of {self.of!r}, which is "
                f"{type(columns[self.of]).__name__}. A history must be of a Categorical column."
            )
        for other, history in self._parallel(columns).items():
            if other != name and history.of == self.of:
                raise ValueError(
                    f"Columns {name!r} and {other!r} are both histories of {self.of!r} in the sequence "
                    f"{self.sequence!r}, so they would be read as the same events. Give them different "
                    "names, such as sequence='clicks' and sequence='purchases'."
                )
            if history.max_length != self.max_length:
                raise ValueError(
                    f"Columns {name!r} and {other!r} are parallel histories (sequence {self.sequence!r}), "
                    f"but have max_length {self.max_length} and {history.max_length}. "
                    "Give them one max_length, or different sequence names if they are different events."
                )

    def owner(self, name: str) -> str:
        return self.of

    def describe(self, encoding: Encoding | None) -> str:
        return f"latest {self.max_length} of {self.of} (sequence {self.sequence})"

    def list_shape(self) -> tuple[int | None, ...]:
        return (self.max_length,)

    def read(self, batch: Any, name: str, columns: Columns) -> dict[str, Any]:
        """The whole sequence: its latest `max_length` events that the first column is not missing."""
        lists = {name: batch.lists(name, kind.separator) for name, kind in self._parallel(columns).items()}
        lengths = np.max([cells.lengths() for cells in lists.values()], axis=0)
        first = next(iter(lists))
        for name, cells in lists.items():
            if np.any(cells.lengths() != lengths):
                # Written as text, one event whose value is missing is an empty cell.
                lists[name] = cells = cells.with_missing_item(batch.blank(name) & (lengths == 1))
            if (unequal := cells.lengths() != lists[first].lengths()).any():
                row = int(unequal.argmax())
                raise ValueError(
                    f"Columns {first!r} and {name!r} are parallel histories, but their lengths in "
                    f"{batch.where(row)} are {lists[first].lengths()[row]} and {cells.lengths()[row]}.\n"
                    "Give each event an entry in both, or give the histories different sequence names."
                )
        kinds = self._parallel(columns)
        keep = kinds[first].real_events(lists, batch)
        if lengths.max() > self.max_length:
            before = np.concatenate([[0], np.cumsum(keep)])
            keep &= np.repeat(before[lists[first].offsets[1:]], lengths) - before[:-1] <= self.max_length
        return {name: kinds[name].events(cells.filter(keep), batch, name) for name, cells in lists.items()}

    def real_events(self, lists: Mapping[str, Any], batch: Any) -> np.ndarray:
        """The first column of a sequence tells its events from padding, in a table's lists."""
        return next(iter(lists.values())).items.present()

    def real_positions(self, encoded: list[Tensor]) -> Tensor:
        """The same in a request's encoded tensors."""
        import tensorflow as tf

        return tf.not_equal(encoded[0], MISSING_INDEX)

    def events(self, lists: Any, batch: Any, name: str) -> Any:
        return lists

    def arrange(self, encoded: Mapping[str, Tensor], name: str, columns: Columns) -> dict[str, Tensor]:
        """Moves the latest real events of each row to the front of `max_length` positions."""
        import tensorflow as tf

        first, *others = kinds = self._parallel(columns)
        shape, length = tf.shape(encoded[first]), self.max_length
        rule = "Columns {!r} and {!r} are parallel histories, so their lists must be equally long."
        checks = [
            tf.debugging.assert_equal(tf.shape(encoded[n]), shape, rule.format(first, n)) for n in others
        ]
        with tf.control_dependencies(checks):
            real = tf.cast(kinds[first].real_positions([encoded[n] for n in kinds]), tf.int32)
        dropped = tf.maximum(tf.reduce_sum(real, axis=1, keepdims=True) - length, 0)
        positions = tf.cumsum(real, axis=1, exclusive=True) - dropped
        sources = tf.cast(tf.where((real > 0) & (positions >= 0)), tf.int32)
        targets = tf.stack([sources[:, 0], tf.gather_nd(positions, sources)], axis=1)
        return {
            name: tf.ensure_shape(
                tf.scatter_nd(targets, tf.gather_nd(encoded[name], sources), [shape[0], length]),
                [None, length],
            )
            for name in (first, *others)
        }

    def shown(self, cells: Any) -> np.ndarray:
        values = np.empty((len(cells.lengths()), 1 + self.max_length), object)
        for row, events in enumerate(self._texts(cells)):
            values[row, : 1 + len(events)] = [self.separator.join(events), *events[::-1]]
        return values

    def _parallel(self, columns: Columns) -> dict[str, Any]:
        return {
            name: column
            for name, column in columns.items()
            if column.sequence == self.sequence and not column.sources
        }


class ReadTimes(NamedTuple):
    lists: Any
    times: np.ndarray  # of each of the lists' distinct items, as a request holds them
    ages: np.ndarray  # of each event, or `MISSING_TIME`


@dataclass(frozen=True)
class Ages(History):
    """The times of a sequence's events, encoded as how long before the `Time` column `of` they were."""

    kind, raw_dtype = "ages", "int64"

    def describe(self, encoding: Encoding | None) -> str:
        return f"ages at {self.of} (sequence {self.sequence})"

    def events(self, lists: Any, batch: Any, name: str) -> ReadTimes:
        seconds = whole_seconds(batch.item_numbers(name, lists))
        now, then = (
            np.repeat(whole_seconds(batch.numbers(self.of)), lists.lengths()),
            seconds[lists.items.codes],
        )
        known = (now != MISSING_TIME) & (then != MISSING_TIME)
        if (future := known & (then > now)).any():
            raise ValueError(
                f"Column {name!r} holds an event that is later than {self.of!r} in "
                f"{batch.where(lists.rows()[future.argmax()])}. A history must not hold the future."
            )
        return ReadTimes(lists, seconds, np.where(known, now - then, MISSING_TIME))

    def encoder(self, of_owner: Encode) -> Encode:
        return age_rows

    def prepare(self, raw: Mapping[str, Tensor], name: str) -> Tensor:
        import tensorflow as tf

        now, then = in_seconds(raw[self.of])[:, None], in_seconds(raw[name])
        known = tf.not_equal(now, MISSING_TIME) & tf.not_equal(then, MISSING_TIME)
        rule = f"Input {name} holds an event that is later than {self.of}."
        with tf.control_dependencies([tf.debugging.Assert(~tf.reduce_any(known & (then > now)), [rule])]):
            return tf.where(known, now - then, MISSING_TIME)

    def distinct(self, cells: ReadTimes) -> np.ndarray:
        return cells.ages

    def spread(self, cells: ReadTimes, encoded: np.ndarray) -> np.ndarray:
        matrix = np.zeros((len(cells.lists.lengths()), self.max_length), np.int32)
        matrix[np.arange(self.max_length) < cells.lists.lengths()[:, None]] = encoded
        return matrix

    def request(self, cells: ReadTimes) -> np.ndarray:
        return cells.lists.padded(cells.times, fill=MISSING_TIME)

    def shown(self, cells: ReadTimes) -> np.ndarray:
        return super().shown(cells.lists)

    def examples(self, encoding: Encoding) -> list[Any]:
        return [[EXAMPLE_TIME - 86_400, EXAMPLE_TIME - 60], [EXAMPLE_TIME], [0, None], []]
