"""A small log, awkward rows and trained models, shared by the export and retrieval tests."""

import keras
import numpy as np
import pandas as pd
import requests

import keras_ctr as ctr
from keras_ctr import layers

CANDIDATE_COLUMNS = ["item_id", "category", "price", "genres"]
HISTORIES = {"item_history": "item_id", "category_history": "category"}
MAX_LENGTH = 4


def click_log(rows=600):
    log = ctr.datasets.generate_clicks(rows)
    return ctr.data.add_history(log, user="user_id", time="timestamp", where="clicked", columns=HISTORIES)


def every_kind(log):
    columns = {
        "user_id": ctr.Categorical(),
        "device": ctr.Categorical(hash_bins=50),
        "timestamp": ctr.Numeric(bins=4),
        "item_id": ctr.Categorical(),
        "category": ctr.Categorical(),
        "price": ctr.Numeric(),
        "genres": ctr.MultiValued(),
        **{name: ctr.History(of=target, max_length=MAX_LENGTH) for name, target in HISTORIES.items()},
    }
    return ctr.Schema(columns).adapt(log)


def awkward_rows():
    """Known values; unseen ones; all missing; an over-long history with gaps; one event."""
    items = ["i1", "i2", "", "i3", "new", "i4", None, "i5", "i6"]
    return pd.DataFrame(
        {
            "user_id": ["u1", "stranger", None, "u2", " u3 "],
            "device": ["phone", "fridge", None, "tablet", "desktop"],
            "timestamp": [1_767_300_000, 5, None, 1_769_000_000, 1_768_000_000],
            "item_id": ["i1", "-99999999999999999999", None, "i7", "i2"],
            "category": ["games", "naïve", None, "toys", "books"],
            "price": [12.5, 1e12, np.nan, np.inf, -3.0],
            "genres": ["retro|family", "unheard", None, "retro||luxury|outdoor", ""],
            "item_history": [["i2", "i3"], ["x", "y", "z"], [], items, ["i9"]],
            "category_history": [
                ["games", "garden"],
                ["q", None, "toys"],
                [],
                list("abcde") + ["toys"] * 4,
                ["music"],
            ],
        }
    )


def custom_model(schema):
    """Every public layer, stock layers that pass a mask on, and plain ops on the user's side."""
    inputs = schema.inputs()
    embedded = layers.FeatureEmbedding(schema, embedding_dim=4)(inputs)
    fields = layers.StackFields(["user_id", "item_id", "price", "genres"])(embedded)
    fields = layers.MultiHeadSelfAttention(num_heads=2, head_dim=2)(fields)
    crossed = layers.AttentionPooling(units=4)(layers.PairwiseInteraction()(fields))

    history, mask = embedded["item_history"], schema.mask(inputs, "item_history")
    interest, scores = layers.TargetAttention((8,), use_softmax=True)(
        embedded["item_id"], history, value_mask=mask, return_attention_scores=True
    )
    evolved = layers.AUGRU(4)(history, scores, sequences_mask=mask)

    own_table = keras.layers.Embedding(schema.encoding("category").size, 4, mask_zero=True)
    past = own_table(inputs[schema.input_name("category_history")])
    attended = keras.layers.Attention()([embedded["category"][:, None, :], past])[:, 0]
    context = keras.ops.tanh(embedded["device"] * 2 + embedded["timestamp"])

    joined = keras.layers.Concatenate()([crossed, interest, evolved, attended, context])
    logit = keras.layers.Dense(1)(layers.Dice()(keras.layers.Dense(8)(joined))) + layers.Linear(schema)(
        inputs
    )
    return keras.Model(inputs, keras.layers.Activation("sigmoid", dtype="float32")(logit))


def spread_embeddings(model, seed=0):
    """Fresh embeddings are so small that a wrong index would not move a score by the tolerance."""
    rng = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name == "embeddings":
            weight.assign(rng.normal(0, 0.3, weight.shape))
    return model


def train_briefly(model, log):
    data = ctr.data.make_dataset(log.head(64), ctr.Schema.from_model(model), label="clicked", batch_size=32)
    spread_embeddings(model).compile("adam", "mse")
    model.fit(data, shuffle=False, verbose=0)
    return model


def plain_json(rows):
    """Each row as a caller without this library would write it: lists split, missing cells left out."""

    def cell(name, value):
        if name == "genres":
            return value.split("|")
        if name in HISTORIES:
            return [entry or "" for entry in value]
        return min(float(value), 3e38) if name in ("price", "timestamp") else value

    return [
        {name: cell(name, value) for name, value in row.items() if isinstance(value, list) or pd.notna(value)}
        for row in rows.to_dict("records")
    ]


def padded_json(rows):
    """`plain_json` with every input present and every list padded, as :predict needs."""
    records = plain_json(rows)
    lists = {"genres": 5, "item_history": 12, "category_history": 12}
    missing = dict.fromkeys(rows, "") | {"price": 3e38, "timestamp": 3e38}
    return [
        missing
        | record
        | {name: (record.get(name, []) + [""] * width)[:width] for name, width in lists.items()}
        for record in records
    ]


def http(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=60, **options)


def post(url, body, route=":predict"):
    reply = http("POST", f"{url}/v1/models/ctr{route}", json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()
