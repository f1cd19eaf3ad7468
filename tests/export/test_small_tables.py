import json

import numpy as np
import pytest
from serving_cases import spread_embeddings

import keras_ctr as ctr

ROWS = {"user": [f"u{n % 7}" for n in range(3000)], "item": [f"i{n}" for n in range(3000)]}


def in_eight_bits(table):
    step = np.abs(table).max(axis=1, keepdims=True) / 127
    return np.round(table / step) * step


@pytest.mark.loader
@pytest.mark.parametrize(
    ("tables", "rounded", "bytes_a_row"),
    [("float16", lambda table: table.astype("float16"), 2 * 32), ("int8", in_eight_bits, 32 + 4)],
)
def test_an_export_scores_as_the_model_with_rounded_tables_and_is_smaller(
    tmp_path, tables, rounded, bytes_a_row
):
    schema = ctr.Schema({"user": ctr.Categorical(), "item": ctr.Categorical()}).adapt(ROWS)
    model = spread_embeddings(ctr.models.FM(schema, embedding_dim=32))
    table, exact = model.get_layer("embedding").embeddings, ctr.predict(model, ROWS)
    version = ctr.export.save(model, tmp_path, candidate_columns=["item"], tables=tables)
    np.testing.assert_array_equal(ctr.predict(model, ROWS), exact)

    table.assign(rounded(table.numpy()))
    with ctr.export.local_server(tmp_path) as url, ctr.export.Client(url, "ctr") as client:
        scores, ranked = client.predict(ROWS), client.rank({"user": "u0"}, {"item": ["i0", "i7"]})
    np.testing.assert_allclose(scores, ctr.predict(model, ROWS), atol=1e-6)
    np.testing.assert_allclose(ranked, scores[[0, 7]], atol=1e-6)
    stored = sum(file.stat().st_size for file in (version / "variables").iterdir())
    assert stored < table.shape[0] * (bytes_a_row + 4) + 10_000  # The linear term has 4 bytes a row.
    change = json.loads((version / "assets.extra/version.json").read_text())["score_change"]
    assert change["mean"] == pytest.approx(np.abs(scores - exact).mean(), rel=0.3)


def test_another_type_is_refused(tiny, tmp_path):
    with pytest.raises(ValueError, match="one of float32, float16, int8"):
        ctr.export.save(tiny.models[0], tmp_path, tables="int4")
