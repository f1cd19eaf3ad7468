"""The kinds of column that a schema can hold."""

from dataclasses import KW_ONLY, dataclass

from keras_ctr._common.checks import whole_number

MAX_COLUMNS = 2_000
MAX_VOCABULARY_SIZE = 100_000_000
MAX_HISTORY_LENGTH = 10_000
MAX_BINS = 10_000


def _check_count(column: object, argument: str, lowest: int, highest: int) -> None:
    object.__setattr__(column, argument, whole_number(argument, getattr(column, argument), lowest, highest))


def _check_text(column: object, argument: str) -> None:
    value = getattr(column, argument)
    if not isinstance(value, str) or not value:
        raise ValueError(f"{type(column).__name__} got {argument}={value!r}. Pass a non-empty string.")


@dataclass(frozen=True, kw_only=True)
class _Indexed:
    """The options of columns whose values each get a row of the embedding table."""

    min_count: int = 1
    max_size: int | None = None
    hash_bins: int | None = None

    def __post_init__(self) -> None:
        _check_count(self, "min_count", 1, 2**31)
        if self.max_size is not None:
            _check_count(self, "max_size", 1, MAX_VOCABULARY_SIZE)
        if self.hash_bins is not None:
            _check_count(self, "hash_bins", 1, MAX_VOCABULARY_SIZE)
            if self.min_count != 1 or self.max_size is not None:
                raise ValueError(
                    f"{type(self).__name__} got hash_bins together with min_count or max_size, "
                    "but a hashed column has no vocabulary to trim. Pass one or the other."
                )


@dataclass(frozen=True, kw_only=True)
class Categorical(_Indexed):
    """One id or category a row. Values are compared as text, with `7`, `7.0` and `"7"` as one value.

    Args:
        min_count: Values held by fewer training rows than this are treated as unknown.
        max_size: Keep at most this many values, the most frequent first.
        hash_bins: Hash values into this many bins and keep no vocabulary.
    """


@dataclass(frozen=True)
class MultiValued(_Indexed):
    """Several categories a row, such as genres or tags. Their embeddings are averaged.

    Args:
        separator: Splits cells that are text. Cells may also be lists.
        min_count: As for `Categorical`.
        max_size: As for `Categorical`.
        hash_bins: As for `Categorical`.
    """

    separator: str = "|"

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_text(self, "separator")


@dataclass(frozen=True, kw_only=True)
class Numeric:
    """One number or time a row. NaN and infinities count as missing, which has its own embedding.

    Args:
        bins: Cut the values at their quantiles into at most this many bins, each with an embedding.
            By default one embedding is multiplied by the centred, log-compressed value.
    """

    bins: int | None = None

    def __post_init__(self) -> None:
        if self.bins is not None:
            _check_count(self, "bins", 2, MAX_BINS)


@dataclass(frozen=True)
class History:
    """Earlier values of a `Categorical` column, oldest first. It shares that column's embeddings.

    Args:
        of: The column whose values these are.
        max_length: How many of the latest events to keep.
        sequence: Histories with one name describe the same events (their item and their category, say)
            and take their mask from the first.
        separator: Splits cells that are text. Cells may also be lists.
    """

    of: str
    max_length: int = 50
    sequence: str = "default"
    _: KW_ONLY
    separator: str = "|"

    def __post_init__(self) -> None:
        _check_count(self, "max_length", 1, MAX_HISTORY_LENGTH)
        for argument in ("of", "sequence", "separator"):
            _check_text(self, argument)


Column = Categorical | MultiValued | Numeric | History

# These names are stored in models and exports.
KINDS: dict[str, type[Column]] = {
    "categorical": Categorical,
    "multi_valued": MultiValued,
    "numeric": Numeric,
    "history": History,
}


def kind_of(column: Column) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(column, kind))
