"""Puts the server's own loader and runtime behind the preview server, if `LIBTENSORFLOW` names them."""

import os
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_ctr.export.servable import read_meta_graph
from keras_ctr.export.warmup import read_warmup

SCRIPT = Path(__file__).parent / "export" / "libtensorflow.py"
INVALID_ARGUMENT = 3


class LoadedByTheServersCode:
    """Stands in for `Servable`."""

    def __init__(self, folder):
        self.signatures, self._turn = dict(read_meta_graph(folder).signature_def), threading.Lock()
        command = [sys.executable, "-I", SCRIPT, os.environ["LIBTENSORFLOW"], folder]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        weakref.finalize(self, self._process.communicate)
        self._reply()
        for signature, tensors in read_warmup(folder):
            self.run(signature, tensors)

    def run(self, signature, tensors):
        definition = self.signatures[signature]
        feeds = {tensor.name: np.asarray(tensors[name]) for name, tensor in definition.inputs.items()}
        outputs = sorted(definition.outputs)
        with self._turn:
            pickle.dump((feeds, [definition.outputs[name].name for name in outputs]), self._process.stdin)
            self._process.stdin.flush()
            return dict(zip(outputs, self._reply(), strict=True))

    def _reply(self):
        status, result = pickle.load(self._process.stdout)
        if status:
            kind = tf.errors.InvalidArgumentError if status == INVALID_ARGUMENT else tf.errors.UnknownError
            raise kind(None, None, result)
        return result
