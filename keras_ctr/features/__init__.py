"""Column kinds and the schema: plain data that needs neither TensorFlow nor a file reader.

Imports run one way: the encoder, the schema, inference, fitting, the kinds, and their encodings.
"""

from keras_ctr.features.columns import (
    Categorical,
    Column,
    Cross,
    History,
    MultiValued,
    Numeric,
    Rate,
    Text,
    Time,
    Trend,
    Vector,
)
from keras_ctr.features.schema import Schema

__all__ = [
    "Categorical",
    "Column",
    "Cross",
    "History",
    "MultiValued",
    "Numeric",
    "Rate",
    "Schema",
    "Text",
    "Time",
    "Trend",
    "Vector",
]
