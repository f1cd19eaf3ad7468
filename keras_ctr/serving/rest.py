"""TensorFlow Serving's JSON formats, for the preview server: as strict as the original.

Every refusal is a ValueError, which the server answers with status 400.
"""

import base64
import json
import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr.export import examples
from keras_ctr.export.warmup import Tensors

_JSON_TYPES: dict[str, set[type]] = {
    "string": {str, dict},
    "bool": {bool},
    **{name: {int} for name in ("int32", "int64")},
    **{name: {int, float} for name in ("float32", "float64")},
}


def parse_body(body: bytes) -> dict[str, Any]:
    try:
        # The server ignores what follows the object.
        request, _ = json.JSONDecoder(parse_float=_finite).raw_decode(body.decode().lstrip())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The request is not valid JSON: {error}") from None
    if not isinstance(request, dict):
        raise ValueError("The request must be a JSON object.")
    return request


def signature_name(request: Mapping[str, Any]) -> str:
    name = request.get("signature_name", "")
    if not isinstance(name, str):
        raise ValueError(f"'signature_name' must be a string, but it is {_show(name)}.")
    return name or "serving_default"


def predict_inputs(request: Mapping[str, Any], signature: Any) -> Tensors:
    """The tensors of a predict request in the row format (`instances`) or the column format (`inputs`)."""
    if ("instances" in request) == ("inputs" in request):
        raise ValueError("The request must have exactly one of the keys 'instances' and 'inputs'.")
    names = sorted(signature.inputs)
    if not names:
        raise ValueError("The signature has no inputs, so it cannot be called.")
    columns = _columns_of_rows(request["instances"], names) if "instances" in request else request["inputs"]
    if not _is_record(columns):
        if len(names) > 1:
            raise ValueError(f"The signature has several inputs, so they must be named: {names}.")
        columns = {names[0]: columns}
    if missing := [name for name in names if name not in columns]:
        raise ValueError(f"The request lacks the inputs {missing}.")
    return {name: _tensor(name, columns[name], tf.as_dtype(signature.inputs[name].dtype)) for name in names}


def predict_reply(request: Mapping[str, Any], outputs: Tensors) -> dict[str, Any]:
    values = {name: _json_values(name, tensor) for name, tensor in outputs.items()}
    only = next(iter(values.values())) if len(values) == 1 else None
    if "inputs" in request:
        return {"outputs": values if only is None else only}
    sizes = {tensor.shape[:1] for tensor in outputs.values()}
    if len(sizes) > 1 or sizes == {()}:
        raise ValueError("The row format needs outputs that share a first dimension. Send 'inputs'.")
    if only is not None:
        return {"predictions": only}
    rows = zip(*values.values(), strict=True)
    return {"predictions": [dict(zip(values, row, strict=True)) for row in rows]}


def regress_inputs(request: Mapping[str, Any], signature: Any) -> Tensors:
    """The serialized `tf.Example`s of a regress request, each with the context merged in."""
    if list(signature.inputs) != ["inputs"] or list(signature.outputs) != ["outputs"]:
        raise ValueError(
            "The signature is not one for regression, which has one input 'inputs' and one output "
            '\'outputs\'. Add "signature_name": "regress" to the request.'
        )
    examples, context = request.get("examples"), request.get("context", {})
    if not isinstance(examples, list) or not examples:
        raise ValueError("'examples' must be a non-empty list.")
    if not all(isinstance(example, dict) for example in [context, *examples]):
        raise ValueError("'context' and each of 'examples' must be a JSON object.")
    shared = to_example(context).SerializeToString()  # protocol buffers merge when concatenated
    return {"inputs": np.array([shared + to_example(row).SerializeToString() for row in examples], object)}


def regress_reply(outputs: Tensors) -> dict[str, Any]:
    return {"results": _json_values("outputs", outputs["outputs"].reshape(-1))}


