"""Loads and runs a SavedModel the way TensorFlow Serving does.

`tf.saved_model.load` rebuilds Python objects, and so passes models that the server cannot run. The server
imports the graph into a session, restores the variables, runs the init op and replays the warm-up file.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_ctr import _compat
from keras_ctr.export.versions import literal_path
from keras_ctr.export.warmup import Tensors, read_warmup

_INIT_SIGNATURE = "__saved_model_init_op"
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Servable:
    """One loaded version.

    Attributes:
        signatures: The `SignatureDef` of each signature name.
    """

    def __init__(self, folder: Path) -> None:
        meta_graph = read_meta_graph(folder)
        _refuse_unservable_ops(meta_graph.graph_def)
        self.signatures = dict(meta_graph.signature_def)

        graph = tf.Graph()
        with graph.as_default():
            tf.graph_util.import_graph_def(meta_graph.graph_def, name="")
        # The stock server runs on the CPU, and this must not claim the memory of a GPU that is training.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        with literal_path(folder) as literal:
            self._restore(literal, meta_graph)
        self._callables: dict[str, Any] = {}
        for signature, tensors in read_warmup(folder):
            self.run(signature, tensors)

    def run(self, signature: str, tensors: Tensors) -> dict[str, np.ndarray]:
        """Feeds the tensors as they are. Like the server, this compares no shape with the signature."""
        definition = self.signatures[signature]
        inputs, outputs = sorted(definition.inputs), sorted(definition.outputs)
        if signature not in self._callables:
            feeds = [definition.inputs[name].name for name in inputs]
            fetches = [definition.outputs[name].name for name in outputs]
            # `Session.run` would check shapes in Python, and hide a graph that does not.
            self._callables[signature] = _compat.unchecked_callable(self._session, feeds, fetches)
        results = self._callables[signature](*(tensors[name] for name in inputs))
        return dict(zip(outputs, map(np.asarray, results), strict=True))

    def _restore(self, folder: Path, meta_graph: Any) -> None:
        files = meta_graph.asset_file_def
        assets = {file.tensor_info.name: str(folder / "assets" / file.filename) for file in files}
        saver = meta_graph.saver_def
        if saver.restore_op_name:
            checkpoint = {saver.filename_tensor_name: str(folder / "variables" / "variables")}
            self._session.run(saver.restore_op_name, {**assets, **checkpoint})
        if _INIT_SIGNATURE in self.signatures:
            self._session.run(self.signatures[_INIT_SIGNATURE].outputs[_INIT_SIGNATURE].name, assets)


def read_meta_graph(folder: Path) -> Any:
    saved_model = _compat.parse_saved_model((folder / "saved_model.pb").read_bytes())
    for meta_graph in saved_model.meta_graphs:
        if list(meta_graph.meta_info_def.tags) == ["serve"]:
            return meta_graph
    raise ValueError(f"{folder / 'saved_model.pb'} holds no graph with the tag 'serve'.")


def all_nodes(graph_def: Any) -> list[Any]:
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def _refuse_unservable_ops(graph_def: Any) -> None:
    """Both kinds run in a Python process, but the server loads them and then fails every request."""
    nodes = all_nodes(graph_def)
    ops = {node.op for node in nodes}
    if "XlaCallModule" in ops or any(
        _compat.MUST_COMPILE in owner.attr and owner.attr[_compat.MUST_COMPILE].b
        for owner in [*nodes, *graph_def.library.function]
    ):
        raise ValueError(
            "The model holds a function compiled with XLA, which TensorFlow Serving does not run. "
            "Remove jit_compile=True from the tf.function in your layer; it is fine in model.compile."
        )
    if ops & _PYTHON_OPS:
        raise ValueError(
            "The model calls back into Python (tf.py_function or tf.numpy_function), which TensorFlow "
            "Serving cannot do. Write that layer with keras.ops."
        )
