"""What the rest of the package may ask of a column, and of the encoding that was learned for it."""

import difflib
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar, TypeAlias

import numpy as np

from keras_ctr._common.checks import whole_number

MISSING_INDEX = 0
UNKNOWN_INDEX = 1
FIRST_VALUE_INDEX = 2
FIRST_AGE_ROW = 34  # In a time's table, after the missing time, 25 hours, 7 weekdays and the unknown age.

Columns: TypeAlias = Mapping[str, "Column"]
Tensor = Any
Encode = Callable[..., Tensor]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def unknown_column(name: object, known: Iterable[str]) -> str:
    """The end of an error message about a name that is not among the columns."""
    names = list(known)
    close = difflib.get_close_matches(str(name), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Its columns are {names}."


class Encoding:
    """How a column's raw values become a model's input, and that input rows of an embedding table."""

    size: Any  # the number of rows
    fingerprint: Any
    dtype: ClassVar[str] = "int32"
    shape: ClassVar[tuple[int, ...]] = ()  # of one encoded value
    zero_rows: ClassVar[tuple[int, ...]] = (MISSING_INDEX, UNKNOWN_INDEX)  # Training may never meet these.
    fractional = False  # Whether a row may lie between two of the table, and then mixes them.
    dense = False  # Whether a value is a weight for every row of the table.
    complete = True  # False for what a layer's config holds in place of a large encoding.

    def record(self, outline: bool) -> dict[str, Any]:
        """The stored form. An outline must be small."""
        return asdict(self)  # type: ignore[call-overload]

    def encoder(self, lookup: Callable[..., Encode]) -> Encode:
        """A TensorFlow function of raw values. `lookup(keys, indices, default)` makes it a table."""
        raise NotImplementedError

    @staticmethod
    def rows(encoded: Tensor, training: bool) -> tuple[Tensor, Tensor | None]:
        """From several columns' stacked inputs to `(columns, batch)` rows, and any weights.

        Fractional rows may come as `(columns, terms, batch)`, and the terms are then added up.
        """
        return encoded, None

    def held_out(self, encoded: np.ndarray) -> np.ndarray:
        """The input that scores rows which `adapt` saw as if it had not seen their labels."""
        return encoded

    def ramps(self) -> list[range]:
        """Runs of rows that stand for neighbouring amounts, and so start on a straight line."""
        return []

    def inverse_counts(self, name: str) -> np.ndarray:
        """Each row's weight in the mini-batch-aware penalty."""
        return np.zeros(self.size)

    def tally(self, encoded: np.ndarray, batch: Any, name: str) -> np.ndarray | None:
        """Counts that `drift` can compare with training's, if this encoding knows those."""
        return None

    def drift(self, tally: np.ndarray, with_histories: bool) -> tuple[float, str]:
        """The share of the rows that would have to change to look like training's, and how they differ."""
        raise NotImplementedError

    def matching_rows(self, old: "Encoding") -> np.ndarray | None:
        """Pairs of (own row, old row) that stand for the same thing."""
        same = type(self) is type(old) and self.fingerprint == old.fingerprint
        return np.arange(self.size).repeat(2).reshape(-1, 2) if same else None


class Column:
    """The base of the kinds, each a frozen dataclass of its options. `cells` are what `read` gave.

    Every kind also has:

    - `learner(name, columns, known, label)`: an object that is given `add(cells by name, batch)` for each
      batch and then asked for its `result()`, or None if the `known` encoding is to stay as it is.
    - `load_encoding(record)` and `describe(encoding)`.
    - `read(batch, name, columns)`: its cells by name, with those of any column that must be read with it.
    - `request(cells)`: the array that a client sends. A derived kind has neither this nor `examples`.
    - `shown(cells)`: a matrix for `explain`, with each whole cell and then its events, the latest first.
    - `examples(encoding)`: four cells, of which two are known, one is unknown and one is missing.
    """

    kind: ClassVar[str]  # stored in models and exports
    raw_dtype: ClassVar[str] = "string"
    is_list: ClassVar[bool] = False  # in a request
    value_shape: ClassVar[tuple[None, ...]] = ()  # of one of the `distinct` values
    is_id: ClassVar[bool] = False
    is_shown: ClassVar[bool] = False  # Whether a cell lists a column's values in the row's whole list.
    uses_label: ClassVar[bool] = False
    sequence: str | None = None
    learner: ClassVar[Callable[..., Any]]
    load_encoding: ClassVar[Callable[..., Encoding]]
    describe: ClassVar[Callable[..., str]]
    read: ClassVar[Callable[..., dict[str, Any]]]
    request: ClassVar[Callable[..., np.ndarray]]
    shown: ClassVar[Callable[..., np.ndarray]]
    compute: ClassVar[Callable[..., Tensor]]
    examples: ClassVar[Callable[..., list[Any]]]

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that this one is derived from. A raw column has none."""
        return ()

    @property
    def is_scalar(self) -> bool:
        """Whether a row has one value, and not several categories, words or numbers."""
        return not self.is_list and not self.list_shape()

    @property
    def ordered_by(self) -> str | None:
        """A column of times that training rows must have for this one."""
        return None

    def compared(self, name: str) -> tuple[str, ...]:
        """The raw columns that `compute` makes the input of, if it is not encoded value by value."""
        return ()

    def folds(self, cells: Any, batch: Any, encoding: Encoding) -> np.ndarray | None:
        """For a derived column that is learned from the label: what its encoder takes beside the keys."""
        return None

    def needs(self, name: str, columns: Columns) -> list[str]:
        """The raw columns that the encoding is learned from."""
        return [name]

    def check(self, name: str, columns: Columns) -> None:
        """Refuses a column that makes no sense among the others."""

    def companions(self) -> dict[str, "Column"]:
        """Columns that this one brings into a schema which lacks them."""
        return {}

    def owner(self, name: str) -> str:
        """The column whose encoding and embeddings this one uses."""
        return name

    def first_encoding(self) -> Encoding | None:
        """The encoding before `adapt`, if one can be had."""
        return None

    def list_shape(self) -> tuple[int | None, ...]:
        """The axes of the encoded input between the batch's and those of one value."""
        return ()

    def cell_size(self) -> int:
        """About how many numbers one row takes."""
        return sum(filter(None, self.list_shape())) or 1

    def plain(self, batch: Any, name: str) -> Any:
        """The cells as an Arrow array whose type is the same for any table."""
        return batch.categories(name).text()

    def encoder(self, of_owner: Encode) -> Encode:
        """The TensorFlow function that encodes the `distinct` values."""
        return of_owner

    def prepare(self, raw: Mapping[str, Tensor], name: str) -> Tensor:
        """From a request's tensors to the values that must pass through the encoder."""
        return raw[name]

    def distinct(self, cells: Any) -> np.ndarray:
        """The values that must pass through the encoder."""
        return cells.distinct_bytes()

    def spread(self, cells: Any, encoded: np.ndarray) -> np.ndarray:
        """From the encoded `distinct` values to the model's input."""
        return encoded

    def arrange(self, encoded: Mapping[str, Tensor], name: str, columns: Columns) -> dict[str, Tensor]:
        """From a request's encoded tensors to the inputs of the columns that `read` gives."""
        return {name: encoded[name]}

    def _check_count(self, argument: str, lowest: int, highest: int, optional: bool = False) -> None:
        if (value := getattr(self, argument)) is not None or not optional:
            object.__setattr__(self, argument, whole_number(argument, value, lowest, highest))

    def _check_text(self, argument: str) -> None:
        if not isinstance(value := getattr(self, argument), str) or not value:
            raise ValueError(f"{type(self).__name__} got {argument}={value!r}. Pass a non-empty string.")


def with_time_columns(names: Iterable[str], columns: Columns) -> list[str]:
    """The names, and the `Time` columns that any events' ages among them are measured from."""
    names = list(names)
    return [*names, *(columns[name].owner(name) for name in names if columns[name].raw_dtype == "int64")]
