"""The step on the server's own loader must be able to fail."""

import os
import shutil

import numpy as np
import pytest
import tensorflow as tf

import keras_ctr as ctr
from keras_ctr import _compat

pytestmark = [
    pytest.mark.loader,
    pytest.mark.skipif(
        not os.environ.get("LIBTENSORFLOW"), reason="set LIBTENSORFLOW to the C library's file"
    ),
]


def edit_graph(folder, change):
    saved = _compat.parse_saved_model((folder / "saved_model.pb").read_bytes())
    change(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


def without_vocabularies(folder):
    def change(graph):
        graph.signature_def.pop("__saved_model_init_op")
        graph.collection_def.pop("saved_model_main_op", None)

    edit_graph(folder, change)


def with_an_operation_that_is_too_new(folder):
    edit_graph(folder, lambda graph: graph.graph_def.node.add(name="new", op="NotInventedYet"))


def with_cut_weights(folder):
    (folder / "variables" / "variables.data-00000-of-00001").write_bytes(b"cut")


def test_a_whole_export_is_served_by_the_c_library(tiny):
    from keras_ctr.serving import version_manager

    assert version_manager.Servable.__name__ == "LoadedByTheServersCode"
    with ctr.export.local_server(tiny.base) as url:
        np.testing.assert_allclose(
            ctr.export.Client(url, "ctr").predict(tiny.rows), tiny.scores[1], atol=1e-6
        )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_vocabularies, "Table not initialized"),
        (with_an_operation_that_is_too_new, "NotInventedYet"),
        (with_cut_weights, "Read (less|fewer) bytes"),
    ],
)
def test_a_broken_export_fails(tiny, tmp_path, damage, message):
    from server_loader import LoadedByTheServersCode

    damage(folder := shutil.copytree(tiny.versions[0], tmp_path / "1"))
    with pytest.raises(tf.errors.OpError, match=message):
        LoadedByTheServersCode(folder)
