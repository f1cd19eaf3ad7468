"""What Keras refuses for a model on a schema, and still does for any other."""

import keras
import numpy as np
import pandas as pd
import pytest

import keras_ctr as ctr

FRAME = pd.DataFrame({"item": [7, 8], "user": ["a", "b"]})


@pytest.fixture(scope="module")
def model():
    schema = ctr.Schema({name: ctr.Categorical() for name in FRAME}).adapt(FRAME)
    model = ctr.models.FM(schema)
    model.compile("sgd", "binary_crossentropy")
    return model


@pytest.mark.parametrize("save", [keras.Model.save, keras.saving.save_model])
@pytest.mark.parametrize("name", ["m.h5", "m.hdf5", "m.weights.h5"])
def test_a_legacy_file_is_refused_before_it_is_opened(model, tmp_path, save, name):
    (tmp_path / name).write_text("earlier")
    with pytest.raises(ValueError, match=r"as a \.keras file"):
        save(model, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("method", ["fit", "evaluate", "predict"])
def test_a_raw_frame_is_pointed_to_our_function(model, method):
    with pytest.raises(TypeError, match=rf"keras_ctr\.{method}\(model, frame"):
        getattr(model, method)(FRAME)


def test_another_model_takes_a_frame_and_saves_as_h5(tmp_path):
    other = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="ones")])
    other.save(tmp_path / "m.h5")
    scores = keras.models.load_model(tmp_path / "m.h5").predict(x=FRAME[["item"]], verbose=0)
    np.testing.assert_array_equal(scores, [[7], [8]])
