"""What the user asked `train` for, as plain data."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Task = Literal["binary", "regression"]
Split = Literal["random", "time", "last"]
Precision = Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"]
Strategy = Literal["mirrored", "multi-worker"]


@dataclass(frozen=True)
class Recipe:
    """How a file becomes a model's rows. `run.json` stores these fields under their names.

    Attributes:
        label: The label column. With `negatives`, the one that sampling writes.
        item_columns: The other columns that describe the item.
        histories: Each history to build from an event log, with the column that it collects.
        negatives: Negatives to sample for each event, or 0 where the file has labels.
        file_options: Arguments of `Files`.
    """

    label: str
    task: Task = "binary"
    weight: str | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    item_columns: list[str] = field(default_factory=list)
    histories: dict[str, str] = field(default_factory=dict)
    max_history: int = 50
    negatives: int = 0
    seed: int = 0
    file_options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_event_log(self) -> bool:
        """Whether rows are made from events, and not read as they stand."""
        return bool(self.histories or self.negatives)


@dataclass(frozen=True)
class DataSettings:
    """The files and what their columns mean. `keras-ctr train --help` describes each field."""

    files: list[str]
    valid: str | None = None
    test: str | None = None
    file_options: dict[str, Any] = field(default_factory=dict)
    label: str | None = None
    task: Task = "binary"
    weight: str | None = None
    split: Split | None = None
    categorical: list[str] = field(default_factory=list)
    numeric: list[str] = field(default_factory=list)
    multi_valued: list[str] = field(default_factory=list)
    history: dict[str, str] = field(default_factory=dict)
    hashed: dict[str, int] = field(default_factory=dict)
    exclude: list[str] = field(default_factory=list)
    min_count: int | None = None
    user: str | None = None
    item: str | None = None
    time: str | None = None
    item_columns: list[str] | None = None
    max_history: int = 50
    negatives: int | None = None


@dataclass(frozen=True)
class FitSettings:
    """The models and how to train them. None means a default that depends on the model or the data."""

    models: list[str] = field(default_factory=lambda: ["afm"])
    model_arguments: dict[str, Any] = field(default_factory=dict)
    epochs: int = 50
    patience: int = 3
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    precision: Precision = "float32"


@dataclass(frozen=True)
class RunSettings:
    """Where and on what a run happens. None of this changes what is learned."""

    out: Path
    resume: bool = False
    tensorboard: bool = False
    strategy: Strategy | None = None
