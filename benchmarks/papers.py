"""The arguments that give each model its paper's exact form, as docs/models.md lists them."""

from typing import Any

_NO_PENALTY = {"minibatch_l2": 0.0}
_PLAIN_TOWER = {"batch_norm": False, "dropout": 0.0, **_NO_PENALTY}
_WHOLE_HISTORY = {"use_repeats": False, "recent_events": 0}
_SEVERAL_TASKS = {"dropout": 0.0, **_WHOLE_HISTORY, **_NO_PENALTY}

PAPER_FORMS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["FM", "AFM", "MaskNet"], _NO_PENALTY),
    **dict.fromkeys(["NFM", "DeepFM", "WideDeep", "DNN", "FinalMLP"], _PLAIN_TOWER),
    "DCN": {"rank": None, **_PLAIN_TOWER},
    "AutoInt": {
        "embedding_dim": 16,
        "num_layers": 3,
        "use_scale": False,
        "use_layer_norm": False,
        **_NO_PENALTY,
    },
    "DIN": {
        "use_softmax": False,
        "use_product": False,
        "use_recency": False,
        **_WHOLE_HISTORY,
        **_PLAIN_TOWER,
    },
    "DIEN": {
        "auxiliary_loss_weight": 1.0,
        "use_mean_history": False,
        "history_scale": 1.0,
        "use_recency": False,
        **_WHOLE_HISTORY,
        **_PLAIN_TOWER,
    },
    **{name: {"use_repeats": False, **_PLAIN_TOWER} for name in ("BST", "SIM")},
    **dict.fromkeys(["SharedBottom", "MMoE", "PLE", "ESMM"], _SEVERAL_TASKS),
    "TabM": {"amount_scale": 0.0, "bend_l2": 0.0, **_NO_PENALTY},
    "DRN": {},
}


def paper_form(name: str, schema: Any, **arguments: Any) -> Any:
    """A built-in model in its paper's form, but for `arguments`."""
    import keras_ctr as ctr

    return getattr(ctr.models, name)(schema, **PAPER_FORMS[name] | arguments)
