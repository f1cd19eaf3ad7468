"""What every layer promises, checked against the equations with random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import equations
import keras
import numpy as np
import pytest
from encoded_arrays import (
    assert_close,
    kernels_run,
    make_batch,
    make_schema,
    needs_tensorflow,
    policy,
    randomize,
    to_numpy,
)
from fast_path import as_in_fit, training_pass
from scipy.special import expit, logit, softmax

from keras_ctr import History, MultiValued, layers
from keras_ctr._cpu import switch
from keras_ctr.layers.stored import PairAttention

SCHEMA = make_schema()
DIM = 4


def sequence_batch(padding=0):
    """Rows of lengths 0 to 5, one of them with a gap, and rubbish wherever the mask is false."""
    random = np.random.default_rng(0)
    mask = np.arange(5) < np.arange(6)[:, None]
    mask[4, 1] = False
    batch = {"mask": mask, "x": random.normal(size=(6, 5, DIM)), "scores": random.uniform(size=(6, 5))}
    for name, values in batch.items():
        widths = [(0, 0), (0, padding), (0, 0)][: values.ndim]
        batch[name] = (
            np.pad(values, widths)
            if name == "mask"
            else np.pad(values, widths, constant_values=7).astype("float32")
        )
    return {**batch, "query": random.normal(size=(6, DIM)).astype("float32")}


def schema_batch(padding=0):
    inputs, _ = make_batch(SCHEMA, rows=6)
    tags = SCHEMA.input_name("tags")
    return {**inputs, tags: np.pad(inputs[tags], ((0, 0), (0, padding)))}


@dataclass
class Case:
    make: Callable
    apply: Callable  # (layer, batch) -> tensor
    reference: Callable  # (layer, one row of the batch) -> array
    batch: Callable = sequence_batch
    uses: tuple = ("x", "mask")
    kernels: int = 0  # in a forward pass of training

    def inputs(self, padding=0):
        return {name: values for name, values in self.batch(padding).items() if name in self.uses}

    def expected(self, layer, batch):
        rows = [dict(zip(batch, values, strict=True)) for values in zip(*batch.values(), strict=True)]
        return np.array([self.reference(layer, row) for row in rows])

    def model(self):
        inputs = {
            name: keras.Input(values.shape[1:], dtype=str(values.dtype), name=name)
            for name, values in self.inputs().items()
        }
        layer = self.make()
        return randomize(keras.Model(inputs, self.apply(layer, inputs))), layer


def weights(layer):
    return [weight.numpy() for weight in layer.weights]


def real(row, name="x"):
    return row[name][row["mask"]]


def in_place(row, values):
    padded = np.zeros((len(row["mask"]), values.shape[-1]))
    padded[row["mask"]] = values
    return padded


def with_mask(layer, batch):
    return layer(batch["x"], mask=batch["mask"])


def on_fields(make, reference, kernels=0):
    return Case(
        make,
        lambda layer, batch: layer(batch["x"]),
        lambda layer, row: reference(layer, row["x"]),
        uses=("x",),
        kernels=kernels,
    )


def on_two(make, reference):
    return Case(
        make,
        lambda layer, batch: layer(batch["query"], batch["x"][:, 0]),
        lambda layer, row: reference(layer, row["query"], row["x"][0]),
        uses=("query", "x"),
    )


def target_attention(kernels, **options):
    def reference(layer, row):
        if layer.score == "bilinear":
            score = lambda query, key: query @ layer.kernel.numpy() @ key  # noqa: E731
        else:
            activations = [activation_reference(activation) for activation in layer.mlp()[1::2]]
            dense = [weights(dense) for dense in layer.mlp()[::2]]
            score = partial(equations.attention_mlp, dense=dense, activations=activations)
        pooled, scores = equations.target_attention(row["query"], real(row), score, layer.use_softmax)
        return np.concatenate([pooled, in_place(row, scores[:, None])[:, 0]])

    def apply(layer, batch):
        pooled, scores = layer(
            batch["query"], batch["x"], value_mask=batch["mask"], return_attention_scores=True
        )
        return keras.ops.concatenate([pooled, scores], axis=1)

    return Case(
        lambda: layers.TargetAttention((5, 3), **options),
        apply,
        reference,
        uses=("query", "x", "mask"),
        kernels=kernels,
    )


def activation_reference(layer):
    if isinstance(layer, layers.Dice):
        return lambda x: equations.dice(x, *weights(layer)[:3])
    return lambda x: np.where(x > 0, x, layer.alpha.numpy() * x)


def dice_tower(layer, row):
    hidden = row["query"]
    for part in layer.layers:
        if isinstance(part, keras.layers.Dense):
            hidden = hidden @ part.kernel.numpy() + part.bias.numpy()
        elif isinstance(part, layers.Dice):
            hidden = activation_reference(part)(hidden)
    return hidden


def recurrent(make, cell, apply=None):
    def reference(layer, row):
        states = equations.gru_states(real(row), real(row, "scores"), weights(layer), cell)
        return in_place(row, states[1:]) if layer.return_sequences else states[-1]

    kernels = 0 if apply else 1
    apply = apply or (lambda layer, batch: layer(batch["x"], batch["scores"], sequences_mask=batch["mask"]))
    return Case(make, apply, reference, uses=("x", "scores", "mask"), kernels=kernels)


def in_keras_rnn(layer, batch):
    return layer(
        keras.ops.concatenate([batch["x"], batch["scores"][:, :, None]], axis=-1), mask=batch["mask"]
    )


def self_attention(layer, row):
    kernels = weights(layer)[: 3 + layer.use_residual]
    outputs, _ = equations.self_attention(real(row), kernels, 2, 3**-0.5 if layer.use_scale else 1)
    if layer.use_layer_norm:
        gamma, beta = weights(layer)[-2:]
        centred = outputs - outputs.mean(1, keepdims=True)
        outputs = centred / np.sqrt(np.mean(centred**2, 1, keepdims=True) + 1e-6) * gamma + beta
    return in_place(row, outputs)


def embedded(layer, row):
    """Each column's vectors; a history keeps one for each step."""
    starts = np.cumsum([0] + [SCHEMA.encoding(field).size for field in SCHEMA.fields])
    tables = dict(zip(SCHEMA.fields, np.split(layer.embeddings.numpy(), starts[1:-1]), strict=True))
    vectors = []
    for column, kind in SCHEMA.items():
        value = row[SCHEMA.input_name(column)]
        if isinstance(kind, History):
            vectors.append(tables[kind.of][value] * (value != 0)[:, None])
        elif isinstance(kind, MultiValued):
            vectors.append(tables[column][value[value != 0]].sum(0) / max(np.count_nonzero(value), 1))
        elif column == "price":
            vectors.append(tables[column][1] if value[1] else value[0] * tables[column][0])
        else:
            vectors.append(tables[column][value])
    return vectors


