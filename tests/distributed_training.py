"""The program that each process of test_distribute.py runs: `MODE FOLDER`, writing FOLDER/NAME.pickle.

Without dropout the only random draw is that of DIEN's negatives, which `fixed_negatives` replaces.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_ctr as ctr

# Dropout, normalisation and the penalty depend on how a batch is split, so each trial asks for what it tests.
FM, AFM = (partial(build, minibatch_l2=0.0) for build in (ctr.models.FM, ctr.models.AFM))
PLAIN = {"batch_norm": False, "dropout": 0.0, "minibatch_l2": 0.0}
DNN, DeepFM = (partial(build, **PLAIN) for build in (ctr.models.DNN, ctr.models.DeepFM))
DIN = partial(
    ctr.models.DIN, use_softmax=False, use_product=False, use_recency=False, use_repeats=False, **PLAIN
)

BATCH_SIZE = 64


def make_strategy(mode):
    if mode == "workers":
        return ctr.distribute.MultiWorkerMirroredStrategy()
    if mode == "devices":
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        return ctr.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    return tf.distribute.get_strategy()


@keras.saving.register_keras_serializable("tests")
class WatchedAdam(ctr.optimizers.LazyAdam):
    """Notes whether each table's gradient is still sparse once the replicas' have been summed."""

    sparse = set()  # noqa: RUF012

    def update_step(self, gradient, variable, learning_rate):
        if "embeddings" in variable.name:
            self.sparse.add(isinstance(gradient, tf.IndexedSlices))
        super().update_step(gradient, variable, learning_rate)


class Trials:
    def __init__(self, strategy):
        self.strategy = strategy
        log = ctr.datasets.generate_clicks(2000).assign(weight=np.linspace(0.5, 2, 2000))
        log = ctr.data.add_history(log, user="user_id", time="timestamp", columns={"seen": "item_id"})
        self.rows = log.tail(500)
        columns = {"user_id": ctr.Categorical(), "item_id": ctr.Categorical(), "price": ctr.Numeric()}
        lists = {"genres": ctr.MultiValued(), "seen": ctr.History("item_id", 4)}
        self.schema = ctr.Schema(columns | lists).adapt(self.rows)

    def model(self, build, optimizer=None, **options):
        keras.utils.set_random_seed(0)
        with self.strategy.scope():
            model = build(self.schema, embedding_dim=4, **options)
            # Adam would hide a wrong scale, were epsilon not large beside the gradients.
            optimizer = optimizer() if optimizer else WatchedAdam(0.1, epsilon=0.01)
            model.compile(optimizer, "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc")])
        return model

    def data(self, rows, **options):
        options = {"label": "clicked", "batch_size": BATCH_SIZE, **options}
        return ctr.data.make_dataset(self.rows[rows], self.schema, **options)

    def fit(self, model, data, **options):
        before = model.get_weights()
        logs = model.fit(data, shuffle=False, verbose=0, **options).history
        after = model.get_weights()
        changes = {v.path: b - a for v, a, b in zip(model.weights, before, after, strict=True)}
        return {"changes": changes, "logs": logs, "steps": int(model.optimizer.iterations.numpy())}

    def exact(self):
        """Last batches of 1 row (a replica gets none) and of 3 rows; weights; regularisers."""
        afm = self.model(AFM)
        din = self.model(DIN, activation="relu", hidden_units=(8,), attention_units=(8,))
        deep = self.model(DeepFM, hidden_units=(8,), embedding_l2=0.01)
        weighted = self.data(slice(131), weight="weight")
        results = {
            "afm": self.fit(afm, weighted, epochs=2, validation_data=self.data(slice(300, 429))),
            "din": self.fit(din, self.data(slice(129))),
        }
        results["sparse"] = set(WatchedAdam.sparse)
        results["whole_table_l2"] = self.fit(deep, self.data(slice(131)))
        return afm, results

    def per_replica(self):
        """One step of plain descent, so that each change is a gradient."""
        sgd = lambda: keras.optimizers.SGD(1.0)  # noqa: E731
        dien = self.model(fixed_negatives, sgd)
        dice = self.model(DNN, sgd, hidden_units=(8,), activation="dice")
        everything = self.data(slice(None), batch_size=500)
        # Rows that share no id, where the penalty's sum over distinct ids does not depend on the split.
        rare = {"user_id": [f"u{n}" for n in range(8)], "clicked": [0, 1] * 4}
        schema = ctr.Schema({"user_id": ctr.Categorical()}).adapt(rare)
        penalised = self.model(lambda _, **options: FM(schema, **options), sgd, minibatch_l2=1.0)
        return {
            "auxiliary": self.fit(dien, everything),
            "dice": self.fit(dice, everything),
            "penalty": self.fit(penalised, ctr.data.make_dataset(rare, schema, label="clicked")),
        }

    def options(self):
        """Optimizers whose replicas read the same ids."""
        optimizers = {
            "stock": lambda: keras.optimizers.Adam(0.1, epsilon=0.01),
            "fixed_scale": lambda: WatchedAdam(0.1, epsilon=0.01, weight_decay=0.1, loss_scale_factor=128.0),
            "dynamic_scale": lambda: keras.optimizers.LossScaleOptimizer(
                WatchedAdam(0.1, 0.9, 0.999, 0.01, 0.1)
            ),
        }
        data = self.data(slice(131))
        return {name: self.fit(self.model(FM, make), data) for name, make in optimizers.items()}

    def overflow(self):
        """A weight that makes the gradient overflow on the last replica only, in the first of two repeats."""
        model = self.model(tables_only, lambda: keras.optimizers.LossScaleOptimizer(WatchedAdam()))
        rows = self.rows.iloc[[0, 1, 2, 2]].assign(weight=[1, 1, 1e37, 1])
        result = self.fit(model, ctr.data.make_dataset(rows, self.schema, label="clicked", weight="weight"))
        return {**result, "scale": float(model.optimizer.dynamic_scale.numpy())}

    def visits(self):
        """How often five shuffled epochs visit each row, read off the linear weight of its own id."""
        rows = {"row": np.arange(128), "clicked": np.arange(128) % 2}
        schema = ctr.Schema({"row": ctr.Categorical()}).adapt(rows)
        model = self.model(lambda _, **options: FM(schema, **options), lambda: keras.optimizers.SGD(1e-3))
        data = ctr.data.make_dataset(rows, schema, label="clicked", batch_size=32, shuffle=True)
        changes = self.fit(model, data, epochs=5)["changes"]
        (linear,) = (change for change in changes.values() if change.shape == (130, 1))
        return np.abs(linear[2:, 0]) / (1e-3 * 0.5 / 32)

    def uneven_shards(self):
        shard = self.data(slice(300) if self.strategy.is_chief else slice(300, 370))
        return self.fit(self.model(FM), self.strategy.distribute_shard(shard), epochs=2)


def tables_only(schema, embedding_dim):
    """No dense gradient, whose overflow would give a table's away."""
    inputs = schema.inputs()
    embedded = ctr.layers.FeatureEmbedding(schema, embedding_dim)(inputs)["item_id"]
    return keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid", trainable=False)(embedded))


