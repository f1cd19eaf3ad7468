"""What an export tells its clients through the `schema` signature: columns, kinds and input names."""

from __future__ import annotations

import json
import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from keras_ctr._common.checks import check_format
from keras_ctr.features.columns import KINDS
from keras_ctr.features.kinds.categorical import Categorical
from keras_ctr.features.quantiles import MISSING_NUMBER
from keras_ctr.features.schema import Schema

FORMAT_VERSION = 3

# The most rows, users or candidates of a user in one request, and the most scores computed at once. A limit
# on their product would fail a batch that the server has merged from valid requests.
MAX_REQUEST_ROWS = 100_000
# Each user of a `recommend` request costs a pass over the catalog and a ranked shortlist.
MAX_RECOMMEND_USERS, RECOMMEND_USERS_AT_ONCE = 10_000, 64

_LIST_OPTIONS = ("separator", "of", "max_length", "sequence", "user", "resolution", "by", "items")
_VALID_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.\-/]*")
# TensorFlow passes inputs as Python keyword arguments, and the server reads {"b64": ...} as one value.
_RESERVED_NAMES = {*keyword.kwlist, "self", "b64"}


@dataclass(frozen=True)
class ServedColumn:
    """One raw column as a request holds it. The options are None where its kind has none."""

    name: str
    input: str
    kind: str
    candidate: bool
    separator: str | None = None
    of: str | None = None
    max_length: int | None = None
    sequence: str | None = None
    user: str | None = None
    resolution: int | None = None
    by: str | None = None
    items: str | None = None

    @property
    def is_list(self) -> bool:
        return KINDS[self.kind].is_list

    @property
    def is_shown(self) -> bool:
        return KINDS[self.kind].is_shown

    @property
    def dtype(self) -> str:
        return KINDS[self.kind].raw_dtype


@dataclass(frozen=True)
class Description:
    columns: tuple[ServedColumn, ...]
    outputs: tuple[str, ...]
    negative_sample_rate: float = 1.0
    log: dict[str, Any] | None = None  # What a client needs to know to ask for lists by id or by events.

    @classmethod
    def of(
        cls,
        schema: Schema,
        outputs: Sequence[str],
        candidate_columns: Sequence[str],
        negative_sample_rate: float = 1.0,
    ) -> Description:
        names = input_names(schema.raw_columns)
        columns = (
            ServedColumn(
                name=name,
                input=names[name],
                kind=column.kind,
                candidate=name in candidate_columns,
                **{option: getattr(column, option, None) for option in _LIST_OPTIONS},
            )
            for name, column in schema.items()
            if name in names
        )
        return cls(tuple(columns), tuple(outputs), negative_sample_rate)

    @property
    def output(self) -> str:
        """The one that `regress` gives: the blended score if there is one, and otherwise the first."""
        return "score" if "score" in self.outputs else self.outputs[0]

    @property
    def user_columns(self) -> list[ServedColumn]:
        """`rank` takes no column of the row's list, since its candidates are that list."""
        return [column for column in self.columns if not column.candidate and not column.is_shown]

    @property
    def shown_columns(self) -> list[ServedColumn]:
        return [column for column in self.columns if column.is_shown]

    @property
    def candidate_columns(self) -> list[ServedColumn]:
        return [column for column in self.columns if column.candidate]

    def schema(self, max_length: int | None = None) -> Schema:
        """An unadapted schema that reads tables as the model's does, or with longer histories."""
        columns = {}
        for column in self.columns:
            options = {key: value for key in _LIST_OPTIONS if (value := getattr(column, key)) is not None}
            if max_length and column.max_length:
                options["max_length"] = max_length
            columns[column.name] = KINDS[column.kind](**options)
        actions = {
            column.of: Categorical() for column in self.columns if column.of and column.of not in columns
        }
        return Schema(columns | actions)

    def to_json(self) -> str:
        return json.dumps(
            {
                "format_version": FORMAT_VERSION,
                "output": self.output,
                "outputs": self.outputs,
                "negative_sample_rate": self.negative_sample_rate,
                "missing_number": MISSING_NUMBER,
                **({"log": self.log} if self.log else {}),
                "columns": [
                    {key: value for key, value in asdict(column).items() if value is not None}
                    for column in self.columns
                ],
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Description:
        record = json.loads(text)
        check_format("The served model", record["format_version"], FORMAT_VERSION)
        columns = tuple(ServedColumn(**column) for column in record["columns"])
        return cls(
            columns,
            tuple(record.get("outputs", [record["output"]])),
            record["negative_sample_rate"],
            record.get("log"),
        )


def parallel_histories(columns: Iterable[ServedColumn]) -> list[list[ServedColumn]]:
    """The columns of each sequence, and those of the row's list. The first of each marks the padding."""
    sequences: dict[str | None, list[ServedColumn]] = {}
    for column in columns:
        if column.sequence is not None or column.is_shown:
            sequences.setdefault(column.sequence, []).append(column)
    return list(sequences.values())


def input_names(columns: Iterable[str]) -> dict[str, str]:
    """An input name for each column: its own where TensorFlow accepts it, else a readable stand-in."""
    names: dict[str, str] = {}
    taken: set[str] = set()

    def claim(column: str, name: str) -> bool:
        # TensorFlow tells names apart only after folding case and punctuation.
        folded = re.sub(r"[^a-z0-9]", "_", name.lower())
        folded = folded if folded[0].isalpha() else f"arg_{folded}"
        if name in _RESERVED_NAMES or folded in taken:
            return False
        taken.add(folded)
        names[column] = name
        return True

    columns = list(columns)
    renamed = [column for column in columns if not (_VALID_NAME.fullmatch(column) and claim(column, column))]
    for column in renamed:
        unaccented = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^A-Za-z0-9]+", "_", unaccented).strip("_") or "column"
        name, number = stem, 0
        while not claim(column, name):
            number += 1
            name = f"{stem}_{number}"
    return {column: names[column] for column in columns}
