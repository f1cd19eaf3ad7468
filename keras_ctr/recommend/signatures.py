"""The signatures that give lists. All call one function of a `Lister`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr.export import guards
from keras_ctr.export.chunks import in_chunks
from keras_ctr.export.description import (
    MAX_RECOMMEND_USERS,
    Description,
    ServedColumn,
)
from keras_ctr.export.lists import CONTEXT, FILTER_INPUTS, USER_INPUTS, Filters, Request, without_events
from keras_ctr.export.samples import Sample
from keras_ctr.export.saving import Recommending
from keras_ctr.export.signatures import Signature, predict_signature, trace
from keras_ctr.features.encoder import canonical_text
from keras_ctr.options import MAX_TOP_K
from keras_ctr.recommend.lister import Lister
from keras_ctr.recommend.remembered import MISSING, RememberedUsers

Tensors = dict[str, tf.Tensor]
_DTYPES = {"items": tf.string, "scores": tf.float32, "known": tf.int32}


def from_histories(lister: Lister, k: int, sample: Sample, served: Description) -> Recommending:
    """`recommend`, which takes the user's columns of the `served` model."""
    width, filters = min(k, len(lister.catalog)), Filters().request(()) | {"k": np.array([k])}

    def top(request: Tensors, _: Any) -> Tensors:
        return {"items": lister.top(request, filters, k)[0][:, :width]}

    inputs = {column.input: sample.raw[column.name] for column in served.user_columns}
    signature = _signature(lister, "recommend", served.user_columns, top, ["items"], inputs, width)
    return Recommending({"recommend": signature}, lister.tables, [lister])


def from_ids(
    lister: Lister, users: RememberedUsers, k: int, log: dict[str, Any], sample: Sample, served: Description
) -> Recommending:
    """Adds `recommend_users`, which takes ids alone, and `top_k`, which also takes events and filters."""
    context = [
        ServedColumn(CONTEXT + column.input, CONTEXT + column.input, column.kind, False)
        for column in users.context
        if not column.is_list
    ]
    stranger, filters = without_events(np.array([""], object)), Filters(k).request(())

    def by_id(request: Tensors, _: Any) -> Tensors:
        blank = {name: tf.repeat(each, tf.size(request["user"]), axis=0) for name, each in stranger.items()}
        return dict(zip(_DTYPES, lister.top(users.request(blank | request), filters, k), strict=False))

    def top_k(request: Tensors, whole: Tensors) -> Tensors:
        rule = f"Input k must be from 1 to {MAX_TOP_K}."
        check = tf.debugging.Assert(tf.reduce_all((whole["k"] >= 1) & (whole["k"] <= MAX_TOP_K)), [rule])
        with tf.control_dependencies([check]):
            width = tf.reduce_max(whole["k"])
        is_known = lister.catalog.positions.lookup(canonical_text(request["items"])) < len(lister.catalog)
        known = tf.reduce_sum(tf.cast(is_known, tf.int32), axis=1, keepdims=True)
        return dict(zip(_DTYPES, [*lister.top(users.request(request), request, width), known], strict=True))

    blanks = {
        column.input: np.array([MISSING[column.dtype]], object if column.dtype == "string" else column.dtype)
        for column in context
    }
    signatures, tables, *_ = from_histories(lister, k, sample, served)
    signatures["recommend_users"] = _signature(
        lister, "recommend_users", USER_INPUTS[:1], by_id, ["items", "scores"], {"user": stranger["user"]}
    )
    columns = [*USER_INPUTS, *FILTER_INPUTS, *context]
    signatures["top_k"] = _signature(
        lister, "top_k", columns, top_k, list(_DTYPES), stranger | filters | blanks
    )
    facts = {"filters": lister.filters.names, "context": [c.name for c in users.context if not c.is_list]}
    return Recommending(
        signatures,
        [*tables, *users.tables],
        [lister, users],
        log | facts | {"k": k, "exclude_seen": lister.exclude_seen},
    )


def _signature(
    lister: Lister,
    name: str,
    columns: Sequence[ServedColumn],
    answer: Callable[[Tensors, Tensors], Tensors],
    outputs: list[str],
    inputs: Request,
    width: int | None = None,
) -> Signature:
    """`answer` is given a few users at a time, and the whole request."""
    layout, dtypes = guards.row_layout(columns), {output: _DTYPES[output] for output in outputs}

    def serve(*tensors: tf.Tensor) -> Tensors:
        request, _ = guards.guard(layout, tensors, MAX_RECOMMEND_USERS)
        results = in_chunks(lambda part: answer(part, request), request, lister.users_at_once, dtypes)
        return {output: tf.ensure_shape(each, [None, width]) for output, each in results.items()}

    inputs = {column.input: inputs[column.input] for column in columns}
    function = trace(serve, guards.input_specs(layout))
    expected = {output: each.numpy() for output, each in function(*map(tf.constant, inputs.values())).items()}
    return predict_signature(name, function, inputs, expected)
