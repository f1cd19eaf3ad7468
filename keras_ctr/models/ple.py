"""Progressive layered extraction."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr._common.checks import whole_number
from keras_ctr.features import Schema
from keras_ctr.models import _parts, _tasks
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def PLE(
    schema: Schema,
    *,
    tasks: _tasks.Tasks,
    embedding_dim: int = 16,
    num_layers: int = 2,
    num_experts: int = 1,
    expert_units: Sequence[int] = (128,),
    hidden_units: Sequence[int] = (32,),
    activation: str = "relu",
    batch_norm: bool = False,
    use_repeats: bool = True,
    recent_events: int = 50,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """Progressive layered extraction (Tang et al., RecSys 2020, https://doi.org/10.1145/3383313.3412236).

        s_k = gate(s_k; experts_k(s_k), experts_shared(s))        a stream for each task k, starting as x
        s   = gate(s; every stream's experts)                     the shared stream, but for the last level
        y_k = MLP_k(s_k)

    `x` joins the embeddings, with histories pooled by DIN's attention. The model gives a `(batch, 1)` for
    each label. `keras_ctr.models` describes the arguments that the models share.

    Args:
        num_layers: The levels of extraction. One level is the paper's CGC.
        num_experts: How many experts each stream has at each level.
        expert_units: The widths of each.

    Examples:
        >>> schema = Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})
        >>> sorted(PLE(schema, tasks=["clicked", "bought"]).output)
        ['bought', 'clicked']
    """
    tasks = _tasks.checked(tasks)
    inputs, x = _tasks.bottom(schema, embedding_dim, embedding_l2, minibatch_l2, use_repeats, recent_events)
    streams = [x] * (len(tasks) + 1)  # The last is the shared one.
    for level in range(whole_number("num_layers", num_layers)):
        *own, shared = (
            _parts.drop(
                layers.Experts(num_experts, expert_units, name=f"experts_{level}_{index}")(s), dropout
            )
            for index, s in enumerate(streams)
        )
        choices = [(label, [experts, shared]) for label, experts in zip(tasks, own, strict=True)]
        choices += [("shared", [*own, shared])] if level < num_layers - 1 else []
        streams = [
            layers.ExpertGate(label, name=f"gate_{level}_{index}")(
                streams[index], keras.layers.Concatenate(axis=1)(experts)
            )
            for index, (label, experts) in enumerate(choices)
        ]
    logits = _tasks.towers(streams, hidden_units, activation, batch_norm, dropout)
    return _parts.model_of(inputs, _tasks.outputs(tasks, logits), "ple")
