import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from serving_cases import CANDIDATE_COLUMNS, MAX_LENGTH, awkward_rows

import keras_ctr as ctr
from keras_ctr.export import Client, ServingError
from keras_ctr.export.description import Description


def schema_reply(*columns):
    schema = ctr.Schema(dict.fromkeys(columns, ctr.Categorical()))
    return 200, {"outputs": [Description.of(schema, ["probability"], []).to_json()]}


@pytest.fixture
def scripted():
    """A server that gives `replies` in order: (status, body), "drop" or "hang"."""
    script = SimpleNamespace(replies=[], requests=[])
    finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            script.requests.append((self.path, json.loads(sent or "null")))
            reply = script.replies.pop(0)
            if reply == "hang":
                finished.wait()
            elif reply != "drop":
                status, body = reply
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode() if isinstance(body, str) else json.dumps(body).encode())

        def do_GET(self):
            self.do_POST()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        script.url = f"http://127.0.0.1:{server.server_port}"
        yield script
        finished.set()
        server.shutdown()


@pytest.mark.parametrize(
    "failure", [(503, {"error": "queue full"}), (429, {}), (502, "<html>"), "drop"], ids=str
)
def test_passing_failures_are_retried(scripted, failure):
    scripted.replies += [schema_reply("item"), failure, (200, {"outputs": [0.25]})]
    assert Client(scripted.url, "ctr").predict({"item": ["a"]}).tolist() == [0.25]


def test_retries_are_bounded_and_the_servers_message_survives(scripted):
    scripted.replies += [(503, {"error": "queue full"})] * 5
    with pytest.raises(ServingError, match="503: queue full") as raised:
        Client(scripted.url, "ctr", retries=2).predict({"item": ["a"]})
    assert (raised.value.status, len(scripted.requests)) == (503, 3)


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((404, {"error": "no such model"}), "no such model"),
        ((500, {"error": "bug"}), "bug"),
        ((200, "<html>"), "html"),
    ],
)
def test_other_failures_are_not_retried(scripted, reply, message):
    scripted.replies += [schema_reply("item"), reply]
    with pytest.raises(ServingError, match=message):
        Client(scripted.url, "ctr").predict({"item": ["a"]})
    assert len(scripted.requests) == 2


def test_a_silent_server_times_out(scripted):
    scripted.replies.append("hang")
    with pytest.raises(ServingError, match="timed out") as raised:
        Client(scripted.url, "ctr", timeout=0.1, retries=0).predict({"item": ["a"]})
    assert raised.value.status is None


def test_a_closed_port_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(ServingError, match=f"No answer from {url}/v1/models/ctr"):
            Client(url, "ctr", retries=0).status()


def test_a_new_version_with_other_columns_is_noticed(scripted):
    lacking = (400, {"error": "lacks shop"})
    scripted.replies += [
        schema_reply("item"),
        lacking,
        schema_reply("item", "shop"),
        (200, {"outputs": [0.5]}),
    ]
    assert Client(scripted.url, "ctr").predict({"item": [7.0], "shop": [None]}).tolist() == [0.5]
    assert scripted.requests[-1][1]["inputs"] == {"item": ["7"], "shop": [""]}


@pytest.mark.parametrize("label", [None, "stable"])
def test_one_version_scores_all_parts_of_a_table_during_a_roll_out(scripted, label):
    def metadata(version):
        return 200, {"model_spec": {"version": version}, "metadata": {"signature_def": {"signature_def": {}}}}

    scripted.replies += [schema_reply("item"), metadata("1"), (200, {"outputs": [0.25]}), (404, {})]
    scripted.replies += [schema_reply("item"), metadata("2"), *[(200, {"outputs": [0.5]})] * 2]
    client = Client(scripted.url, "ctr", label=label, batch_size=1)
    assert client.predict({"item": ["a", "b"]}).tolist() == [0.5, 0.5]
    scored = [path for path, body in scripted.requests if body and "item" in body["inputs"]]
    assert scored == [f"/v1/models/ctr/versions/{version}:predict" for version in (1, 1, 2, 2)]


def test_a_refusal_with_the_same_columns_is_reported(scripted):
    scripted.replies += [schema_reply("item"), (400, {"error": "assertion failed"}), schema_reply("item")]
    with pytest.raises(ServingError, match="400: assertion failed"):
        Client(scripted.url, "ctr").predict({"item": ["a"]})


