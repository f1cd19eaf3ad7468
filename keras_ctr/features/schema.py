"""The schema: which columns a model reads, and how each is encoded."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from keras_ctr import _compat
from keras_ctr.features import storage
from keras_ctr.features.columns import Categorical, Column, History, MultiValued, kind_of
from keras_ctr.features.encodings import Bins, Encoding, Scale, Vocabulary, VocabularyOutline, digest
from keras_ctr.features.validation import check_columns, unknown_column

if TYPE_CHECKING:
    import keras

    from keras_ctr.tables import Table


class Schema(Mapping[str, Column]):
    """An immutable mapping from column name to kind, with what `adapt` learned about each column.

    Args:
        columns: The model's input columns in order, without the label.

    Example:
        >>> schema = Schema({"item": Categorical(), "seen": History(of="item")})
        >>> schema = schema.adapt({"item": ["a", "b", "a"], "seen": [[], ["a"], ["a", "b"]]})
        >>> schema.encoding("seen").values
        ('a', 'b')
    """

    def __init__(self, columns: Mapping[str, Column]) -> None:
        check_columns(columns)
        self._columns = dict(columns)
        self._encodings: storage.Encodings = {
            name: Vocabulary(hash_bins=column.hash_bins)
            for name, column in columns.items()
            if isinstance(column, Categorical | MultiValued) and column.hash_bins
        }

    def __getitem__(self, column: str) -> Column:
        return self._columns[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __eq__(self, other: object) -> bool:
        """Schemas are equal when they have the same columns and encode them alike."""
        return isinstance(other, Schema) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    def __repr__(self) -> str:
        return self.summary()

    @classmethod
    def infer(
        cls,
        table: Table,
        *,
        exclude: Iterable[str] = (),
        columns: Mapping[str, Column] | None = None,
    ) -> Schema:
        """Guess each column's kind from a table, and adapt to it.

        Args:
            table: The training rows.
            exclude: Columns to leave out. The label belongs here.
            columns: Kinds to use in place of the guess, by column name.
        """
        from keras_ctr.features.inference import infer_columns

        return cls(infer_columns(table, exclude=exclude, columns=columns or {})).adapt(table)

    def adapt(self, table: Table) -> Schema:
        """Return a schema with vocabularies and scales learned from `table`. Pass training rows only."""
        from keras_ctr.features.fitting import fit_encodings

        return self._with(self._columns, fit_encodings(self, table, extend=False))

    def extend(self, table: Table) -> Schema:
        """Return a schema that also knows the new values of `table`.

        Known values keep their indices and numeric columns their scales, so that `warm_start` can carry
        a trained model's weights over.
        """
        from keras_ctr.features.fitting import fit_encodings

        for column in self:
            self.encoding(column)  # refuses an unadapted schema before the table is read
        return self._with(self._columns, fit_encodings(self, table, extend=True))

    @property
    def fields(self) -> list[str]:
        """The columns that embed as one vector a row: all but the histories."""
        return [name for name, column in self.items() if not isinstance(column, History)]

    @property
    def sequences(self) -> dict[str, list[str]]:
        """The history columns of each sequence."""
        sequences: dict[str, list[str]] = {}
        for name, column in self.items():
            if isinstance(column, History):
                sequences.setdefault(column.sequence, []).append(name)
        return sequences

    def encoding(self, column: str) -> Encoding:
        """The vocabulary (`.values`, `.size`), scale or bins of a column. A history has its target's."""
        encoding = self._outline(column)
        if isinstance(encoding, VocabularyOutline):
            raise ValueError(
                f"The vocabulary of column {column!r} is absent, because this model was rebuilt from its "
                "config alone. Load it from its .keras file, or build it from the adapted schema."
            )
        return encoding

    def input_name(self, column: str) -> str:
        """The name of a column's encoded input. It changes whenever the column's encoding does."""
        readable = re.sub(r"[^A-Za-z0-9]+", "_", column).strip("_").lower()[:32]
        return f"in_{readable}_{digest([column, self._outline(column).fingerprint])[:8]}"

    def inputs(self) -> dict[str, keras.KerasTensor]:
        """A `keras.Input` for each encoded column, keyed by its input name."""
        import keras

        inputs = {}
        for name, column in self.items():
            shape: tuple[int | None, ...] = ()
            dtype = "int32"
            if isinstance(column, History):
                shape = (column.max_length,)
            elif isinstance(column, MultiValued):
                shape = (None,)
            elif isinstance(self._outline(name), Scale):
                shape, dtype = (2,), "float32"  # the scaled value, and whether it is missing
            inputs[self.input_name(name)] = keras.Input(shape, dtype=dtype, name=self.input_name(name))
        return inputs

    def mask(self, inputs: Mapping[str, Any], column: str) -> Any:
        """The boolean `(batch, max_length)` mask of a history's real events."""
        import keras

        history = self._column(column)
        if not isinstance(history, History):
            raise ValueError(f"Column {column!r} is {type(history).__name__}, and only a History has a mask.")
        first = self.sequences[history.sequence][0]
        return keras.ops.not_equal(inputs[self.input_name(first)], 0)

    def summary(self) -> str:
        """A table of the columns, their kinds and what was learned about them."""
        rows = [("column", "kind", "encoding")]
        rows += [
            (name, kind_of(column).replace("_", "-"), self._describe(name)) for name, column in self.items()
        ]
        name_width, kind_width = (max(len(row[i]) for row in rows) for i in (0, 1))
        return "\n".join(f"{name:<{name_width}}  {kind:<{kind_width}}  {text}" for name, kind, text in rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema, with its vocabularies, as a JSON file."""
        record = storage.to_record(self._columns, self._encodings, outline=False)
        partial = Path(f"{path}.partial")
        partial.write_text(json.dumps(record), encoding="utf-8")
        partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        """Read a file that `save` wrote."""
        return cls._with(*storage.from_record(json.loads(Path(path).read_bytes())))

    @classmethod
    def from_model(cls, model: keras.Model) -> Schema:
        """The schema that a model was built with, also after loading it from a `.keras` file."""
        schemas = {
            layer.schema
            for layer in _compat.all_layers(model)
            if isinstance(getattr(layer, "schema", None), Schema)
        }
        if len(schemas) != 1:
            raise ValueError(
                f"Model {model.name!r} holds {len(schemas)} schemas, and exactly one is needed. Build it on "
                "schema.inputs(), and give that schema to each FeatureEmbedding and Linear layer."
            )
        return schemas.pop()

    @classmethod
    def _with(cls, columns: Mapping[str, Column], encodings: storage.Encodings) -> Schema:
        schema = cls(columns)
        schema._encodings = {**schema._encodings, **encodings}
        return schema

    def _to_outline(self) -> dict[str, Any]:
        return storage.to_record(self._columns, self._encodings, outline=True)

    @cached_property
    def _fingerprint(self) -> str:
        return digest(self._to_outline())

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            raise ValueError(f"The schema has no column {name!r}. {unknown_column(name, self)}")
        return self._columns[name]

    def _owner(self, name: str) -> str:
        """The column whose encoding and embeddings `name` uses."""
        column = self._column(name)
        return column.of if isinstance(column, History) else name

    def _outline(self, name: str) -> Encoding | VocabularyOutline:
        owner = self._owner(name)
        if owner not in self._encodings:
            raise ValueError(
                f"The schema is not adapted: nothing is known yet about column {owner!r}. "
                "Call `schema = schema.adapt(train)` and use the schema that it returns."
            )
        return self._encodings[owner]

    def _describe(self, name: str) -> str:
        column = self[name]
        if isinstance(column, History):
            return f"latest {column.max_length} of {column.of} (sequence {column.sequence})"
        encoding = self._encodings.get(name)
        if encoding is None:
            return "not adapted"
        if isinstance(encoding, Scale):
            return f"center {encoding.center:.6g}, spread {encoding.spread:.6g}"
        if isinstance(encoding, Bins):
            return f"{len(encoding.boundaries) + 1} quantile bins"
        if hash_bins := getattr(column, "hash_bins", None):
            return f"hashed into {hash_bins:,} bins"
        return f"{encoding.size - 2:,} values"
