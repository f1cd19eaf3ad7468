"""The REST contract, on the real server if it is installed and on the preview otherwise."""

import base64
import gzip
import json

import numpy as np
import pytest
from serving_cases import CANDIDATE_COLUMNS, awkward_rows, http, padded_json, post

import keras_ctr as ctr

ROWS = padded_json(awkward_rows().head(2))
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
RANK = {name: [values] if name in CANDIDATE_COLUMNS else values[:1] for name, values in COLUMNS.items()}


def send(served, body, path="/v1/models/ctr:predict", method="POST", **options):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    return http(method, served.url + path, data=data, **options)


def with_row(**changes):
    return {"instances": [ROWS[0] | changes]}


def with_columns(**changes):
    return {"inputs": COLUMNS | changes}


def with_rank(**changes):
    return {"signature_name": "rank", "inputs": RANK | changes}


@pytest.fixture(scope="module")
def scores(served):
    return ctr.predict(served.model, awkward_rows().head(2))


def test_status_and_metadata(served):
    assert send(served, None, "/v1/models/ctr", "GET").json() == {
        "model_version_status": [
            {"version": "1", "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
        ]
    }
    metadata = send(served, None, "/v1/models/ctr/versions/1/metadata", "GET").json()
    assert metadata["model_spec"] == {"name": "ctr", "signature_name": "", "version": "1"}
    signatures = metadata["metadata"]["signature_def"]["signature_def"]
    assert set(signatures) == {"serving_default", "rank", "regress", "schema", "__saved_model_init_op"}
    output = signatures["serving_default"]["outputs"]["probability"]
    assert output["dtype"] == "DT_FLOAT"
    assert output["tensor_shape"] == {"dim": [{"size": "-1", "name": ""}], "unknown_rank": False}
    ranks = {
        name: len(tensor["tensor_shape"]["dim"]) for name, tensor in signatures["rank"]["inputs"].items()
    }
    assert (ranks["user_id"], ranks["item_history"], ranks["item_id"], ranks["genres"]) == (1, 2, 2, 3)


def test_the_schema_signature_describes_the_columns(served):
    (text,) = post(served.url, {"signature_name": "schema", "instances": [""]})["predictions"]
    columns = {column.pop("name"): column for column in json.loads(text)["columns"]}
    assert columns["price"] == {"input": "price", "kind": "numeric", "candidate": True}
    assert columns["item_history"]["max_length"] == 4


def test_each_stored_sample_request_is_answered(served):
    samples = sorted((served.version / "assets.extra").glob("*_request.json"))
    assert len(samples) == 4
    for sample in samples:
        json.loads(sample.read_bytes(), parse_constant=pytest.fail)  # strict JSON: no bare NaN
        route = ":regress" if sample.name.startswith("regress") else ":predict"
        assert send(served, sample.read_bytes(), "/v1/models/ctr" + route).status_code == 200


@pytest.mark.parametrize(
    ("body", "key"),
    [
        ({"instances": ROWS}, "predictions"),
        ({"instances": ROWS, "signature_name": "", "note": 1}, "predictions"),
        (json.dumps({"instances": ROWS}).encode() + b" trailing text", "predictions"),
        (with_columns(), "outputs"),
        (with_columns(ignored=[1, 2]), "outputs"),
        (with_columns(price=[12.5, 10**12]), "outputs"),
        (with_columns(user_id=[{"b64": base64.b64encode(b"u1").decode()}, "stranger"]), "outputs"),
    ],
    ids=range(7),
)
def test_accepted_spellings(served, scores, body, key):
    reply = send(served, body).json()
    assert list(reply) == [key]
    np.testing.assert_allclose(reply[key], scores, atol=1e-5)


def test_gzip_bodies_are_accepted(served, scores):
    body = gzip.compress(json.dumps(with_columns()).encode())
    reply = send(served, body, headers={"Content-Encoding": "gzip"})
    np.testing.assert_allclose(reply.json()["outputs"], scores, atol=1e-5)


@pytest.mark.parametrize("missing", [float("nan"), float("inf"), 3e38, -1e39])
def test_each_spelling_of_a_missing_number(served, missing):
    expected = ctr.predict(served.model, awkward_rows().head(1).assign(price=np.nan))
    np.testing.assert_allclose(
        send(served, with_row(price=missing)).json()["predictions"], expected, atol=1e-5
    )


REFUSED = {
    "not json": b"{",
    "empty": b"",
    "not an object": b"[]",
    "deeply nested": b'{"inputs": ' + b"[" * 5000,
    "neither format": {},
    "both formats": {"instances": ROWS, "inputs": COLUMNS},
    "no instances": {"instances": []},
    "null signature": {"instances": ROWS, "signature_name": None},
    "unknown signature": {"instances": ROWS, "signature_name": "other"},
    "missing key in a row": {"instances": [{name: ROWS[0][name] for name in list(COLUMNS)[1:]}]},
    "missing column": {"inputs": {name: COLUMNS[name] for name in list(COLUMNS)[1:]}},
    "extra key in a row": with_row(clicked=1),
    "unnamed inputs": {"instances": ["u1"]},
    "number for a string": with_row(user_id=123),
    "null for a string": with_row(user_id=None),
    "object for a string": with_row(user_id={"id": "u1"}),
    "string for a number": with_row(price="1.0"),
    "boolean for a number": with_row(price=True),
    "null for a number": with_row(price=None),
    "number out of range": json.dumps(with_row(price=7777.0)).replace("7777.0", "1e400").encode(),
    "lower-case nan": json.dumps(with_row(price=7777.0)).replace("7777.0", "nan").encode(),
    "ragged rows": {"instances": [ROWS[0], ROWS[1] | {"genres": ["retro"]}]},
    "ragged columns": with_columns(genres=[["retro"], []]),
    "list beside a value": with_columns(user_id=["u1", ["u2"]]),
}


@pytest.mark.parametrize("body", REFUSED.values(), ids=REFUSED)
def test_bad_bodies_get_400(served, body):
    reply = send(served, body)
    assert (reply.status_code, list(reply.json())) == (400, ["error"])


WRONG_SHAPES = {
    "column for a vector": (with_columns(price=[[1.0], [2.0]]), "Input price must have the shape (rows)"),
    "scalar for a vector": (with_columns(user_id="u1"), "Input user_id must have the shape (rows)"),
    "text for a list": (with_row(genres="a|b"), "Input genres must have the shape (rows, length)"),
    "one row for two": (with_columns(price=[1.0]), "user_id and price must have the same number of rows"),
    "uneven histories": (with_row(item_history=["i1"]), "parallel histories"),
    "flat candidates": (with_rank(item_id=["i1", "i2"]), "item_id must have the shape (users, candidates)"),
    "one price for two": (with_rank(price=[[1.0]]), "same number of candidates"),
    "two users for one": (with_rank(device=["a", "b"]), "same number of users"),
    "too many": ({"signature_name": "schema", "inputs": [""] * 10_001}, "must hold 1 to 10,000 rows"),
    "none": ({"signature_name": "regress", "inputs": []}, "must hold 1 to 100,000 rows"),
}


@pytest.mark.loader
@pytest.mark.parametrize(("body", "message"), WRONG_SHAPES.values(), ids=WRONG_SHAPES)
def test_the_graph_refuses_wrong_shapes(served, body, message):
    reply = send(served, body)
    assert reply.status_code == 400
    assert message in reply.json()["error"]


def test_the_graph_refuses_more_candidates_than_its_limit(served):
    many = {"item_id": "i1", "category": "", "price": 1, "genres": []}
    reply = send(served, with_rank(**{name: [[value] * 100_001] for name, value in many.items()}))
    assert "must hold 1 to 100,000 candidates" in reply.json()["error"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/models/other:predict", 404),
        ("POST", "/v1/models/ctr/versions/9:predict", 404),
        ("GET", "/v1/models/ctr/versions/9", 404),
        ("POST", "/v1/models/ctr/labels/stable:predict", 400),
        ("POST", "/v1/models/ctr/versions/1/labels/stable:predict", 400),
        ("POST", "/v1/models/ctr:predict/", 400),
        ("POST", "/v1/models/ctr:predict?verbose=1", 400),
        ("POST", "/v1/models/ctr:classify", 400),
        ("POST", "/v1/models/ctr", 400),
        ("GET", "/v1/models/ctr:predict", 400),
        ("GET", "/v1/models", 400),
        ("GET", "/health", 404),
    ],
)
def test_bad_urls(served, method, path, status):
    assert send(served, with_row() if method == "POST" else None, path, method).status_code == status