def linear(layer, row):
    terms = [v.sum(0) / max(np.count_nonzero(v), 1) if v.ndim == 2 else v for v in embedded(layer, row)]
    return sum(terms) + layer.bias.numpy()


def all_embeddings(layer, batch):
    embeddings = layer(batch)
    fields = layers.StackFields(SCHEMA.fields)(embeddings)
    return keras.ops.concatenate([fields, embeddings["items"], embeddings["categories"]], axis=1)


def id_batch(padding=0):
    """Encoded histories of lengths 0 to 5, in which 1 is the unknown value."""
    random = np.random.default_rng(1)
    mask = np.arange(5) < np.arange(6)[:, None]
    batch = {"ids": random.integers(1, 4, (6, 5)) * mask, "items": random.integers(2, 9, (6, 5)) * mask}
    batch = {name: np.pad(values, [(0, 0), (0, padding)]).astype("int32") for name, values in batch.items()}
    x = np.pad(random.normal(size=(6, 5, DIM)), [(0, 0), (0, padding), (0, 0)]).astype("float32")
    return {**batch, "candidate": np.array([2, 2, 3, 1, 2, 3], "int32"), "x": x}


def repeats(_, row):
    events = row["ids"][row["ids"] > 0]
    ago = np.flatnonzero((events[::-1] == row["candidate"]) & (row["candidate"] > 1))
    recency = 1 / np.log2(2 + ago[0]) if len(ago) else 0
    return [np.log1p(len(ago)), recency, np.log1p(np.sum((1 + ago) ** -0.5)), np.log1p(len(events)) / 4]


def recency(layer, row):
    count, (scales, shifts) = np.count_nonzero(row["ids"]), weights(layer)
    steps = np.ceil(np.log2(1 + np.arange(count)[::-1])).astype(int)
    return in_place({"mask": row["ids"] > 0}, row["x"][:count] * scales[steps] + shifts[steps])


def search(by_category):
    def apply(layer, batch):
        match = {"keys": batch["ids"], "candidate": batch["candidate"]} if by_category else {}
        return keras.ops.cast(layer([batch["items"], batch["ids"]], **match)[0], layer.compute_dtype)

    def reference(_, row):
        kept = (row["ids"] == row["candidate"]) & (row["candidate"] > 1) if by_category else row["items"] > 0
        return np.append(row["items"][kept][-2:], [0, 0])[:2]

    uses = ("items", "ids", "candidate")[: 2 + by_category]
    return Case(lambda: layers.HistorySearch(2), apply, reference, id_batch, uses)


