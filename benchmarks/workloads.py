"""The seeded workloads of the speed benchmarks.

The peers' environments import this module too, so it needs only NumPy until a method says otherwise.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.papers import PAPER_FORMS, paper_form

if TYPE_CHECKING:
    import keras
    import pandas as pd

    import keras_ctr as ctr

BATCH_SIZE = 1024
FIELDS = 39
HISTORIES = {"item_history": "item_id", "category_history": "category"}
TOWER = (200, 80)

# In this library's argument names. Each peer translates them.
MODEL_OPTIONS = {
    "AFM": {"embedding_dim": 16, "attention_units": 16},
    "AutoInt": {"embedding_dim": 16, "num_layers": 3, "num_heads": 2, "head_dim": 32, "hidden_units": ()},
    "DIN": {"embedding_dim": 18, "attention_units": (80, 40), "hidden_units": TOWER, "activation": "dice"},
    "DIEN": {"embedding_dim": 18, "cell": "augru", "auxiliary_loss_weight": 1.0, "hidden_units": TOWER},
    "DNN": {"embedding_dim": 16, "hidden_units": (64,)},
    "DCN": {"embedding_dim": 16, "num_layers": 3, "hidden_units": TOWER},
    "MMoE": {
        "tasks": ("clicked", "bought"),
        "embedding_dim": 16,
        "num_experts": 3,
        "expert_units": (128, 64),
        "hidden_units": (32,),
    },
}


@dataclass(frozen=True)
class Workload:
    """A model and its rows.

    Attributes:
        model: A key of `MODEL_OPTIONS`.
        sizes: How many ids each categorical column has. They run from 1, and 0 pads a history.
        ids: Each column, histories included.
        labels: Zeros and ones.
        hashed: Hash the ids into as many bins, for tables too large to list their values quickly.
        rebuilt: Write the model with `rebuild`, in place of calling the built-in one.
        presets: Use the model's defaults, as `train` does, in place of its paper's form.
        averaged: Train with `AverageWeights`, as `ctr.fit` does.
        passes: If set, how often an epoch goes through the rows.
    """

    model: str
    sizes: dict[str, int]
    ids: dict[str, np.ndarray]
    labels: np.ndarray
    learning_rate: float = 1e-3
    hashed: bool = False
    rebuilt: bool = False
    presets: bool = False
    averaged: bool = False
    passes: int = 0

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> Workload:
        return replace(
            self, ids={name: ids[rows] for name, ids in self.ids.items()}, labels=self.labels[rows]
        )

    @property
    def options(self) -> dict:
        return MODEL_OPTIONS[self.model]

    @property
    def targets(self) -> dict[str, np.ndarray]:
        """Each task's labels."""
        tasks = self.options.get("tasks", ["clicked"])
        return {task: np.roll(self.labels, number) for number, task in enumerate(tasks)}

    @property
    def histories(self) -> dict[str, str]:
        return {name: target for name, target in HISTORIES.items() if name in self.ids}

    @property
    def max_length(self) -> int:
        return self.ids["item_history"].shape[1]

    @property
    def lengths(self) -> np.ndarray:
        return np.count_nonzero(self.ids["item_history"], axis=1)

    def schema(self) -> ctr.Schema:
        """A schema that knows every id, also those that these rows do not hold."""
        import keras_ctr as ctr
        from keras_ctr.features.vocabulary import Vocabulary

        histories = {name: ctr.History(of, self.max_length) for name, of in self.histories.items()}
        if self.hashed:
            return ctr.Schema(
                {name: ctr.Categorical(hash_bins=n) for name, n in self.sizes.items()} | histories
            )
        vocabularies = {
            name: Vocabulary(map(str, range(1, n + 1)), np.bincount(1 + self.ids[name], minlength=n + 2) + 1)
            for name, n in self.sizes.items()
        }
        return ctr.Schema.from_encodings(
            dict.fromkeys(self.sizes, ctr.Categorical()) | histories, vocabularies
        )

    def table(self) -> pd.DataFrame:
        """The rows as a user would hold them: unpadded histories, and the labels."""
        import pandas as pd

        histories = {name: [row[row > 0] for row in self.ids[name]] for name in self.histories}
        return pd.DataFrame({**self.ids, **histories, **self.targets})

    def build(self, schema: ctr.Schema) -> keras.Model:
        """This library's model, uncompiled."""
        import keras_ctr as ctr

        if self.rebuilt:
            return rebuild(self.model, schema, self.options)
        if not self.presets:
            return paper_form(self.model, schema, **self.options)
        sizes = {name: value for name, value in self.options.items() if name not in PAPER_FORMS[self.model]}
        return getattr(ctr.models, self.model)(schema, **sizes)

    def training_flops(self) -> float:
        """Operations a row in the matrix products of the paper's equations, padding left out.

        The backward pass counts as twice the forward one.
        """
        options, fields = self.options, len(self.sizes)
        dim = options["embedding_dim"]
        if self.model == "AFM":
            units = options["attention_units"]
            return 6 * fields * (fields - 1) / 2 * (dim * units + units + dim)
        if self.model == "AutoInt":
            width = options["num_heads"] * options["head_dim"]
            inputs = [dim] + [width] * (options["num_layers"] - 1)
            return 6 * sum(4 * fields * size * width + 2 * fields**2 * width for size in inputs)
        if self.model == "MMoE":
            experts, (first, second) = options["num_experts"], options["expert_units"]
            of_task = fields * dim * experts + _mlp_products(second, *options["hidden_units"])
            return 6 * (experts * first * (fields * dim + second) + len(options["tasks"]) * of_task)
        event = len(self.histories) * dim
        products = _mlp_products(fields * dim + event, *options["hidden_units"])
        if self.model == "DCN":
            products += options["num_layers"] * (fields * dim) ** 2
        if self.model == "DIN":
            products += self.lengths.mean() * _mlp_products(4 * event, *options["attention_units"])
        if self.model == "DIEN":  # Two recurrences, each with three gates of two products.
            products += self.lengths.mean() * 12 * event**2
        return 6 * float(products)

    def save(self, path: Path) -> None:
        # Flags that are off are left out, so that a checkout from before a flag can read the file.
        facts = {k: v for k, v in vars(self).items() if k not in ("ids", "labels") and v}
        np.savez(path, facts=json.dumps(facts), labels=self.labels, **self.ids)

    @classmethod
    def load(cls, path: Path) -> Workload:
        arrays = dict(np.load(path))
        return cls(**json.loads(arrays.pop("facts").item()), labels=arrays.pop("labels"), ids=arrays)


