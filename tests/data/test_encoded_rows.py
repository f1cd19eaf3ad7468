import numpy as np
import pandas as pd

import keras_ctr as ctr
from keras_ctr.data import spool
from keras_ctr.data.encoded_rows import NO_GROUP, encode_rows
from keras_ctr.data.pipeline import dataset_of
from keras_ctr.tables import open_table


def test_one_label_and_some_inputs_are_taken_from_rows_on_disk(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    monkeypatch.setattr(spool, "POOL_BYTES", 200)
    number = np.arange(60)
    table = pd.DataFrame({"a": number, "b": number % 3, "clicked": number % 2, "weight": number + 1})
    table = table.assign(spend=np.where(number % 20 < 8, number, np.nan), user=["x", "y", None] * 20)
    schema = ctr.Schema({"a": ctr.Categorical(), "b": ctr.Categorical()}).adapt(table)
    tasks = {"clicked": "binary", "spend": "regression"}
    rows = encode_rows(open_table(table), schema, tasks, "weight", group="user")
    assert rows.spool.pools > 5

    spent, expected, name = rows.with_label("spend"), table.dropna(subset="spend"), schema.input_name("a")
    ((inputs, labels, weights),) = dataset_of(spent, [name], batch_size=100).as_numpy_iterator()
    assert list(inputs) == [name]
    assert [int(schema.encoding("a").values[index - 2]) for index in inputs[name]] == expected["a"].tolist()
    assert labels[:, 0].tolist() == expected["spend"].tolist()
    assert weights.tolist() == expected["weight"].tolist()
    groups = spent.targets.groups
    assert pd.factorize(groups)[0].tolist() == expected["b"].tolist()
    assert (groups == NO_GROUP).tolist() == expected["user"].isna().tolist()
