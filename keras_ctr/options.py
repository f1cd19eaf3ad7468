"""The options of `train`, as plain data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, get_args

from keras_ctr._common.checks import check_sample_rate, whole_number
from keras_ctr._common.messages import option
from keras_ctr.features import Column

MAX_TOP_K = 500

Task = Literal["binary", "regression"]
Split = Literal["random", "time", "last"]
Precision = Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"]
Tables = Literal["float32", "float16", "int8"]
Strategy = Literal["mirrored", "multi-worker"]


def check_learning_rate(rate: float | None) -> None:
    if rate is not None and not 0 < rate < math.inf:
        raise ValueError(f"{option('learning_rate')} is {rate:g}. Pass a number above 0, such as 0.003.")


def check_task_weights(weights: Mapping[str, float] | None, labels: Sequence[str]) -> None:
    for label, weight in (weights or {}).items():
        if (
            label not in labels
            or len(labels) == 1
            or not (isinstance(weight, Real) and 0 <= weight < math.inf)
        ):
            raise ValueError(
                f"{option('task_weights')} gives {label!r} the weight {weight!r}. It takes a number of 0 or "
                f"more for any of several labels, and the labels are {list(labels)}."
            )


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
        time: The column of when. The latest rows are then the held-out ones. A recommender can do without.
        action: The column of what the user did, such as a view or a purchase, in `behavior` or in a log with
            no label.
        goal: For a log with no label, the action to predict. The others only fill the histories.
        request: The column that names the rows which were shown together, such as a search's results. It adds
            MRR and NDCG to the metrics, and `rank` takes its candidates as one such list.
        item_columns: The other columns that describe the item. By default, those that mostly follow it.
        max_history: The events in a history. By default 50, and up to 500 in a log with repeats. With a
            label, 0 builds no history and no recommender.
        negatives: For a log with no label, the random items that each event is measured against for the AUC.
        repeats: Whether users come back to items, which may then be recommended again. By default, whether a
            twentieth of the events do.
        ages: Give the model the time and each past event's age. A request must then carry those times.
        sources: The recommender's sources to try beside "popular". By default, all but "two_tower".
        top_k: The length of the list that is measured and exported, or 0 for a run that does not recommend.
    """

    user: str | None = None
    item: str | None = None
    time: str | None = None
    action: str | None = None
    goal: str | None = None
    request: str | None = None
    item_columns: Sequence[str] | None = None
    max_history: int | None = None
    negatives: int | None = None
    repeats: bool | None = None
    ages: bool = False
    top_k: int = 10
    sources: Sequence[str] | None = None

    def __post_init__(self) -> None:
        whole_number("top_k", self.top_k, 0, MAX_TOP_K)


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """How `train` builds and fits each model.

    Args:
        model_options: Arguments for the built-in models that take them, such as `{"embedding_dim": 32}`.
        epochs: As for `fit`.
        patience: As for `fit`.
        batch_size: As for `fit`.
        learning_rate: As for `fit`.
        budget: The seconds that `model="auto"` may train for. By default, it suits the table.
        precision: A Keras dtype policy. "auto" is the GPU's 16-bit type, or float32 on a CPU. The trained
            model is always float32.
        xla: As for `fit`.
        strategy: "mirrored" for every GPU here, or "multi-worker" for the workers in `TF_CONFIG`.
        resume: Fail if the interrupted run in `out` had other data or options. A matching one always resumes.
        tensorboard: Write curves to the folder `tensorboard` in `out`.
        task_weights: As for `fit`.
        negative_sample_rate: Train on this share of the rows without a click. Scores stay true probabilities.
    """

    model_options: Mapping[str, Any] = field(default_factory=dict)
    epochs: int = 50
    patience: int = 2
    batch_size: int | None = None
    learning_rate: float | None = None
    budget: float | None = None
    precision: Precision = "auto"
    xla: bool | None = None
    strategy: Strategy | None = None
    resume: bool = False
    tensorboard: bool = False
    task_weights: Mapping[str, float] = field(default_factory=dict)
    negative_sample_rate: float = 1.0

    def __post_init__(self) -> None:
        for name in ("epochs", "patience"):
            whole_number(name, getattr(self, name))
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)
        check_learning_rate(self.learning_rate)
        check_sample_rate(self.negative_sample_rate)
        if self.budget is not None and not self.budget > 0:
            raise ValueError(f"Got budget={self.budget!r}. Pass a number of seconds above 0.")
        for name, allowed in (("precision", get_args(Precision)), ("strategy", (None, *get_args(Strategy)))):
            if getattr(self, name) not in allowed:
                raise ValueError(f"Got {name}={getattr(self, name)!r}. Pass one of {allowed}.")
