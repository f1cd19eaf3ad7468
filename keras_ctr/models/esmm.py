"""The entire-space multi-task model."""

from collections.abc import Sequence

import keras

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.models import _parts, _tasks
from keras_ctr.models.regularisation import regularised_where_it_applies


@regularised_where_it_applies
def ESMM(
    schema: Schema,
    *,
    tasks: _tasks.Tasks,
    embedding_dim: int = 16,
    hidden_units: Sequence[int] = (128, 64),
    activation: str = "relu",
    batch_norm: bool = False,
    use_repeats: bool = True,
    recent_events: int = 50,
    dropout: float = 0.1,
    embedding_l2: float = 0.0,
    minibatch_l2: float = 200.0,
) -> keras.Model:
    """The entire-space multi-task model (Ma et al., SIGIR 2018, https://arxiv.org/abs/1804.07931).

        P(click) = sigmoid(MLP_1(x))        P(click and conversion) = P(click) * sigmoid(MLP_2(x))

    `tasks` names the click and then the conversion, and both are learned on all rows. A third output, such as
    `bought_given_clicked`, is the second factor. It has no loss of its own.

    `x` joins the embeddings, with histories pooled by DIN's attention.
    `keras_ctr.models` describes the arguments that the models share.

    Examples:
        >>> schema = Schema.infer({"user": ["ann", "bo"], "item": ["tea", "jam"]})
        >>> sorted(ESMM(schema, tasks=["clicked", "bought"]).output)
        ['bought', 'bought_given_clicked', 'clicked']
    """
    tasks = _tasks.checked(tasks)
    if list(tasks.values()) != ["binary"] * 2:
        raise ValueError(f"ESMM takes two binary labels, the click and then the conversion, but got {tasks}.")
    inputs, x = _tasks.bottom(schema, embedding_dim, embedding_l2, minibatch_l2, use_repeats, recent_events)
    logits = _tasks.towers([x, x], hidden_units, activation, batch_norm, dropout)
    click, conversion = tasks
    return _parts.model_of(inputs, layers.Funnel(click, conversion, name="funnel")(logits), "esmm")
