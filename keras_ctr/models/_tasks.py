"""What the models of several tasks share."""

from collections.abc import Mapping, Sequence

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.layers.common import Tensor
from keras_ctr.models import _histories, _parts

Tasks = Sequence[str] | Mapping[str, str]


def checked(tasks: Tasks) -> dict[str, str]:
    by_label = dict(tasks) if isinstance(tasks, Mapping) else dict.fromkeys(tasks, "binary")
    are_names = not isinstance(tasks, str) and all(isinstance(label, str) and label for label in by_label)
    if not are_names or not 2 <= len(by_label) == len(tasks):
        raise ValueError(
            f"Got tasks={tasks!r}. Pass two or more different labels, such as ['clicked', 'bought'] or "
            "{'clicked': 'binary', 'watch_time': 'regression'}."
        )
    return by_label


def bottom(
    schema: Schema, dim: int, l2: float, minibatch_l2: float, use_repeats: bool, recent: int
) -> tuple[_parts.Tensors, Tensor]:
    """The inputs, and `x`: the fields joined with what DIN's attention makes of each sequence."""
    read = _histories.Reader(schema, dim, l2, minibatch_l2, recent)
    fields = layers.StackFields(schema.fields, name="fields")(read.embedded)
    features = [_parts.flatten(fields), *read.fields(use_repeats)[len(schema.fields) :]]
    for index, (candidate, events, mask) in enumerate(read.sequences()):
        attention = layers.TargetAttention(name=f"target_attention_{index}")
        features.append(attention(candidate, events, value_mask=mask))
    return read.inputs, _parts.join(features)


def towers(
    streams: Sequence[Tensor], units: Sequence[int], activation: str, batch_norm: bool, dropout: float
) -> list[Tensor]:
    return [
        _parts.tower(stream, units, activation, batch_norm, dropout, f"tower_{index}")
        for index, stream in enumerate(streams)
    ]


def outputs(tasks: Mapping[str, str], logits: Sequence[Tensor]) -> dict[str, Tensor]:
    return {
        label: _parts.output_of(logit, tasks[label], f"_{index}")
        for index, (label, logit) in enumerate(zip(tasks, logits, strict=True))
    }
