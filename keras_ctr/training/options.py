"""The options of `train`, as plain data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from keras_ctr._common.checks import whole_number
from keras_ctr._common.messages import option
from keras_ctr.features import Column

Task = Literal["binary", "regression"]
Split = Literal["random", "time", "last"]
Precision = Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"]
Strategy = Literal["mirrored", "multi-worker"]


def check_learning_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise ValueError(f"{option('learning_rate')} is {rate:g}. Pass a number above 0, such as 0.003.")


@dataclass(frozen=True, kw_only=True)
class Columns:
    """Overrules what `train` infers about a table's columns.

    Args:
        kinds: Kinds by column name, such as `{"zip": Categorical()}`, and derived columns to add.
        exclude: Columns to keep from the model, chosen rates among them.
        min_count: Values in fewer training rows count as unknown, in every column with a vocabulary.
        derive: Whether to choose knots and rates. Without them the model reads the raw fields alone.
    """

    kinds: Mapping[str, Column] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    min_count: int | None = None
    derive: bool = True


@dataclass(frozen=True, kw_only=True)
class Events:
    """Tells `train` that the rows are events. With a user, an item and a time, each row gets a history.

    Args:
        user: The column of who acted. It adds GAUC to the metrics.
        item: The column of what was shown. It adds `rank` to the export.
        time: The column of when. The latest rows are then the held-out ones.
        item_columns: The other columns that describe the item. By default, those fixed for each item.
        max_history: The events in a history, or 0 for no history.
        negatives: For a log with no label, the negatives to sample for each event. By default, one.
    """

    user: str | None = None
    item: str | None = None
    time: str | None = None
    item_columns: Sequence[str] | None = None
    max_history: int = 50
    negatives: int | None = None


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """How `train` builds and fits each model.

    Args:
        model_options: Arguments for the built-in models that take them, such as `{"embedding_dim": 32}`.
        epochs: As for `fit`.
        patience: As for `fit`.
        batch_size: As for `fit`.
        learning_rate: As for `fit`.
        budget: The seconds that `model="auto"` may spend on its candidates. By default, it suits the table.
        precision: A Keras dtype policy, or "auto" to suit the GPU. The result is always float32.
        strategy: "mirrored" for every GPU here, or "multi-worker" for the workers in `TF_CONFIG`.
        resume: Go on with the interrupted run in `out`.
        tensorboard: Write curves to the folder `tensorboard` in `out`.
    """

    model_options: Mapping[str, Any] = field(default_factory=dict)
    epochs: int = 50
    patience: int = 2
    batch_size: int | None = None
    learning_rate: float | None = None
    budget: float | None = None
    precision: Precision = "float32"
    strategy: Strategy | None = None
    resume: bool = False
    tensorboard: bool = False

    def __post_init__(self) -> None:
        for name in ("epochs", "patience"):
            whole_number(name, getattr(self, name))
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)
        check_learning_rate(self.learning_rate)
        if self.budget is not None and not self.budget > 0:
            raise ValueError(f"Got budget={self.budget!r}. Pass a number of seconds above 0.")
        for name, allowed in (("precision", get_args(Precision)), ("strategy", (None, *get_args(Strategy)))):
            if getattr(self, name) not in allowed:
                raise ValueError(f"Got {name}={getattr(self, name)!r}. Pass one of {allowed}.")
