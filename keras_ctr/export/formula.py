"""The blended score of an export: arithmetic on a model's outputs and a request's numbers."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from keras_ctr.export.description import Description
from keras_ctr.features.quantiles import MISSING_NUMBER

SCORE = "score"
_MAX_LENGTH = 1_000
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: tf.math.divide_no_nan,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}


class Formula:
    """The text is parsed and never executed. A missing number counts as 0."""

    def __init__(self, text: str, description: Description) -> None:
        numbers = [c.name for c in description.columns if c.dtype == "float32" and not c.is_list]
        self._text, self._names = text, [*description.outputs, *numbers]
        if SCORE in description.outputs:
            raise ValueError(f"The model has an output {SCORE!r} of its own, so no other can be added.")
        try:
            self._tree = ast.parse(text.strip() if len(text) <= _MAX_LENGTH else "", mode="eval").body
        except (SyntaxError, RecursionError):
            raise self._refusal() from None
        if not self._value(self._tree, lambda name: tf.ones([1])).shape.rank:  # It names nothing.
            raise self._refusal()

    def __call__(self, outputs: Mapping[str, tf.Tensor], numbers: Callable[[str], tf.Tensor]) -> tf.Tensor:
        def named(name: str) -> tf.Tensor:
            values = outputs[name] if name in outputs else numbers(name)
            return tf.where(tf.abs(values) < MISSING_NUMBER, values, 0.0)

        return self._value(self._tree, named)

    def _value(self, node: ast.AST, named: Callable[[str], tf.Tensor]) -> tf.Tensor:
        match node:
            case ast.Name(id=name) | ast.Constant(value=str(name)) if name in self._names:
                return named(name)
            case ast.Constant(value=int(number) | float(number)):
                return tf.constant(float(number))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._value(left, named), self._value(right, named))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](self._value(operand, named))
        raise self._refusal()

    def _refusal(self) -> ValueError:
        return ValueError(
            f"The score is {self._text[:100]!r}. Write it in up to {_MAX_LENGTH:,} characters, with numbers, "
            f"brackets, + - * / ** and the names {self._names}."
        )
