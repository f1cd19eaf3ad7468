import os
from types import SimpleNamespace

import keras
import pytest
import serving_cases

import keras_ctr as ctr


@pytest.fixture(scope="session")
def log():
    return serving_cases.click_log()


@pytest.fixture(scope="session")
def schema(log):
    return serving_cases.every_kind(log)


@pytest.fixture(scope="session")
def served(schema, log, tmp_path_factory):
    """A trained DIN on the preview, or on the real server if SERVING_HOST asks for it."""
    keras.utils.set_random_seed(0)
    model = ctr.models.DIN(schema, embedding_dim=4, hidden_units=(8,), attention_units=(8,))
    serving_cases.train_briefly(model, log)
    base = tmp_path_factory.mktemp("din")
    version = ctr.export.save(model, base, candidate_columns=serving_cases.CANDIDATE_COLUMNS)
    with ctr.export.local_server(base, host=os.environ.get("SERVING_HOST", "127.0.0.1")) as url:
        yield SimpleNamespace(model=model, version=version, url=url)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Two exports of a small FM with different weights, for tests that copy them into place."""
    rows = {"user": ["a", "b", "c"], "item": ["x", "y", "x"]}
    schema = ctr.Schema({"user": ctr.Categorical(), "item": ctr.Categorical()}).adapt(rows)
    base = tmp_path_factory.mktemp("tiny")
    models = [
        serving_cases.spread_embeddings(ctr.models.FM(schema, embedding_dim=2), seed) for seed in (1, 2)
    ]
    return SimpleNamespace(
        rows=rows,
        schema=schema,
        base=base,
        models=models,
        versions=[ctr.export.save(model, base) for model in models],
        scores=[ctr.predict(model, rows) for model in models],
    )
