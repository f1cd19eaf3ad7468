"""The server may join the rows of many requests, and split the answer again."""

import numpy as np
import pandas as pd
import pytest
from serving_cases import CANDIDATE_COLUMNS, awkward_rows, padded_json, plain_json, post, spread_embeddings

import keras_ctr as ctr

pytestmark = pytest.mark.loader
MERGED = 1_000  # the kit's `max_batch_size`


def alone_and_merged(url, signature, instances, count=MERGED):
    def ask(rows):
        if signature == "regress":
            return post(url, {"signature_name": signature, "examples": rows}, ":regress")["results"]
        return post(url, {"signature_name": signature, "instances": rows})["predictions"]

    copies = count // len(instances)
    return [ask([each])[0] for each in instances] * copies, ask(instances * copies)


@pytest.mark.parametrize("signature", ["serving_default", "regress"])
def test_rows(served, signature):
    as_json = plain_json if signature == "regress" else padded_json
    np.testing.assert_allclose(*alone_and_merged(served.url, signature, as_json(awkward_rows())), atol=1e-5)


def test_schema(served):
    alone, merged = alone_and_merged(served.url, "schema", [""])
    assert merged == alone


def test_rank_beyond_what_is_scored_at_once(served):
    users = padded_json(awkward_rows())
    offered = {name: [user[name] for user in users] * 21 for name in CANDIDATE_COLUMNS}
    alone, merged = alone_and_merged(served.url, "rank", [user | offered for user in users])
    assert np.size(merged) == 105_000
    np.testing.assert_allclose(merged, alone, atol=1e-5)


def test_recommend(tmp_path):
    log = pd.DataFrame({"item": [f"i{n}" for n in range(30)], "seen": [[f"i{n // 2}"] for n in range(30)]})
    schema = ctr.Schema({"item": ctr.Categorical(), "seen": ctr.History("item")}).adapt(log)
    retriever = spread_embeddings(ctr.retrieval.TwoTower(schema, candidate_columns=["item"], embedding_dim=4))
    recommender = ctr.retrieval.Recommender(retriever, log, k=3)
    recommender.export(tmp_path)
    with ctr.export.local_server(tmp_path) as url:
        alone, merged = alone_and_merged(url, "recommend", [{"seen": seen} for seen in log["seen"][:10]])
    assert merged == alone
    assert merged[:10] == recommender.recommend(log[:10])
