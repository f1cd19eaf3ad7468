"""The models of several tasks against their equations."""

import equations
import numpy as np
from encoded_arrays import assert_close, make_batch, make_schema, randomize, to_numpy

from benchmarks.papers import paper_form

SCHEMA = make_schema().only(["user", "item", "price"])
INPUTS, _ = make_batch(SCHEMA)
TASKS = {"clicked": "binary", "minutes": "regression"}


class ByHand:
    def __init__(self, name, tasks=TASKS, **options):
        self.model = randomize(paper_form(name, SCHEMA, tasks=tasks, embedding_dim=2, **options))
        self.x = np.hstack([to_numpy(x) for x in self.model.get_layer("embedding")(INPUTS).values()])

    def dense(self, x, name):
        kernel, bias = self.model.get_layer(name).get_weights()
        return x @ kernel + bias

    def tower(self, x, task):
        return self.dense(np.maximum(self.dense(x, f"tower_{task}_dense_0"), 0), f"tower_{task}_logit")

    def experts(self, x, name):
        kernels, biases = self.model.get_layer(name).get_weights()
        return [np.maximum(x @ kernel + bias, 0) for kernel, bias in zip(kernels, biases, strict=True)]

    def mix(self, x, experts, name):
        gates = np.array([equations.softmax(row) for row in x @ self.model.get_layer(name).get_weights()[0]])
        return sum(gate[:, None] * expert for gate, expert in zip(gates.T, experts, strict=True))

    def check(self, streams):
        outputs = self.model(INPUTS)
        assert_close(outputs["clicked"], equations.sigmoid(self.tower(streams[0], 0)))
        assert_close(outputs["minutes"], self.tower(streams[1], 1))


def test_mmoe():
    hand = ByHand("MMoE", expert_units=(5,))
    hand.check([hand.mix(hand.x, hand.experts(hand.x, "experts"), f"gate_{task}") for task in range(2)])


def test_ple():
    hand = ByHand("PLE", num_experts=2, expert_units=(5,))
    streams = [hand.x] * 3
    for level in range(2):
        a, b, shared = (hand.experts(x, f"experts_{level}_{n}") for n, x in enumerate(streams))
        choices = [a + shared, b + shared, a + b + shared][: 3 - level]
        streams = [hand.mix(streams[n], experts, f"gate_{level}_{n}") for n, experts in enumerate(choices)]
    hand.check(streams)


def test_shared_bottom():
    hand = ByHand("SharedBottom", bottom_units=(5,))
    hand.check([np.maximum(hand.dense(hand.x, "bottom_dense_0"), 0)] * 2)


def test_esmm():
    hand = ByHand("ESMM", tasks=["clicked", "bought"], hidden_units=(5,))
    click, conversion = (equations.sigmoid(hand.tower(hand.x, task)) for task in range(2))
    expected = {"clicked": click, "bought": click * conversion, "bought_given_clicked": conversion}
    for name, output in hand.model(INPUTS).items():
        assert_close(output, expected[name])