@pytest.mark.parametrize(
    ("suffix", "options", "path"),
    [
        ("/", {}, "/v1/models/ctr:predict"),
        ("/v1/models/ctr", {"version": 3}, "/v1/models/ctr/versions/3:predict"),
        ("/gateway", {"label": "a/b?c"}, "/gateway/v1/models/ctr/labels/a%2Fb%3Fc:predict"),
    ],
)
def test_urls(scripted, suffix, options, path):
    scripted.replies += [schema_reply("item"), (200, {"outputs": [0.5]})]
    Client(scripted.url + suffix, "ctr", **options).predict({"item": ["a"]})
    assert {path for path, _ in scripted.requests} == {path}


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost:8501"},
        {"version": 1, "label": "stable"},
        {"timeout": 0},
        {"retries": -1},
        {"batch_size": 0},
    ],
    ids=str,
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match="Pass"):
        Client(**{"url": "http://localhost:8501", "name": "ctr", **options})


def test_large_tables_go_in_parts_with_only_the_events_that_count(served, log):
    sent = []
    client = Client(served.url, "ctr", batch_size=250)
    client.session.hooks["response"].append(
        lambda reply, **_: sent.append(json.loads(reply.request.body or "{}"))
    )
    scores = client.predict(log)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, ctr.predict(served.model, log), atol=1e-5)
    histories = [
        body["inputs"]["item_history"] for body in sent if body.get("signature_name") == "serving_default"
    ]
    assert [np.shape(history) for history in histories] == [
        (250, MAX_LENGTH),
        (250, MAX_LENGTH),
        (100, MAX_LENGTH),
    ]


def test_a_csv_file_scores_like_its_dataframe(served, tmp_path):
    rows = awkward_rows().drop(2)
    as_text = {
        name: ["|".join(entry or "" for entry in cell) for cell in rows[name]]
        for name in rows.filter(like="hist")
    }
    rows.assign(**as_text).to_csv(tmp_path / "rows.csv", index=False)
    scores = Client(served.url, "ctr").predict(tmp_path / "rows.csv")
    np.testing.assert_allclose(scores, ctr.predict(served.model, rows), atol=1e-5)


@pytest.mark.parametrize("row", [0, 2, 4])
def test_a_user_is_a_dict_a_series_or_a_table_of_one_row(served, row):
    rows = awkward_rows()
    user, candidates = rows.iloc[[row]], rows[CANDIDATE_COLUMNS]
    expected = ctr.predict(served.model, user.drop(columns=CANDIDATE_COLUMNS).merge(candidates, how="cross"))
    client = Client(served.url, "ctr", batch_size=2)
    for form in (user, user.iloc[0], user.iloc[0].to_dict(), user.to_dict("list")):
        np.testing.assert_allclose(client.rank(form, candidates), expected, atol=1e-5)
    assert client.rank(user, candidates.head(0)).shape == (0,)


def test_bad_tables_are_refused_by_name(served):
    client, rows = Client(served.url, "ctr"), awkward_rows()
    with pytest.raises(ValueError, match="'price' is missing"):
        client.predict(rows.drop(columns="price"))
    with pytest.raises(ValueError, match=r"'price' is numeric, but row 0 .* 'free'"):
        client.predict(rows.assign(price="free"))
    with pytest.raises(ValueError, match=r"parallel histories, but .* row 1 "):
        client.predict(rows.assign(category_history=pd.Series([["a", "b"]] * 5)))
    with pytest.raises(ValueError, match="one user"):
        client.rank(rows, rows)


def test_rank_says_how_to_get_its_signature(scripted):
    scripted.replies += [schema_reply("item")] * 2
    with pytest.raises(ValueError, match="candidate_columns"):
        Client(scripted.url, "ctr").rank({}, {"item": ["a"]})


def test_status_and_metadata(served):
    with Client(served.url, "ctr") as client:
        assert client.status() == {1: "AVAILABLE"}
        metadata = client.metadata()
    assert (metadata["version"], sorted(metadata["signatures"])) == (
        1,
        ["rank", "regress", "schema", "serving_default"],
    )


def test_the_client_scores_without_tensorflow(served, tmp_path):
    awkward_rows().to_pickle(tmp_path / "rows.pickle")
    program = (
        "import sys, pandas, keras_ctr\n"
        "client = keras_ctr.export.Client(sys.argv[1], 'ctr')\n"
        "print(client.predict(pandas.read_pickle(sys.argv[2])).tolist())\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, served.url, tmp_path / "rows.pickle"])
    np.testing.assert_allclose(json.loads(printed), ctr.predict(served.model, awkward_rows()), atol=1e-5)
