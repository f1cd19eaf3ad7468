"""The multi-gate mixture of experts."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts, _tasks
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def MMoE(
    schema: Schema,
    *,
    tasks: _tasks.Tasks,
    embedding_dim: int = 16,
    num_experts: int = 3,
    expert_units: Sequence[int] = (128, 64),
    hidden_units: Sequence[int] = (32,),
    activation: str = "relu",
    batch_norm: bool = False,
    use_repeats: bool = True,
    recent_events: int = 50,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The multi-gate mixture of experts (Ma et al., KDD 2018, https://doi.org/10.1145/3219819.3220007).

        y_k = MLP_k(sum_i softmax(x W_k)_i f_i(x))        for the experts f_i

    `x` joins the embeddings, with histories pooled by DIN's attention. The model gives a `(batch, 1)` for
    each label. `keras_ctr.models` describes the arguments that the models share.

    Args:
        num_experts: How many experts the tasks share.
        expert_units: The widths of each.

    Examples:
        >>> schema = Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})
        >>> sorted(MMoE(schema, tasks=["clicked", "bought"]).output)
        ['bought', 'clicked']
    """
    tasks = _tasks.checked(tasks)
    inputs, x = _tasks.bottom(schema, embedding_dim, embedding_l2, minibatch_l2, use_repeats, recent_events)
    experts = _parts.drop(layers.Experts(num_experts, expert_units, name="experts")(x), dropout)
    mixed = [layers.ExpertGate(label, name=f"gate_{index}")(x, experts) for index, label in enumerate(tasks)]
    logits = _tasks.towers(mixed, hidden_units, activation, batch_norm, dropout)
    return _parts.model_of(inputs, _tasks.outputs(tasks, logits), "mmoe")
