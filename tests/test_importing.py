"""What importing the package does to Keras: it registers classes, and nothing else."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import pytest

import keras_ctr as ctr
from keras_ctr.recommend.ranker import assemble, ranker_schema, sum_of_signals
from keras_ctr.recommend.sources import SOURCES
from keras_ctr.recommend.sources.base import Items

pytestmark = pytest.mark.slow

# An attribute is ours if this package wrote its code, whatever name `functools.wraps` gave it.
CHANGES = """
import json, sys

def attributes():
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "keras"]
    classes = {value for module in modules for value in vars(module).values() if type(value) is type}
    owners = [*modules, *(cls for cls in classes if cls.__module__.partition(".")[0] == "keras")]
    return {(owner, name): value for owner in owners for name, value in vars(owner).items()}

def is_ours(value):
    return type(value) is type(is_ours) and value.__globals__["__name__"].startswith("keras_ctr")

def print_changes():
    changed = [key for key, value in attributes().items() if is_ours(value) or before.get(key) is not value]
    print(json.dumps(sorted(name for _, name in changed)))

if sys.argv[1] == "keras_ctr":
    import keras_ctr
import keras
before = attributes()
import keras_ctr as ctr
ctr.layers, ctr.models, ctr.optimizers, ctr.fit
print_changes()
ctr.layers.Dice()
before = {key: value for key, value in attributes().items() if not is_ours(value)}
print_changes()
"""


def run(script, *arguments):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()


@pytest.mark.parametrize("first", ["keras", "keras_ctr"])
def test_keras_is_left_alone_until_a_layer_is_made(first):
    on_import, with_a_layer = map(json.loads, run(CHANGES, first))
    assert on_import == []
    wrapped = ["apply", "check_finite", "evaluate", "fit", "make_train_function", "predict"]
    assert with_a_layer == [*wrapped, "save_model_to_hdf5"]
    page = (Path(__file__).parents[1] / "docs" / "layers.md").read_text(encoding="utf-8")
    assert all(f"{name}`" in page for name in wrapped)


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    kinds = {"user": ctr.Categorical(), "item": ctr.Categorical(), "seen": ctr.History("item", 3)}
    schema = ctr.Schema(kinds).adapt({"user": ["a", "b"], "item": ["x", "y"], "seen": [["y"], ["x"]]})
    items = Items(schema, "user", "item", {}, repeats=True)
    sources = list(filter(None, (cls.for_items(items, name) for name, cls in SOURCES.items())))
    model = assemble(
        Items(schema, "user", "item", {}, False), sources, sum_of_signals(ranker_schema(schema, [], sources))
    )
    model.save(path := tmp_path_factory.mktemp("recommender") / "model.keras")
    return path, [layer.name for layer in model.layers]


@pytest.mark.parametrize(
    "imports",
    ["keras_ctr, keras", "keras, keras_ctr", "keras_ctr.recommend.sources.base", "keras_ctr._cpu.switch"],
)
def test_a_recommender_loads_whatever_is_imported_first(imports, recommender):
    path, names = recommender
    script = (
        f"import sys, {imports}, keras\n"
        "print('keras_ctr.retrieval' in sys.modules)\n"
        "print(*(layer.name for layer in keras.models.load_model(sys.argv[1]).layers))"
    )
    assert run(script, path) == ["False", " ".join(names)]


def test_a_two_tower_source_is_found_on_demand():
    from keras_ctr.retrieval.source import TwoTowerSource

    schema = ctr.Schema({"item": ctr.Categorical(hash_bins=3), "seen": ctr.History("item", 3)})
    source = TwoTowerSource(5, ctr.retrieval.TwoTower(schema, candidate_columns=["item"]))
    script = (
        "import json, sys, keras_ctr, keras\n"
        "print(type(keras.saving.deserialize_keras_object(json.loads(sys.argv[1]))).__name__)"
    )
    assert run(script, json.dumps(keras.saving.serialize_keras_object(source))) == ["TwoTowerSource"]