def fixed_negatives(schema, embedding_dim):
    """An interest extractor whose negative for each event is the candidate."""
    inputs = schema.inputs()
    embedded = ctr.layers.FeatureEmbedding(schema, embedding_dim, embeddings_initializer="he_normal")(inputs)
    negatives, mask = keras.layers.RepeatVector(4)(embedded["item_id"]), schema.mask(inputs, "seen")
    interests = ctr.layers.InterestExtractor()(embedded["seen"], mask=mask, negatives=negatives)
    pooled = ctr.layers.MeanPooling()(interests, mask=mask)
    return keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(pooled))


def main(mode, folder):
    strategy = make_strategy(mode)
    trials = Trials(strategy)
    afm, results = trials.exact()
    results |= trials.per_replica() | trials.options()
    if mode != "one":
        results["overflow"] = trials.overflow()
        results["visits"] = trials.visits()
    if mode == "workers":
        results["uneven"] = trials.uneven_shards()
    is_chief = mode == "one" or strategy.is_chief
    if is_chief:
        copy = ctr.distribute.local_copy(afm)
        copy.save(folder / f"{mode}.keras")
        results["scores"] = ctr.predict(keras.models.load_model(folder / f"{mode}.keras"), trials.rows)
    (folder / f"{mode if is_chief else 'other worker'}.pickle").write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
