"""The warm-up file: requests that the server runs before it lets a version take traffic.

Its records are `PredictionLog` messages. All fields on the way down to a tensor are length-delimited, so
they are framed here, which spares users the `tensorflow-serving-api` package.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields, wrappers_pb2

WARMUP_FILE = "assets.extra/tf_serving_warmup_requests"

Tensors = Mapping[str, np.ndarray]

_PREDICT_LOG, _REQUEST = 6, 1  # PredictionLog.predict_log, PredictLog.request
_MODEL_SPEC, _INPUTS = 1, 2  # in PredictRequest
_SIGNATURE_NAME = 3  # in ModelSpec
_KEY, _VALUE = 1, 2  # in a map entry
_LENGTH_DELIMITED = 2


def write_warmup(folder: Path, requests: Mapping[str, Tensors]) -> None:
    """Writes one record for each signature."""
    with tf.io.TFRecordWriter(str(folder / WARMUP_FILE)) as writer:
        for signature, tensors in requests.items():
            request = _frame(_MODEL_SPEC, _frame(_SIGNATURE_NAME, signature.encode()))
            for name, values in tensors.items():
                tensor = tf.make_tensor_proto(values).SerializeToString()
                request += _frame(_INPUTS, _frame(_KEY, name.encode()) + _frame(_VALUE, tensor))
            writer.write(_frame(_PREDICT_LOG, _frame(_REQUEST, request)))


def read_warmup(folder: Path) -> Iterator[tuple[str, Tensors]]:
    """Yields the signature name and the inputs of each predict record, if there is a warm-up file."""
    if not (folder / WARMUP_FILE).exists():
        return
    for record in tf.data.TFRecordDataset(str(folder / WARMUP_FILE)).as_numpy_iterator():
        for request in _fields(record, _PREDICT_LOG, _REQUEST):
            tensors = {}
            for entry in _fields(request, _INPUTS):
                (name,), (tensor,) = _fields(entry, _KEY), _fields(entry, _VALUE)
                tensors[name.decode()] = tf.make_ndarray(tf.make_tensor_proto(0).FromString(tensor))
            signature = b"".join(_fields(request, _MODEL_SPEC, _SIGNATURE_NAME)).decode()
            yield signature or "serving_default", tensors


def _frame(number: int, content: bytes) -> bytes:
    as_field_one = wrappers_pb2.BytesValue(value=content).SerializeToString()
    return bytes([number << 3 | _LENGTH_DELIMITED]) + as_field_one[1:]


def _fields(message: bytes, number: int, *deeper: int) -> Iterator[bytes]:
    for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message)):
        if field.field_number == number:
            yield from _fields(field.data, *deeper) if deeper else [field.data]
