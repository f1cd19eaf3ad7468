"""Loads an export with TensorFlow's C library, whose loader is the server's, and answers calls to it.

    python libtensorflow.py LIBRARY FOLDER

This process never imports TensorFlow. It reads pickled `(feeds, fetches)` and writes `(status, result)`.
"""

import ctypes as c
import pickle
import sys

import numpy as np

TYPES = {1: np.float32, 3: np.int32, 7: object, 9: np.int64}
TEXT, TEXT_BYTES = 7, 24
P = c.c_void_p


class Output(c.Structure):
    _fields_ = (("operation", P), ("index", c.c_int))


class Refused(Exception):
    pass


class Session:
    def __init__(self, library, folder):
        self.library = c.CDLL(library)
        self.status, self.graph = self.call("NewStatus"), self.call("NewGraph")
        options, tags = self.call("NewSessionOptions"), (c.c_char_p * 1)(b"serve")
        arguments = options, None, folder.encode(), tags, 1, self.graph, None
        self.session = self.checked("LoadSessionFromSavedModel", *arguments)

    def call(self, name, *arguments, result=P):
        function = getattr(self.library, f"TF_{name}")
        function.restype = result
        value = function(*arguments)
        return P(value) if result is P else value

    def checked(self, name, *arguments):
        value = self.call(name, *arguments, self.status)
        if code := self.call("GetCode", self.status, result=c.c_int):
            raise Refused(code, self.call("Message", self.status, result=c.c_char_p).decode())
        return value

    def run(self, feeds, fetches):
        given, results = (P * len(feeds))(*map(self.tensor, feeds.values())), (P * len(fetches))()
        inputs, outputs = (
            (self.outputs(feeds), given, len(feeds)),
            (self.outputs(fetches), results, len(fetches)),
        )
        self.checked("SessionRun", self.session, None, *inputs, *outputs, None, 0, None)
        return [self.array(P(tensor)) for tensor in results]

    def outputs(self, names):
        parts = [name.encode().split(b":") for name in names]
        found = [Output(self.call("GraphOperationByName", self.graph, op), int(index)) for op, index in parts]
        return (Output * len(found))(*found)

    def tensor(self, array):
        kind = next(code for code, dtype in TYPES.items() if array.dtype == dtype)
        size = c.c_size_t(array.size * TEXT_BYTES if kind == TEXT else array.nbytes)
        tensor = self.call("AllocateTensor", kind, (c.c_int64 * array.ndim)(*array.shape), array.ndim, size)
        data = self.call("TensorData", tensor).value
        if kind != TEXT:
            c.memmove(data, array.tobytes(), array.nbytes)
            return tensor
        for number, text in enumerate(array.ravel()):
            place, text = P(data + number * TEXT_BYTES), text.encode() if isinstance(text, str) else text
            self.call("StringInit", place)
            self.call("StringCopy", place, text, c.c_size_t(len(text)))
        return tensor

    def array(self, tensor):
        kind, axes = (self.call(name, tensor, result=c.c_int) for name in ("TensorType", "NumDims"))
        shape = [self.call("Dim", tensor, axis, result=c.c_int64) for axis in range(axes)]
        data, size = (
            self.call("TensorData", tensor).value,
            self.call("TensorByteSize", tensor, result=c.c_size_t),
        )
        if kind != TEXT:
            return np.frombuffer(c.string_at(data, size), TYPES[kind]).reshape(shape)
        texts = [
            c.string_at(
                self.call("StringGetDataPointer", at), self.call("StringGetSize", at, result=c.c_size_t)
            )
            for at in map(P, range(data, data + size, TEXT_BYTES))
        ]
        return np.array(texts, object).reshape(shape)


def answer(function, *arguments):
    try:
        reply = 0, function(*arguments)
    except Refused as refusal:
        reply = refusal.args
    assert "tensorflow" not in sys.modules
    pickle.dump(reply, sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    sessions = []
    answer(lambda: sessions.append(Session(*sys.argv[1:])))
    while sessions and sys.stdin.buffer.peek():
        answer(sessions[0].run, *pickle.load(sys.stdin.buffer))
