"""A model written from its paper with public layers is the built-in one."""

import keras
import numpy as np
import pytest
from encoded_arrays import assert_close, make_batch, needs_tensorflow, operations_run, randomize
from fast_path import kernel_calls, training_pass

import keras_ctr as ctr
from benchmarks.papers import paper_form
from benchmarks.workloads import MODEL_OPTIONS, rebuild

FIELDS = {name: ctr.Categorical(hash_bins=7) for name in ("user", "item", "category")}
HISTORIES = {"items": ctr.History("item", 5), "categories": ctr.History("category", 5)}

every_model = pytest.mark.parametrize("name", ["AFM", "DIN", "DIEN"])


def both(name):
    schema = ctr.Schema(FIELDS if name == "AFM" else FIELDS | HISTORIES)
    options = MODEL_OPTIONS[name]
    return paper_form(name, schema, **options), rebuild(name, schema, options), make_batch(schema)[0]


@every_model
@pytest.mark.filterwarnings("error:warm_start")
def test_warm_start_carries_everything_both_ways(name):
    built_in, rebuilt, inputs = both(name)
    for seed, (new, old) in enumerate([(rebuilt, built_in), (built_in, rebuilt)]):
        ctr.warm_start(new, randomize(old, seed, scale=0.1))
        assert_close(new(inputs), old(inputs), 1e-6)


@pytest.mark.filterwarnings("error:warm_start")
def test_warm_start_carries_a_version_1_afm_both_ways():
    schema = ctr.Schema(FIELDS)
    inputs = schema.inputs()
    fields = ctr.layers.StackFields(schema.fields)(ctr.layers.FeatureEmbedding(schema)(inputs))
    logit = keras.layers.Dense(1, use_bias=False)(ctr.layers.stored.PairAttention()(fields))
    stored = keras.Model(inputs, keras.ops.sigmoid(logit + ctr.layers.Linear(schema)(inputs)))
    _, rebuilt, batch = both("AFM")
    for seed, (new, old) in enumerate([(rebuilt, stored), (stored, rebuilt)]):
        ctr.warm_start(new, randomize(old, seed))
        assert_close(new(batch), old(batch))


@every_model
def test_built_in_models_hold_public_layers_only(name):
    for layer in both(name)[0].layers:
        assert type(layer) in (
            getattr(home, type(layer).__name__, None) for home in (ctr.layers, keras.layers)
        )


@needs_tensorflow
@pytest.mark.parametrize(
    ("name", "kernels", "skipped"), [("AFM", 1, "Softmax"), ("DIN", 3, "ScatterNd"), ("DIEN", 5, "ScatterNd")]
)
def test_a_rebuilt_model_runs_the_kernels(name, kernels, skipped):
    """Each Dice of the tower has its own. No history is padded again."""
    _, rebuilt, inputs = both(name)
    operations = operations_run(training_pass(rebuilt), inputs)
    assert (operations.count("PyFuncStateless"), operations.count(skipped)) == (kernels, 0)


@needs_tensorflow
@pytest.mark.parametrize(("name", "kernels"), [("AFM", 1), ("DIN", 3), ("DIEN", 5)])
def test_both_kinds_of_fit_run_a_rebuilt_models_kernels(name, kernels):
    _, rebuilt, inputs = both(name)
    rebuilt.compile("sgd", "binary_crossentropy")
    with kernel_calls() as calls:
        rebuilt.fit(inputs, np.ones(len(next(iter(inputs.values())))), verbose=0)
    assert calls == ["forward"] * kernels + ["backward"] * kernels

    table = {column: ["a", "b"] for column in FIELDS} | {column: [["a"], ["b", "a"]] for column in HISTORIES}
    table["clicked"], rebuilt = [0, 1], both(name)[1]
    with kernel_calls() as calls:
        ctr.fit(rebuilt, table, label="clicked", valid=table, epochs=1, batch_size=2, verbose=False)
    assert calls.count("backward") == kernels
    assert calls.count("forward") > kernels  # Validation runs them too.