def experts(layer, row):
    hidden = np.tile(row["query"], (layer.count, 1))
    for kernel, bias in zip(layer.kernels, layer.biases, strict=True):
        hidden = np.maximum(np.einsum("ed,edu->eu", hidden, kernel.numpy()) + bias.numpy(), 0)
    return hidden


def funnel(layer, batch):
    rates = layer([batch["query"][:, :1], batch["query"][:, 1:2]])
    joined = keras.ops.concatenate([rates[name] for name in ("a", "b_given_a", "b")], axis=1)
    return in_policy(joined)


def in_policy(tensor):
    """For the layers that always compute in float32."""
    return keras.layers.Activation("linear")(tensor)


on_schema = partial(Case, batch=schema_batch, uses=tuple(schema_batch()))

CASES = {
    "FeatureEmbedding and StackFields": on_schema(
        lambda: layers.FeatureEmbedding(SCHEMA, DIM, l2=0.1, minibatch_l2=0.1),
        all_embeddings,
        lambda layer, row: np.vstack(embedded(layer, row)),
    ),
    "Linear": on_schema(lambda: layers.Linear(SCHEMA), lambda layer, batch: layer(batch), linear),
    "PairwiseInteraction": on_fields(layers.PairwiseInteraction, lambda _, x: equations.pairs(x)),
    "BiInteraction": on_fields(layers.BiInteraction, lambda _, x: equations.pairs(x).sum(0)),
    "PairAttention": on_fields(
        lambda: PairAttention(3),
        lambda layer, x: equations.attention_pooling(equations.pairs(x), *weights(layer))[0],
        kernels=1,
    ),
    "PairwiseInteraction into AttentionPooling": Case(
        lambda: layers.AttentionPooling(3),
        lambda layer, batch: layer(layers.PairwiseInteraction()(batch["x"])),
        lambda layer, row: equations.attention_pooling(equations.pairs(row["x"]), *weights(layer))[0],
        uses=("x",),
        kernels=1,
    ),
    "Dice": on_fields(
        lambda: layers.Dice(momentum=0.5), lambda layer, x: activation_reference(layer)(x), kernels=1
    ),
    "DiceTower": Case(
        lambda: layers.DiceTower((5, 3)),
        lambda layer, batch: keras.ops.cast(layer(batch["query"]), layer.compute_dtype),
        dice_tower,
        uses=("query",),
        kernels=1,
    ),
    "CrossLayer": on_two(layers.CrossLayer, lambda layer, *x: equations.cross(*x, *weights(layer))),
    "CrossLayer low rank": on_two(
        lambda: layers.CrossLayer(2),
        lambda layer, *x: equations.cross(*x, weights(layer)[0] @ weights(layer)[1], weights(layer)[2]),
    ),
    "FeatureGate": on_two(
        lambda: layers.FeatureGate(3), lambda layer, *x: equations.gate(*x, *weights(layer))
    ),
    "FeatureGate without context": Case(
        lambda: layers.FeatureGate(3),
        lambda layer, batch: layer(batch["query"]),
        lambda layer, row: equations.gate(row["query"], *weights(layer))[0],
        uses=("query",),
    ),
    "BilinearFusion": on_two(
        lambda: layers.BilinearFusion(2), lambda layer, *x: equations.fusion(*x, *weights(layer))
    ),
    "MaskBlock": on_two(
        lambda: layers.MaskBlock(5, ratio=1.5), lambda layer, *x: equations.mask_block(*x, *weights(layer))
    ),
    "Blend": Case(
        lambda: layers.Blend(["a", "b"], [0.25, 0.5]),
        lambda layer, batch: layer([batch["query"][:, :1], batch["query"][:, 1:2]]),
        lambda _, row: row["query"][:1] / 4 + row["query"][1:2] / 2,
        uses=("query",),
    ),
    "Calibration": Case(
        lambda: layers.Calibration(2.0, -1.0),
        lambda layer, batch: in_policy(layer(batch["scores"][:, :1])),
        lambda _, row: expit(2 * logit(row["scores"][:1]) - 1),
        uses=("scores",),
    ),
    "Experts": Case(
        lambda: layers.Experts(2, (5, 3)),
        lambda layer, batch: layer(batch["query"]),
        experts,
        uses=("query",),
    ),
    "EnsembleTower": Case(
        lambda: layers.EnsembleTower((5, 3), 2),
        lambda layer, batch: in_policy(layer(batch["x"][:, :5], batch["query"][:, :1])),
        lambda layer, row: equations.ensemble_members(layer, row["x"].ravel(), row["query"][0]).mean(
            keepdims=True
        ),
        uses=("query", "x"),
    ),
    "ExpertGate": Case(
        lambda: layers.ExpertGate("a"),
        lambda layer, batch: layer(batch["query"], batch["x"][:, :3]),
        lambda layer, row: softmax(row["query"] @ weights(layer)[0]) @ row["x"][:3],
        uses=("query", "x"),
    ),
    "Funnel": Case(
        lambda: layers.Funnel("a", "b"),
        funnel,
        lambda _, row: [*expit(row["query"][:2]), expit(row["query"][:2]).prod()],
        uses=("query",),
    ),
    "Repeats": Case(
        layers.Repeats,
        lambda layer, batch: layer(batch["candidate"], batch["ids"]),
        repeats,
        id_batch,
        ("candidate", "ids"),
    ),
    "Recency": Case(
        lambda: layers.Recency(0.5),
        lambda layer, batch: layer(batch["x"], mask=batch["ids"] > 0),
        recency,
        id_batch,
        ("x", "ids"),
        kernels=1,
    ),
    "HistorySearch": search(by_category=False),
    "HistorySearch by category": search(by_category=True),
    "MeanPooling": Case(
        layers.MeanPooling, with_mask, lambda _, row: real(row).sum(0) / max(len(real(row)), 1)
    ),
    "AttentionPooling": Case(
        lambda: layers.AttentionPooling(3, l2=0.1),
        with_mask,
        lambda layer, row: equations.attention_pooling(real(row), *weights(layer))[0],
    ),
    "TargetAttention": target_attention(1),
    "TargetAttention softmax prelu": target_attention(1, use_softmax=True, activation="prelu"),
    "TargetAttention bilinear": target_attention(2, use_softmax=True, score="bilinear"),
    "AUGRU": recurrent(lambda: layers.AUGRU(3), "augru"),
    "AGRU": recurrent(lambda: layers.AGRU(3, return_sequences=True), "agru"),
    "AIGRU": recurrent(lambda: layers.AIGRU(3), "aigru"),
    "AUGRUCell": recurrent(lambda: keras.layers.RNN(layers.AUGRUCell(3)), "augru", in_keras_rnn),
    "AGRUCell": recurrent(lambda: keras.layers.RNN(layers.AGRUCell(3)), "agru", in_keras_rnn),
    "InterestExtractor": Case(
        lambda: layers.InterestExtractor(seed=1),
        with_mask,
        lambda layer, row: in_place(
            row, equations.gru_states(real(row), real(row, "mask"), weights(layer), "gru")[1:]
        ),
        kernels=1,
    ),
    "MultiHeadSelfAttention": Case(lambda: layers.MultiHeadSelfAttention(2, 3), with_mask, self_attention),
    "MultiHeadSelfAttention unmasked": on_fields(
        lambda: layers.MultiHeadSelfAttention(2, 3),
        lambda layer, x: equations.self_attention(x, weights(layer), 2, 1)[0],
        kernels=1,
    ),
    "MultiHeadSelfAttention options": Case(
        lambda: layers.MultiHeadSelfAttention(
            2, 3, use_residual=False, use_scale=True, use_layer_norm=True, dropout=0.3, seed=1
        ),
        with_mask,
        self_attention,
    ),
}

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_every_public_layer_has_a_case():
    assert set(layers.__all__) <= {word for name in CASES for word in name.split()}