def test_regress_merges_the_context_and_fills_in_what_is_absent(served):
    body = {
        "signature_name": "regress",
        "context": {"user_id": "u1", "item_history": ["i2", "i3"], "price": 3.0},
        "examples": [
            {"item_id": "i1", "unused": 5},
            {"item_id": "i2", "item_history": ["i4"], "price": 40.0},
        ],
    }
    rows = awkward_rows().iloc[[2, 2]].assign(user_id="u1", item_id=["i1", "i2"], price=[3.0, 40.0])
    rows = rows.assign(item_history=[["i2", "i3"], ["i4"]], category_history=[[None, None], [None]])
    results = post(served.url, body, ":regress")["results"]
    np.testing.assert_allclose(results, ctr.predict(served.model, rows), atol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"examples": []},
        {"examples": ["u1"]},
        {"examples": [{"price": 1}]},
        {"examples": [{"user_id": 1}]},
        {"examples": [{"user_id": None}]},
        {"examples": [{"user_id": ["u1", "u2"]}]},
        {"examples": [{"genres": [["a"]]}]},
        {"examples": [{"item_history": ["i1", "i2"], "category_history": ["toys"]}]},
        {"signature_name": "serving_default"},
    ],
    ids=str,
)
def test_bad_regress_bodies_get_400(served, changes):
    body = {"signature_name": "regress", "examples": [{"user_id": "u1"}]} | changes
    assert send(served, body, "/v1/models/ctr:regress").status_code == 400
