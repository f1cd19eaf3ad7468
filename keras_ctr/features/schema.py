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
from keras_ctr._common.atomic import replacing
from keras_ctr.features import storage
from keras_ctr.features.base import Column, Encoding, digest, unknown_column
from keras_ctr.features.columns import checked_columns

if TYPE_CHECKING:
    import keras

    from keras_ctr.tables import Table


class Schema(Mapping[str, Column]):
    """An immutable mapping from column name to kind, with what `adapt` learned about each column.

    Args:
        columns: The model's input columns in order, without the label.

    Examples:
        >>> from keras_ctr import Categorical, History
        >>> schema = Schema({"item": Categorical(), "seen": History(of="item")})
        >>> schema = schema.adapt({"item": ["a", "b", "a"], "seen": [[], ["a"], ["a", "b"]]})
        >>> schema.encoding("seen").values
        ('a', 'b')
    """

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self._columns = checked_columns(columns)
        self._encodings = {name: first for name in self if (first := self[name].first_encoding())}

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
        label: str | None = None,
        time: str | None = None,
        split: str | None = None,
    ) -> Schema:
        """Guess each column's kind from a table, and adapt to it.

        Args:
            table: The training rows.
            exclude: Columns to leave out. With `label`, a chosen rate may be named here too.
            columns: Kinds to use in place of the guess, or derived columns to add, by name.
            label: The column to predict, which is left out. With it, numbers get knots, and the columns and
                combinations that tell most about it get a `Rate`. The choice is printed. A column that gives
                the label away is left out too, unless `columns` names it.
            time: With `label`, the column of when each row happened. It orders the rates, and is left out
                unless `columns` names it. By default, the column that evidently says so, if any.
            split: "random" if no column says when the rows happened.
        """
        # These need pandas and pyarrow, which a program that only loads a model may lack.
        from keras_ctr.features.choosing import choose_columns
        from keras_ctr.features.inference import infer_columns
        from keras_ctr.tables import open_table

        source, columns = open_table(table), columns or {}
        exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        if label is None:
            return cls(infer_columns(source, exclude=exclude, columns=columns)).adapt(source)
        return cls(choose_columns(source, label, exclude, columns, time, split)).adapt(source, label=label)

    def adapt(self, table: Table, *, label: str | None = None) -> Schema:
        """Return a schema with vocabularies, scales and rates learned from `table`.

        Args:
            table: Training rows only.
            label: The column to predict. Only a `Rate` needs it.
        """
        return self._learning(table, dict.fromkeys(self.fields), label)

    def extend(self, table: Table, *, label: str | None = None) -> Schema:
        """Return a schema that also knows the new values of `table`, and has its rows in every `Rate`.

        Known values keep their indices, and numbers and rates their scales and knots, so that `warm_start`
        can carry a trained model's weights over. A number with knots gains some for a wider range. Without
        `label`, the rates stay as they are.
        """
        names = [name for name in self.fields if label is not None or not self[name].uses_label]
        return self._learning(table, {name: self.encoding(name) for name in names}, label)

    @property
    def fields(self) -> list[str]:
        """The columns that embed as one vector a row: all but the histories."""
        return [name for name, column in self.items() if column.sequence is None]

    @property
    def sequences(self) -> dict[str, list[str]]:
        """The history columns of each sequence."""
        sequences: dict[str, list[str]] = {}
        for name, column in self.items():
            if column.sequence is not None:
                sequences.setdefault(column.sequence, []).append(name)
        return sequences

    def encoding(self, column: str) -> Encoding:
        """The vocabulary (`.values`, `.size`), scale or bins of a column. A history has its target's."""
        encoding = self.outline(column)
        if not encoding.complete:
            raise ValueError(
                f"The vocabulary of column {column!r} is absent, because this model was rebuilt from its "
                "config alone. Load it from its .keras file, or build it from the adapted schema."
            )
        return encoding

    def input_name(self, column: str) -> str:
        """The name of a column's encoded input. It changes whenever the column's encoding does."""
        readable = re.sub(r"[^A-Za-z0-9]+", "_", column).strip("_").lower()[:32]
        return f"in_{readable}_{digest([column, self.outline(column).fingerprint])[:8]}"

    def inputs(self) -> dict[str, keras.KerasTensor]:
        """A `keras.Input` for each encoded column, keyed by its input name."""
        import keras

        specs = {self.input_name(name): self.input_spec(name) for name in self}
        return {name: keras.Input(shape, dtype=dtype, name=name) for name, (shape, dtype) in specs.items()}

    def mask(self, inputs: Mapping[str, Any], column: str) -> Any:
        """The boolean `(batch, max_length)` mask of a history's real events."""
        import keras

        history = self._column(column)
        if history.sequence is None:
            raise ValueError(f"Column {column!r} is {type(history).__name__}, and only a History has a mask.")
        first = self.sequences[history.sequence][0]
        return keras.ops.not_equal(inputs[self.input_name(first)], 0)

    def summary(self) -> str:
        """A table of the columns, their kinds and what was learned about them."""
        rows = [("column", "kind", "encoding")]
        rows += [(name, column.kind.replace("_", "-"), self.describe(name)) for name, column in self.items()]
        name_width, kind_width = (max(len(row[i]) for row in rows) for i in (0, 1))
        return "\n".join(f"{name:<{name_width}}  {kind:<{kind_width}}  {text}" for name, kind, text in rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema, with its vocabularies, as a JSON file."""
        record = storage.to_record(self._columns, self._encodings, outline=False)
        with replacing(path) as partial:
            partial.write_text(json.dumps(record), encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schema:
        """Read a file that `save` wrote."""
        return cls.from_config(json.loads(Path(path).read_bytes()))

    @classmethod
    def from_model(cls, model: keras.Model) -> Schema:
        """The schema that a model was built with, also after loading it from a `.keras` file."""
        schemas = {
            layer.schema
            for layer in _compat.all_layers(model)
            if isinstance(getattr(layer, "schema", None), Schema)
        }
        if len(schemas) > 1 and isinstance(inputs := getattr(model, "input", None), Mapping):
            # A recommender's ranker also reads columns that the model computes.
            schemas = {each for each in schemas if {*map(each.input_name, each)} <= inputs.keys()} or schemas
        # The members of a blend may each read a part of its schema.
        schemas -= {
            part for part in schemas for whole in schemas if len(part) < len(whole) and part.is_within(whole)
        }
        if len(schemas) != 1:
            raise ValueError(
                f"Model {model.name!r} holds {len(schemas)} schemas, and exactly one is needed. Build it on "
                "schema.inputs(), and give that schema to each FeatureEmbedding and Linear layer."
            )
        return schemas.pop()

    # The members below serve the package's other parts, and are not public.

    @property
    def raw_columns(self) -> list[str]:
        """The columns that a table or a request must hold: all but the derived ones."""
        return [name for name, column in self.items() if not column.sources]

    @property
    def training_times(self) -> list[str]:
        """The columns of times that keep later labels from a training row."""
        return [column.ordered_by for column in self.values() if column.ordered_by]

    def only(self, names: Iterable[str]) -> Schema:
        """Some of the columns, with their encodings and input names."""
        return self.from_encodings({name: self[name] for name in names}, self._encodings)

    def without(self, names: Iterable[str]) -> Schema:
        """This schema without some derived columns. The others keep their encodings and input names."""
        dropped = [names] if isinstance(names, str) else list(names)
        if raw := [name for name in dropped if not self._column(name).sources]:
            raise ValueError(f"Columns {raw} are not derived. Build a schema without them, and adapt it.")
        return self.only(name for name in self if name not in dropped)

    @classmethod
    def from_encodings(cls, columns: Mapping[str, Column], encodings: storage.Encodings) -> Schema:
        schema = cls(columns)
        owners = (name for name, column in schema.items() if column.owner(name) == name)
        schema._encodings.update({name: encodings[name] for name in owners if name in encodings})
        return schema

    @classmethod
    def from_config(cls, config: Any) -> Schema:
        return cls.from_encodings(*storage.from_record(config))

    def get_config(self) -> dict[str, Any]:
        """The schema with outlines in place of its large encodings."""
        return storage.to_record(self._columns, self._encodings, outline=True)

    def is_adapted(self, name: str) -> bool:
        return self[name].owner(name) in self._encodings

    def outline(self, name: str) -> Encoding:
        """A column's encoding, or as much of it as a config holds."""
        owner = self._column(name).owner(name)
        if owner not in self._encodings:
            raise ValueError(
                f"The schema is not adapted: nothing is known yet about column {owner!r}. "
                "Call `schema = schema.adapt(train)` and use the schema that it returns."
            )
        return self._encodings[owner]

    def input_spec(self, name: str) -> tuple[tuple[int | None, ...], str]:
        """The shape of one row of a column's encoded input, and its dtype."""
        encoding, of_list = self.outline(name), self[name].list_shape()
        return (of_list, "int32") if of_list else (encoding.shape, encoding.dtype)

    def describe(self, name: str) -> str:
        """What `summary` says about a column's encoding."""
        encoding = self._encodings.get(self[name].owner(name))
        return self[name].describe(encoding) if encoding or self[name].sequence else "not adapted"

    def is_within(self, whole: Schema) -> bool:
        return all(
            whole.get(name) == self[name] and whole.input_name(name) == self.input_name(name) for name in self
        )

    @cached_property
    def _fingerprint(self) -> str:
        return digest(self.get_config())

    def _learning(self, table: Table, known: Mapping[str, Encoding | None], label: str | None) -> Schema:
        from keras_ctr.features.fitting import fit_encodings

        return self.from_encodings(self, self._encodings | fit_encodings(self, table, known, label))

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            raise ValueError(f"The schema has no column {name!r}. {unknown_column(name, self)}")
        return self._columns[name]