@every_case
def test_matches_the_equations_whatever_the_batch_mates(case):
    model, layer = case.model()
    batch = case.inputs()
    expected = case.expected(layer, batch)
    assert model.output.shape[1:] == expected.shape[1:]
    assert_close(model(batch), expected)
    if switch.on_tensorflow():
        with switch.fast_path():
            assert_close(model(batch), expected)
    for row in (0, 3):
        assert_close(model({name: values[[row]] for name, values in batch.items()}), expected[[row]])


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if len(case.uses) > 1])
def test_more_padding_changes_nothing(name):
    case = CASES[name]
    model, layer = case.model()
    short = to_numpy(model(case.inputs()))
    long = to_numpy(case.apply(layer, keras.tree.map_structure(keras.ops.array, case.inputs(padding=3))))
    assert_close(long[:, : short.shape[1]], short)


@every_case
def test_config_and_file_round_trip(case, tmp_path):
    model, layer = case.model()
    assert type(layer).from_config(layer.get_config()).get_config() == layer.get_config()
    model.save(tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras")(case.inputs()), model(case.inputs()), 0)


@every_case
@pytest.mark.filterwarnings("ignore:The model does not have any trainable weights")
@pytest.mark.slow
def test_trains_under_xla(case):
    model, layer = case.model()
    batch = case.inputs()
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(0.01), "mse", jit_compile=True)
    assert np.isfinite(
        model.train_on_batch(batch, np.ones_like(case.expected(layer, batch), "float32"))
    ).all()
    assert model.jit_compile
    assert all(np.isfinite(weight).all() for weight in weights(model))
    assert not before or any(
        (old != new.numpy()).any() for old, new in zip(before, model.trainable_weights, strict=True)
    )