def rebuild(model: str, schema: ctr.Schema, options: dict) -> keras.Model:
    """AFM, DIN or DIEN as a user would write it from its paper, one public layer at a time."""
    import keras
    from keras.layers import Concatenate, Dense

    from keras_ctr import layers

    inputs = schema.inputs()
    embedded = layers.FeatureEmbedding(schema, options["embedding_dim"])(inputs)
    if model == "AFM":
        pairs = layers.PairwiseInteraction()(layers.StackFields(schema.fields)(embedded))
        pooled = layers.AttentionPooling(options["attention_units"])(pairs)
        logit = layers.Linear(schema)(inputs) + Dense(1, use_bias=False)(pooled)
        return keras.Model(inputs, keras.layers.Activation("sigmoid")(logit))

    (histories,) = schema.sequences.values()
    candidate = Concatenate()([embedded[schema[history].of] for history in histories])
    events = Concatenate()([embedded[history] for history in histories])
    mask = schema.mask(inputs, histories[0])
    if model == "DIN":
        interest = layers.TargetAttention(options["attention_units"])(candidate, events, value_mask=mask)
    else:
        interests = layers.InterestExtractor()(events, mask=mask)
        attention = layers.TargetAttention(score="bilinear", use_softmax=True)
        _, scores = attention(candidate, interests, value_mask=mask, return_attention_scores=True)
        interest = layers.AUGRU(events.shape[-1])(interests, scores, sequences_mask=mask)
    hidden = Concatenate()([*(embedded[field] for field in schema.fields), interest])
    for units in options["hidden_units"]:
        hidden = layers.Dice()(Dense(units)(hidden))
    return keras.Model(inputs, Dense(1, activation="sigmoid")(hidden))


def field_workload(model: str, rows: int, total_ids: int = 1_000_000, hashed: bool = False) -> Workload:
    """39 fields whose sizes rise geometrically, the largest 20,000 times the smallest; ids Zipf(1.2)."""
    rng = np.random.default_rng(0)
    shares = np.geomspace(1, 20_000, FIELDS)
    counts = np.maximum(np.round(total_ids * shares / shares.sum()).astype(int), 2)
    counts[-1] += total_ids - counts.sum()
    sizes = {f"field_{n}": int(count) for n, count in enumerate(counts)}
    ids = {name: _zipf(rng, 1.2, size, rows) for name, size in sizes.items()}
    return Workload(model, sizes, ids, _labels(rng, rows), hashed=hashed)


def history_workload(model: str, rows: int, max_length: int = 50, full: bool = False) -> Workload:
    """The sizes of Amazon Electronics; items Zipf(1.1); lengths geometric with mean 12, or all full."""
    rng = np.random.default_rng(0)
    sizes = {"user_id": 192_403, "item_id": 63_001, "category": 801}
    category_of = np.append(0, rng.integers(1, sizes["category"] + 1, sizes["item_id"])).astype(np.int32)
    item = _zipf(rng, 1.1, sizes["item_id"], rows)
    history = _zipf(rng, 1.1, sizes["item_id"], (rows, max_length))
    if not full:
        history *= np.arange(max_length) < rng.geometric(1 / 12, (rows, 1))
    ids = {
        "user_id": rng.integers(1, sizes["user_id"] + 1, rows, dtype=np.int32),
        "item_id": item,
        "category": category_of[item],
        "item_history": history,
        "category_history": category_of[history],
    }
    return Workload(model, sizes, ids, _labels(rng, rows))


def _zipf(rng: np.random.Generator, exponent: float, size: int, shape: int | tuple[int, int]) -> np.ndarray:
    weights = np.arange(1, size + 1) ** -exponent
    return 1 + rng.choice(size, shape, p=weights / weights.sum()).astype(np.int32)


def _labels(rng: np.random.Generator, rows: int) -> np.ndarray:
    return (rng.random(rows) < 0.25).astype(np.float32)


def _mlp_products(*widths: int) -> int:
    return sum(a * b for a, b in zip(widths, (*widths[1:], 1), strict=True))
