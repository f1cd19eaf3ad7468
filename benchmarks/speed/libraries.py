"""Each library behind the same three calls: `prepare` (not timed), `fit` (one epoch) and `predict`.

A class imports its library only when it is used, inside that library's environment. The peers' default
penalties on whole tables are turned off, which makes them faster.
"""

import sys
import types

import numpy as np

from benchmarks.workloads import BATCH_SIZE, TOWER, Workload

LOSS = "binary_crossentropy"


def disable_version_check(package: str) -> None:
    """Both DeepCTR packages call a web address on import, from a `utils` module that does nothing else."""
    stand_in = types.ModuleType(f"{package}.utils")
    stand_in.check_version = lambda version: None
    sys.modules[stand_in.__name__] = stand_in


class KerasCTR:
    """Unlike the peers it takes raw ids, and `predict` spends part of its time encoding them."""

    modules = ("tensorflow", "keras", "keras_ctr.models", "keras_ctr.data", "keras_ctr.evaluation")

    def __init__(self, workload: Workload) -> None:
        import keras

        import keras_ctr as ctr

        keras.utils.set_random_seed(0)
        self.ctr, self.schema = ctr, workload.schema()
        self.model = workload.build(self.schema)
        self.callbacks = [ctr.callbacks.AverageWeights()] if workload.averaged else []
        losses = dict.fromkeys(workload.targets, LOSS) if workload.model == "MMoE" else LOSS
        self.model.compile(ctr.optimizers.LazyAdam(workload.learning_rate), losses)

    def prepare(self, rows: Workload):
        table, label = rows.table(), list(rows.targets) if rows.model == "MMoE" else "clicked"
        dataset = self.ctr.data.make_dataset(table, self.schema, label=label, batch_size=BATCH_SIZE)
        return table, dataset.repeat(rows.passes) if rows.passes and len(rows) > BATCH_SIZE else dataset

    def fit(self, data) -> None:
        self.model.fit(data[1], shuffle=False, verbose=0, callbacks=self.callbacks)

    def predict(self, data):
        return self.ctr.predict(self.model, data[0])


class DeepCTR:
    modules = ("deepctr.models",)

    def __init__(self, workload: Workload) -> None:
        import tensorflow as tf
        from deepctr import feature_column, models

        columns, options = _deepctr_columns(feature_column, workload), workload.options
        if workload.model == "AFM":
            self.model = _deepctr_afm(models, columns, options)
        elif workload.model == "AutoInt":
            self.model = models.AutoInt(
                columns[:1],  # It fails with no linear term, so it gets the smallest.
                columns,
                att_layer_num=options["num_layers"],
                att_embedding_size=options["head_dim"],
                att_head_num=options["num_heads"],
                dnn_hidden_units=(),
                l2_reg_embedding=0,
            )
        elif workload.model in ("DCN", "MMoE"):
            self.model = _deepctr_on_fields(models, columns, workload)
        else:
            self.model = _deepctr_din(models, columns, workload, tower_activation="dice")
        losses = [LOSS] * len(workload.targets)
        self.model.compile(tf.keras.optimizers.Adam(workload.learning_rate), losses)

    def prepare(self, rows: Workload):
        """Ready batches. Given arrays, Keras turns on tf.data's autotuner, which idles at an epoch's end."""
        import tensorflow as tf

        batches = tf.nest.map_structure(
            lambda array: array.reshape(-1, BATCH_SIZE, *(array.shape[1:] or (1,))),
            (_deepctr_inputs(rows), tuple(rows.targets.values()) if rows.model == "MMoE" else rows.labels),
        )
        options = tf.data.Options()
        options.autotune.enabled = False
        return tf.data.Dataset.from_tensor_slices(batches).with_options(options)

    def fit(self, data) -> None:
        self.model.fit(data, shuffle=False, verbose=0)

    def predict(self, data):
        return self.model.predict(data, verbose=0)


class DeepCTRTorch:
    modules = ("deepctr_torch.models",)

    def __init__(self, workload: Workload) -> None:
        import torch
        from deepctr_torch import inputs, models

        columns, options = _deepctr_columns(inputs, workload), workload.options
        if workload.model == "AFM":
            self.model = _deepctr_afm(models, columns, options)
        elif workload.model == "DIN":  # Its Dice fails in the tower, so the tower gets the cheaper ReLU.
            self.model = _deepctr_din(models, columns, workload, tower_activation="relu")
        elif workload.model in ("DCN", "MMoE"):
            self.model = _deepctr_on_fields(models, columns, workload)
        else:
            self.model = models.DIEN(
                columns,
                list(workload.histories.values()),
                gru_type="AUGRU",
                use_negsampling=True,
                dnn_hidden_units=options["hidden_units"],
                l2_reg_embedding=0,
            )
        optimizer = torch.optim.Adam(self.model.parameters(), workload.learning_rate)
        self.model.compile(optimizer, [LOSS] * 2 if workload.model == "MMoE" else LOSS)

    def prepare(self, rows: Workload):
        return _deepctr_inputs(rows), _label_matrix(rows)

    def fit(self, data) -> None:
        self.model.fit(*data, batch_size=BATCH_SIZE, shuffle=False, verbose=0)

    def predict(self, data):
        return self.model.predict(data[0], batch_size=BATCH_SIZE)


