"""One network under a tower for each task."""

from collections.abc import Sequence

import keras

from keras_ctr.features import Schema
from keras_ctr.models import _parts, _tasks
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def SharedBottom(
    schema: Schema,
    *,
    tasks: _tasks.Tasks,
    embedding_dim: int = 16,
    bottom_units: Sequence[int] = (128, 64),
    hidden_units: Sequence[int] = (32,),
    activation: str = "relu",
    batch_norm: bool = False,
    use_repeats: bool = True,
    recent_events: int = 50,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The plain model of several tasks (Caruana, "Multitask Learning", 1997).

        y_k = MLP_k(MLP(x))

    `x` joins the embeddings, with histories pooled by DIN's attention. The model gives a `(batch, 1)` for
    each label. `keras_ctr.models` describes the arguments that the models share.

    Args:
        bottom_units: The widths of the shared MLP.

    Examples:
        >>> schema = Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})
        >>> sorted(SharedBottom(schema, tasks=["clicked", "bought"]).output)
        ['bought', 'clicked']
    """
    tasks = _tasks.checked(tasks)
    inputs, x = _tasks.bottom(schema, embedding_dim, embedding_l2, minibatch_l2, use_repeats, recent_events)
    shared = _parts.mlp(x, bottom_units, activation, batch_norm, dropout, "bottom")
    logits = _tasks.towers([shared] * len(tasks), hidden_units, activation, batch_norm, dropout)
    return _parts.model_of(inputs, _tasks.outputs(tasks, logits), "sharedbottom")
