"""The agent's options, checked once, and the schedule of its updates."""

from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from numbers import Integral, Real
from typing import Any, Self

from keras_ctr._common.checks import whole_number

EXPLORATIONS = ("dueling_bandit", "epsilon_greedy", None)
STEP_RULES = ("toward", "printed")
MAX_COUNT = 10_000_000

Interval = int | timedelta | None

_INTERVALS = ("minor_every", "major_every")
_COUNTS = ("major_steps", "batch_size", "memory_size", "max_users")
_WEIGHTS = ("activeness_weight", "retention_weight", "optimism")
_SHARES = ("discount", *_WEIGHTS, "epsilon", "perturbation", "step_size", "learning_rate")


@dataclass
class Settings:
    """The arguments of `DRNAgent`, which documents them."""

    discount: float
    activeness_weight: float
    retention_weight: float
    exploration: str | None
    optimism: float
    epsilon: float
    perturbation: float
    step_size: float
    step_rule: str
    minor_every: Interval
    major_every: Interval
    major_steps: int
    batch_size: int
    learning_rate: float
    memory_size: int
    max_users: int

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> Self:
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def __post_init__(self) -> None:
        for name in _SHARES:
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} must be a number from 0 to 1, but it is {value!r}.")
            setattr(self, name, float(value))
        if self.discount == 1:
            raise ValueError("With discount=1 a loyal user's value has no bound. Pass a discount below 1.")
        for name in _COUNTS:
            setattr(self, name, checked_count(name, getattr(self, name)))
        for name in _INTERVALS:
            setattr(self, name, _checked_interval(name, getattr(self, name)))
        for name, choices in (("exploration", EXPLORATIONS), ("step_rule", STEP_RULES)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, but it is {getattr(self, name)!r}.")

    def to_record(self) -> dict[str, Any]:
        return {
            name: {"seconds": value.total_seconds()} if isinstance(value, timedelta) else value
            for name, value in asdict(self).items()
        }

    @staticmethod
    def arguments_from(record: dict[str, Any]) -> dict[str, Any]:
        return {name: timedelta(**v) if isinstance(v, dict) else v for name, v in record.items()}


@dataclass
class Schedule:
    """Counts feedback and time since an update last ran."""

    feedback: int = 0
    since: float | None = None

    def is_due(self, every: Interval, time: float) -> bool:
        """Note one feedback, and say whether the update should run now."""
        self.feedback += 1
        if self.since is None:
            self.since = time
        if isinstance(every, timedelta):
            # Either direction counts, so that one timestamp far in the future cannot stop the updates.
            due = abs(time - self.since) >= every.total_seconds()
        else:
            due = every is not None and self.feedback >= every
        if due:
            self.feedback, self.since = 0, time
        return due


def checked_count(name: str, value: Any) -> int:
    return whole_number(name, value, highest=MAX_COUNT)


def _checked_interval(name: str, value: Any) -> Interval:
    if value is None or (isinstance(value, timedelta) and value > timedelta(0)):
        return value
    if isinstance(value, Integral):
        return checked_count(name, value)
    raise ValueError(
        f"{name} is {value!r}. Pass a count of answered slates, a positive datetime.timedelta, or None."
    )