@every_case
@pytest.mark.parametrize(("name", "tolerance"), [("mixed_float16", 0.005), ("mixed_bfloat16", 0.04)])
def test_mixed_precision_stays_near_float32(case, name, tolerance):
    with policy(name):
        model, layer = case.model()
        results = [model(case.inputs())]
        if switch.on_tensorflow():
            with switch.fast_path():
                results.append(model(case.inputs()))
    assert {weight.dtype for weight in model.weights} <= {"float32"}
    expected = case.expected(layer, case.inputs())
    for outputs in results:
        assert keras.backend.standardize_dtype(outputs.dtype) == name.removeprefix("mixed_")
        assert np.linalg.norm(to_numpy(outputs) - expected) < tolerance * np.linalg.norm(expected)


@needs_tensorflow
@every_case
def test_cpu_path_equals_plain_path_in_training(case):
    import tensorflow as tf

    batch = {name: tf.constant(values) for name, values in case.inputs().items()}

    def step(kernels):
        """Traced, as `fit` is. The count shows that two different forms are compared."""
        model, _ = case.model()
        assert kernels_run(training_pass(model), batch) == kernels

        @tf.function(autograph=False)
        def results(batch):
            sources = [tensor for tensor in batch.values() if tensor.dtype.is_floating]
            with as_in_fit(), tf.GradientTape() as tape:
                tape.watch(sources)
                outputs = model(batch, training=True)
                loss = tf.reduce_sum(tf.sin(outputs)) + sum(model.losses)
            gradients = tape.gradient(loss, sources + model.trainable_weights)
            return [outputs, loss, *map(tf.convert_to_tensor, gradients)]

        return [*results(batch), *weights(model)]

    tuned = step(case.kernels)
    with switch.plain():
        for actual, expected in zip(tuned, step(kernels=0), strict=True):
            assert_close(actual, expected, 2e-4)


@needs_tensorflow
@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.kernels or name == "MeanPooling"]
)
@pytest.mark.parametrize(
    "derivative",
    ["second", *(pytest.param(name, marks=pytest.mark.slow) for name in ("jacobian", "forward"))],
)
def test_derivatives_in_a_users_function_are_the_eager_ones(name, derivative):
    import tensorflow as tf

    model, _ = CASES[name].model()
    batch = {key: tf.constant(values) for key, values in CASES[name].inputs().items()}
    source = batch.get("x", batch.get("query"))

    def second():
        with tf.GradientTape() as outer:
            outer.watch(source)
            with tf.GradientTape() as inner:
                inner.watch(source)
                outputs = tf.sin(model(batch, training=True))
            first = inner.gradient(outputs, source)
            penalty = tf.reduce_sum(first**2)
        return [first, *outer.gradient(penalty, [source, *model.trainable_weights], None, "zero")]

    def jacobian():
        with tf.GradientTape() as tape:
            tape.watch(source)
            outputs = model(batch, training=True)
        return [tape.jacobian(outputs, source)]

    def forward():
        with tf.autodiff.ForwardAccumulator(source, tf.cos(source)) as accumulator:
            outputs = model(batch, training=True)
        return [accumulator.jvp(outputs)]

    function = {"second": second, "jacobian": jacobian, "forward": forward}[derivative]
    traced = tf.function(function, autograph=False)
    if derivative == "forward" and name in ("AUGRU", "AGRU", "AIGRU", "InterestExtractor"):
        with pytest.raises(TypeError, match="variant"):  # TensorFlow has no forward mode for a traced scan.
            traced()
        assert tf.compat.v1.get_variable_scope().caching_device is None  # or no strategy could start
        return
    for actual, expected in zip(traced(), function(), strict=True):
        assert_close(actual, expected, 2e-4 * np.abs(expected).max(initial=1))