def to_example(record: Mapping[str, Any]) -> Any:
    """A `tf.Example`. A feature's type follows its JSON text: `1` is an integer and `1.0` a float."""
    row: dict[str, list[Any]] = {}
    for name, value in record.items():
        values = value if isinstance(value, list) else [value]
        types = set(map(type, values))
        if types <= {str, dict}:
            row[name] = _bytes(name, values)
        elif types == {float} or types <= {int, bool}:
            row[name] = [int(each) if isinstance(each, bool) else each for each in values]
        else:
            raise ValueError(
                f"Feature {name!r} is {_show(value)}. It must be a value or a flat list of one type."
            )
    return examples.to_example(row)


def _columns_of_rows(instances: Any, names: list[str]) -> Any:
    if not isinstance(instances, list) or not instances:
        raise ValueError("'instances' must be a non-empty list.")
    if not any(map(_is_record, instances)):
        return instances
    for number, instance in enumerate(instances):
        if not _is_record(instance) or instance.keys() != set(names):
            found = f"has the keys {sorted(instance)}" if _is_record(instance) else "is not an object"
            raise ValueError(f"Instance {number} {found}, but the signature's inputs are {names}.")
    return {name: [instance[name] for instance in instances] for name in names}


def _tensor(name: str, value: Any, dtype: Any) -> np.ndarray:
    if dtype.name not in _JSON_TYPES:
        raise ValueError(f"Input {name!r} has the type {dtype.name}, which cannot be sent as JSON.")
    shape, values = [], [value]
    while values and isinstance(values[0], list):
        if not all(isinstance(row, list) and len(row) == len(values[0]) for row in values):
            raise ValueError(f"Input {name!r} holds lists of different lengths. Pad them to one length.")
        shape.append(len(values[0]))
        values = list(chain.from_iterable(values))
    if not set(map(type, values)) <= _JSON_TYPES[dtype.name]:
        wrong = next(entry for entry in values if type(entry) not in _JSON_TYPES[dtype.name])
        raise ValueError(f"Input {name!r} has the type {dtype.name}, but holds {_show(wrong)}.")
    try:
        with np.errstate(over="ignore"):  # the server also rounds 1e39 to infinity
            flat = np.array(_bytes(name, values) if dtype == tf.string else values, dtype.as_numpy_dtype)
    except OverflowError:
        raise ValueError(f"Input {name!r} holds a number outside the range of {dtype.name}.") from None
    return flat.reshape(shape)


def _bytes(name: str, values: list[Any]) -> list[bytes]:
    return [value.encode() if type(value) is str else _decode_base64(name, value) for value in values]


def _decode_base64(name: str, value: dict[str, Any]) -> bytes:
    if _is_record(value):
        raise ValueError(f'Input {name!r} holds {_show(value)}, but takes strings or {{"b64": ...}}.')
    return base64.b64decode(value["b64"], validate=True)


def _is_record(value: Any) -> bool:
    """Whether this is a JSON object other than the `{"b64": ...}` spelling of a string."""
    return isinstance(value, dict) and not (len(value) == 1 and isinstance(value.get("b64"), str))


def _json_values(name: str, tensor: np.ndarray) -> Any:
    if tensor.dtype == np.float32:
        return tensor.astype(str).astype(np.float64).tolist()  # the shortest digits that round-trip
    if tensor.dtype.kind in "biu" or tensor.dtype == np.float64:
        return tensor.tolist()
    if tensor.dtype.kind not in "OS":
        raise ValueError(f"Output {name!r} has the type {tensor.dtype}, which cannot be sent as JSON.")
    texts = [
        {"b64": base64.b64encode(value).decode()} if name.endswith("_bytes") else value.decode()
        for value in tensor.flat
    ]
    return np.array(texts, object).reshape(tensor.shape).tolist()


def _finite(text: str) -> float:
    number = float(text)
    if math.isinf(number):
        raise ValueError(f"the number {text[:40]} is too large")
    return number


def _show(value: Any) -> str:
    return json.dumps(value)[:80]
