"""`train` as scikit-learn estimators."""

import dataclasses
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_ctr.model_choice import AUTO
from keras_ctr.options import Columns, Fitting, Split, Task
from keras_ctr.runs.train import Model, train
from keras_ctr.tables.source import unused_name


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: Model = AUTO,
        *,
        split: Split | None = None,
        columns: Columns | None = None,
        fitting: Fitting | None = None,
        model_options: dict[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.model, self.split, self.columns, self.fitting = model, split, columns, fitting
        self.model_options, self.random_state, self.verbose = model_options, random_state, verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _train(self, table: pd.DataFrame, labels: np.ndarray, weights: ArrayLike | None, task: Task) -> None:
        check_consistent_length(table, labels)
        label, weight = (unused_name(name, list(table)) for name in ("label", "weight"))
        table = table.assign(**{label: labels})
        if weights is not None:
            table[weight] = _relative(weights, labels)
            table = table[table[weight] > 0]
        fitting = self.fitting or Fitting()
        options = {**fitting.model_options, **(self.model_options or {})}
        seed = self.random_state
        self.run_ = train(
            table,
            label=label,
            test=False,
            model=self.model,
            task=task,
            weight=None if weights is None else weight,
            split=self.split,
            columns=self.columns,
            fitting=dataclasses.replace(fitting, model_options=options),
            report=False,
            seed=int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)),
            verbose=self.verbose,
        )

    def _scores(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self, "run_")
        return np.asarray(self.run_.predict(self._table(X, reset=False)), np.float64)

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """A frame keeps its types. Columns without names are called x0, x1 and so on."""
        is_frame = hasattr(X, "columns")
        if not is_frame:
            # NumPy would turn the numbers of a list into text if any other cell is.
            X = np.array(X, object) if isinstance(X, list) else X
            X = check_array(
                X, dtype=None, ensure_all_finite=False, ensure_min_samples=1 + reset, estimator=self
            )
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{number}" for number in range(self.n_features_in_)])
        table = X.to_pandas() if hasattr(X, "to_pandas") else pd.DataFrame(X)
        return table.infer_objects().set_axis(names, axis=1)


class CTRClassifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier of two classes, which trains as `train` does.

    It takes a frame or an array, with categories, text and empty cells as they are. A tenth of the rows
    decides when to stop, and no test rows are held out.

    Args:
        model: As for `train`.
        split: As for `train`.
        columns: As for `train`.
        fitting: As for `train`.
        model_options: Arguments for the model, beside those of `fitting`.
        random_state: The seed.
        verbose: Print the schema and progress on standard error.

    Attributes:
        classes_: The two labels, in order.
        run_: The `Run`, which saves and exports. Its `report` is drawn when it is first read.

    Examples:
        >>> import keras_ctr as ctr
        >>> log = ctr.datasets.generate_clicks(rows=1000)
        >>> X, y = log.drop(columns="clicked"), log["clicked"].map({0: "no", 1: "yes"})
        >>> ctr.CTRClassifier().fit(X, y).predict_proba(X).shape
        (1000, 2)
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains a new model. Only the ratios of the weights count."""
        table, labels = self._table(X, reset=True), _labels(y, None)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {count} class(es). For more than two, "
                "wrap this in sklearn.multiclass.OneVsRestClassifier."
            )
        if sample_weight is not None and np.ptp(codes[_relative(sample_weight, codes) > 0]) == 0:
            raise ValueError("sample_weight is zero for a whole class, but both classes are needed.")
        self._train(table, codes, sample_weight, "binary")
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """`(rows, 2)`: the probability of each of `classes_`."""
        scores = self._scores(X)
        return np.column_stack([1 - scores, scores])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likelier class of each row."""
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]


class CTRRegressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor. Its arguments and its `run_` are as for `CTRClassifier`."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains a new model. Only the ratios of the weights count."""
        self._train(self._table(X, reset=True), _labels(y, np.float64), sample_weight, "regression")
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The number for each row."""
        return self._scores(X)


def _labels(y: ArrayLike, dtype: Any) -> np.ndarray:
    return check_array(column_or_1d(y, warn=True), dtype=dtype, ensure_2d=False, input_name="y")


def _relative(given: ArrayLike, labels: np.ndarray) -> np.ndarray:
    """With a mean of 1, which is what the models' penalties are set against."""
    weights = check_array(
        given, dtype=np.float64, ensure_2d=False, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != labels.shape or not weights.any():
        raise ValueError(
            f"sample_weight must hold a weight for each of the {len(labels):,} rows, and not all zero."
        )
    return weights / weights[weights > 0].mean()