class TorchRecHub:
    """It is handed whole batches, which is faster than its own row-by-row loader."""

    modules = ("torch_rechub",)

    def __init__(self, workload: Workload) -> None:
        from torch_rechub.basic.features import SequenceFeature, SparseFeature
        from torch_rechub.models import multi_task, ranking
        from torch_rechub.trainers import CTRTrainer, MTLTrainer

        options, sizes = workload.options, workload.sizes
        dim, tower = options["embedding_dim"], {"dims": list(options["hidden_units"])}

        def sequences(prefix: str) -> list:
            return [
                SequenceFeature(prefix + name, sizes[of] + 1, dim, "concat", shared_with=of, padding_idx=0)
                for name, of in workload.histories.items()
            ]

        fields = {name: SparseFeature(name, size + 1, dim, padding_idx=0) for name, size in sizes.items()}
        targets = [fields.pop(name) for name in workload.histories.values()]
        others = list(fields.values())
        settings = {"optimizer_params": {"lr": workload.learning_rate}}
        self.several = workload.model == "MMoE"
        if self.several:
            kinds, experts = ["classification"] * 2, {"dims": list(options["expert_units"])}
            model = multi_task.MMOE(others, kinds, options["num_experts"], experts, [tower] * 2)
            self.trainer = MTLTrainer(model, kinds, **settings)
            return
        if workload.model == "DCN":
            model = ranking.DCNv2(others, options["num_layers"], tower, use_low_rank_mixture=False)
        elif workload.model == "DIN":
            attention = {"dims": list(options["attention_units"])}
            model = ranking.DIN(others, sequences(""), targets, tower, attention)
        else:
            model = ranking.DIEN(others, sequences(""), sequences("negative_"), targets, tower, alpha=1.0)
        self.trainer = CTRTrainer(model, **settings, loss_mode=workload.model != "DIEN")

    def prepare(self, rows: Workload):
        import torch

        ids = rows.ids | {f"negative_{name}": _negatives(rows.ids[name]) for name in rows.histories}
        columns = {name: torch.from_numpy(values).long().split(BATCH_SIZE) for name, values in ids.items()}
        return [
            ({name: batches[step] for name, batches in columns.items()}, labels)
            for step, labels in enumerate(torch.from_numpy(_label_matrix(rows)).split(BATCH_SIZE))
        ]

    def fit(self, data) -> None:
        self.trainer.train_one_epoch(data)

    def predict(self, data):
        return self.trainer.predict(self.trainer.model, [x for x, _ in data] if self.several else data)


def _deepctr_afm(models, columns: list, options: dict):
    penalties = dict.fromkeys(("l2_reg_linear", "l2_reg_embedding", "l2_reg_att"), 0)
    return models.AFM(columns, columns, attention_factor=options["attention_units"], **penalties)


def _deepctr_on_fields(models, columns: list, workload: Workload):
    options, free = workload.options, {"l2_reg_embedding": 0}
    if workload.model == "DCN":  # It needs a linear term, so it gets the smallest.
        free |= {"l2_reg_linear": 0, "l2_reg_cross": 0}
        return models.DCN(columns[:1], columns, options["num_layers"], "matrix", TOWER, **free)
    return models.MMOE(
        columns,
        options["num_experts"],
        expert_dnn_hidden_units=options["expert_units"],
        tower_dnn_hidden_units=options["hidden_units"],
        gate_dnn_hidden_units=(),
        **free,
    )


def _label_matrix(rows: Workload) -> np.ndarray:
    return np.stack(list(rows.targets.values()), 1) if rows.model == "MMoE" else rows.labels


def _deepctr_din(models, columns: list, workload: Workload, tower_activation: str):
    return models.DIN(
        columns,
        list(workload.histories.values()),
        dnn_hidden_units=workload.options["hidden_units"],
        dnn_activation=tower_activation,
        att_hidden_size=workload.options["attention_units"],
        l2_reg_embedding=0,
    )


def _deepctr_columns(module, workload: Workload) -> list:
    def sparse(name: str, table: str):
        size, dim = workload.sizes[table] + 1, workload.options["embedding_dim"]
        return module.SparseFeat(name, size, dim, embedding_name=table)

    prefixes = ("hist_", "neg_hist_") if workload.model == "DIEN" else ("hist_",)
    return [sparse(name, name) for name in workload.sizes] + [
        module.VarLenSparseFeat(sparse(prefix + of, of), workload.max_length, length_name="length")
        for prefix in prefixes
        for of in workload.histories.values()
    ]


def _deepctr_inputs(rows: Workload) -> dict[str, np.ndarray]:
    inputs = {name: rows.ids[name] for name in rows.sizes}
    for name, of in rows.histories.items():
        inputs |= {f"hist_{of}": rows.ids[name], "length": rows.lengths.astype(np.int32)}
        if rows.model == "DIEN":
            inputs[f"neg_hist_{of}"] = _negatives(rows.ids[name])
    return inputs


def _negatives(history: np.ndarray) -> np.ndarray:
    """Other real events, for peers whose auxiliary loss takes its negatives as input."""
    real, negatives = history > 0, np.zeros_like(history)
    negatives[real] = np.roll(history[real], real.sum() // 2)
    return negatives
