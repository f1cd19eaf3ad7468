"""The rows of each table. Every setting here was chosen on validation data."""

from dataclasses import dataclass, replace
from typing import Any

from benchmarks.accuracy.training import Recipe


@dataclass(frozen=True)
class Table:
    protocol: str  # a function of benchmarks/protocols.py
    metric: str
    rows: dict[str, Recipe]
    by_epoch: tuple[str, ...] = ()  # rows whose validation curve is printed too


def but(recipe: Recipe, **options: Any) -> Recipe:
    return replace(recipe, options={**recipe.options, **options})


AUTHORS_AUTOINT = {"num_layers": 2, "use_scale": True, "use_layer_norm": True}
FRAPPE = {
    "FM": Recipe("FM", {"embedding_dim": 32}, 1e-2, 4096, 12, table_decay=0.5),
    "AFM": Recipe("AFM", {"embedding_dim": 32}, 1e-2, 4096, 12, table_decay=0.5),
    "AutoInt": Recipe(
        "AutoInt",
        {**AUTHORS_AUTOINT, "embedding_dim": 64, "embedding_l2": 1e-3},
        5e-3,
        1024,
        20,
        final_rate=0.2,
        averaged_epochs=0.5,
    ),
}

FRAPPE_RMSE = {
    "AFM": Recipe(
        "AFM", {"embedding_dim": 128, "attention_units": 32, "dropout": 0.2}, 1e-2, 4096, 15, table_decay=0.5
    ),
}

MOVIELENS = {
    "FM": Recipe("FM", {}, 1e-2, 4096, 15, table_decay=0.3),
    "AutoInt": Recipe(
        "AutoInt",
        {"use_scale": True, "dropout": 0.1},
        1e-2,
        2048,
        24,
        table_decay=0.02,
        final_rate=0.3,
        averaged_epochs=1,
    ),
}

TOWER = {"embedding_dim": 18, "batch_norm": True, "dropout": 0.1, "embedding_l2": 1e-3}
AVERAGED = {"final_rate": 0.6, "averaged_epochs": 0.5}
DIN = Recipe("DIN", {**TOWER, "use_softmax": True}, 5e-3, 1024, 7, **AVERAGED)
DIEN = Recipe(
    "DIEN",
    {
        **TOWER,
        "embedding_l2": 4e-4,
        "dropout": 0.3,
        "use_mean_history": True,
        "history_scale": 10,
        "auxiliary_loss_weight": 0.1,
    },
    1e-2,
    1024,
    8,
    **AVERAGED,
)
BEAUTY = {
    "DNN (base)": Recipe("DNN", TOWER, 5e-3, 1024, 7, **AVERAGED),
    "DIN": DIN,
    "DIN, PReLU for Dice": but(DIN, activation="prelu"),
    "DIN, mini-batch-aware penalty": but(DIN, embedding_l2=0.0, minibatch_l2=200),
    "DIN, no penalty": but(DIN, embedding_l2=0.0),
    "DIEN": DIEN,
    "DIEN, AGRU": but(DIEN, cell="agru"),
    "DIEN, AIGRU": but(DIEN, cell="aigru"),
    "DIEN, no auxiliary loss": but(DIEN, auxiliary_loss_weight=0.0),
    "DIEN, as in the paper": but(DIEN, use_mean_history=False, history_scale=1, auxiliary_loss_weight=1.0),
}

TABLES = {
    "frappe": Table("frappe", "AUC", FRAPPE),
    "frappe-rmse": Table("frappe", "RMSE", FRAPPE_RMSE),
    "movielens": Table("movielens", "AUC", MOVIELENS),
    "beauty": Table("beauty", "AUC", BEAUTY, ("DIN", "DIN, mini-batch-aware penalty", "DIN, no penalty")),
}
