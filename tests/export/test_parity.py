"""Every signature of every model gives the offline scores over REST."""

import keras
import numpy as np
import pytest
import serving_cases
from hypothesis import given
from hypothesis import strategies as st
from serving_cases import CANDIDATE_COLUMNS, awkward_rows, padded_json, plain_json, post

import keras_ctr as ctr
from keras_ctr.export.servable import Servable

pytestmark = pytest.mark.loader
SMALL = {"embedding_dim": 4}
TOWER = {**SMALL, "hidden_units": (8,)}
BUILDERS = {
    "afm": lambda schema: ctr.models.AFM(schema, **SMALL, dropout=0.2),
    "nfm": lambda schema: ctr.models.NFM(schema, **TOWER, batch_norm=True),
    "dnn": lambda schema: ctr.models.DNN(schema, **TOWER, task="regression"),
    "autoint": lambda schema: ctr.models.AutoInt(schema, **TOWER, num_layers=1, head_dim=4),
    "din": lambda schema: ctr.models.DIN(schema, **TOWER, attention_units=(8,), use_softmax=True),
    "dien": lambda schema: ctr.models.DIEN(schema, **TOWER),
    "bst": lambda schema: ctr.models.BST(schema, **TOWER, recent_events=3, use_repeats=True),
    "sim": lambda schema: ctr.models.SIM(schema, **TOWER, attention_units=(8,), searched_events=2),
    "drn": lambda schema: ctr.models.DRN(schema, **TOWER, candidate_columns=CANDIDATE_COLUMNS),
    "custom": serving_cases.custom_model,
}
OUTPUTS = {"dnn": "prediction", "drn": "q_value"}


def assert_close(answer, expected):
    np.testing.assert_allclose(answer, expected, rtol=0, atol=1e-5)


def assert_every_signature_matches(model, url):
    rows = awkward_rows()
    offline = ctr.predict(model, rows)
    assert np.diff(np.sort(offline)).min() > 3e-5, "the rows must score differently, or any order would pass"
    client = ctr.export.Client(url, "ctr")
    assert_close(client.predict(rows), offline)
    assert_close(client.predict(rows.iloc[[2]]), offline[[2]])  # a batch in which every list is empty

    instances = padded_json(rows)
    assert_close(post(url, {"instances": instances})["predictions"], offline)
    regress = {"signature_name": "regress", "examples": plain_json(rows)}
    assert_close(post(url, regress, ":regress")["results"], offline)

    users, candidates = rows.drop(columns=CANDIDATE_COLUMNS), rows[CANDIDATE_COLUMNS]
    grid = ctr.predict(model, users.merge(candidates, how="cross")).reshape(len(rows), len(rows))
    for number, user in enumerate(users.to_dict("records")):
        assert_close(client.rank(user, candidates), grid[number])
    offered = {name: [instance[name] for instance in instances] for name in CANDIDATE_COLUMNS}
    several_users = {"signature_name": "rank", "instances": [instance | offered for instance in instances]}
    assert_close(post(url, several_users)["predictions"], grid)


def test_din_scores_as_it_does_offline(served):
    assert_every_signature_matches(served.model, served.url)


events = st.tuples(
    st.sampled_from(["i1", "i2", "i3", "unseen", "", None]), st.sampled_from(["toys", "?", ""])
)


@given(histories=st.lists(st.lists(events, max_size=12), min_size=1, max_size=3))
def test_raw_histories_of_any_length_score_as_they_do_offline(served, histories):
    rows = awkward_rows().iloc[[0] * len(histories)]
    rows = rows.assign(
        item_history=[[item for item, _ in history] for history in histories],
        category_history=[[category for _, category in history] for history in histories],
    )
    offline = ctr.predict(served.model, rows)
    assert_close(ctr.export.Client(served.url, "ctr").predict(rows), offline)
    assert_close(post(served.url, {"instances": padded_json(rows)})["predictions"], offline)


def test_lists_of_length_zero_are_empty(served):
    row = awkward_rows().iloc[[2]]
    (instance,) = padded_json(row)
    instance |= {"genres": [], "item_history": [], "category_history": []}
    assert_close(post(served.url, {"instances": [instance]})["predictions"], ctr.predict(served.model, row))


@pytest.fixture(scope="module", params=BUILDERS)
def trained(request, schema, log):
    keras.utils.set_random_seed(1)
    return request.param, serving_cases.train_briefly(BUILDERS[request.param](schema), log)


@pytest.mark.slow
def test_each_model_scores_as_it_does_offline(trained, tmp_path):
    name, model = trained
    ctr.predict(model, awkward_rows())  # its kernels must not leak into a later export
    if name == "custom":
        model.save(tmp_path / "model.keras")
        model = keras.models.load_model(tmp_path / "model.keras")
    candidate_columns = None if name == "drn" else CANDIDATE_COLUMNS  # a DRN network knows its own
    ctr.export.save(model, tmp_path / "serving", candidate_columns=candidate_columns)
    with ctr.export.local_server(tmp_path / "serving") as url:
        assert_every_signature_matches(model, url)
        signatures = ctr.export.Client(url, "ctr").metadata()["signatures"]
    assert list(signatures["rank"]["outputs"]) == [OUTPUTS.get(name, "probability")]


@pytest.mark.slow
def test_the_export_of_keras_itself_can_be_served(trained, schema, tmp_path):
    _, model = trained
    model.export(str(tmp_path / "1"), verbose=False)
    (scores,) = (
        Servable(tmp_path / "1").run("serving_default", ctr.data.encode(awkward_rows(), schema)).values()
    )
    assert_close(scores[:, 0], ctr.predict(model, awkward_rows()))
