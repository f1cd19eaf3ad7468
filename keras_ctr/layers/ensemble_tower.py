"""Several towers for little more than the weights of one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import keras
from keras import ops

from keras_ctr._common.checks import whole_number
from keras_ctr.layers.common import Shape, Tensor, check_shape, dropout_rate, register, widths
from keras_ctr.layers.dropout import Dropout
from keras_ctr.layers.weight_options import Initializer, Regularizer, WeightOptions, fresh


@register
class EnsembleTower(WeightOptions):
    """TabM's ensemble of MLPs (Gorishniy et al., ICLR 2025, https://arxiv.org/abs/2410.24210).

        h <- relu(((h * r_m) W) * s_m + b_m)        for each layer; the members share W
        z_m = center + spread * (h . w_m + bias + offset)
        z = mean_m z_m

    It takes `(batch, fields, dim)`, and any `offset` that all members add, such as a `Linear`'s, and
    gives the logit `(batch, 1)`. Each member's first `r` starts as random signs, which sets them apart.

    Members must each fit the label, and not only on average. Their mean loss is the loss of `z` plus a gap
    that needs no label, so in training the layer adds that gap, and the model keeps its one output:

        binary        mean_m softplus(z_m) - softplus(z)
        regression    mean_m (z_m - z)^2

    The gap takes no row weights, so those should average about 1.

    Args:
        hidden_units: The widths of each member.
        members: Their number.
        task: "binary" if `z` is trained with the log loss, or "regression" for the squared error.
        dropout: The share of each layer's outputs dropped in training.
        scale_initializer: For every `r` and `s`, in place of the signs and otherwise ones.

    Attributes:
        center, spread: Fixed at 0 and 1, unless they are assigned the mean and deviation of a label.

    Examples:
        >>> tuple(EnsembleTower((8, 8), members=4)(ops.ones((2, 5, 3))).shape)
        (2, 1)
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (64, 64),
        members: int = 4,
        *,
        task: str = "binary",
        dropout: float = 0.0,
        kernel_initializer: Initializer = "glorot_uniform",
        bias_initializer: Initializer = "zeros",
        scale_initializer: Initializer = None,
        kernel_regularizer: Regularizer = None,
        bias_regularizer: Regularizer = None,
        scale_regularizer: Regularizer = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._keep_options(
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            scale_initializer=scale_initializer,
            scale_regularizer=scale_regularizer,
        )
        self.hidden_units, self.members = (
            widths("hidden_units", hidden_units),
            whole_number("members", members),
        )
        if not self.hidden_units:
            raise ValueError("A member needs at least one layer, but `hidden_units` is empty.")
        if task not in ("binary", "regression"):
            raise ValueError(f"`task` must be 'binary' or 'regression', but got {task!r}.")
        self.task, self.dropout = task, dropout_rate(dropout)
        self._drop = Dropout(dropout, dtype=self.dtype_policy) if dropout else None

    def build(self, inputs_shape: Shape) -> None:
        check_shape(self, "inputs", inputs_shape, ("batch", "fields", "dim"))
        self.kernels, self.input_scales, self.output_scales, self.biases = [], [], [], []
        sizes = ((inputs_shape[1] or 0) * (inputs_shape[2] or 0), *self.hidden_units)
        for depth, (before, width) in enumerate(pairwise(sizes)):
            self.kernels.append(self._new_weight("kernel", (before, width), f"kernel_{depth}"))
            start = "ones" if depth else _random_signs
            self.input_scales.append(self._new_scales((before, self.members), f"input_scale_{depth}", start))
            self.output_scales.append(
                self._new_scales((self.members, width), f"output_scale_{depth}", "ones")
            )
            self.biases.append(self._new_weight("bias", (self.members, width), f"bias_{depth}"))
        self.heads = self._new_weight("kernel", (self.members, width, 1), "heads")
        self.bias = self._new_weight("bias", (1,), autocast=False)
        self.center = self.add_weight((), "zeros", name="center", trainable=False, autocast=False)
        self.spread = self.add_weight((), "ones", name="spread", trainable=False, autocast=False)

    def _new_scales(self, shape: Shape, name: str, default: Initializer) -> keras.Variable:
        return self._new_weight("scale", shape, name, initializer=fresh(self.scale_initializer) or default)

    def call(self, inputs: Tensor, offset: Tensor | None = None, training: bool | None = False) -> Tensor:
        first, *others = self._member_kernels()
        # All members read the same input, so their first layer is one wide product.
        hidden = ops.matmul(
            ops.reshape(inputs, (-1, first.shape[0])), ops.reshape(first, (first.shape[0], -1))
        )
        hidden = ops.relu(hidden + ops.reshape(self.biases[0], (-1,)))
        hidden = ops.transpose(
            ops.reshape(hidden, (-1, *first.shape[1:])), (1, 0, 2)
        )  # (members, batch, width)
        for kernels, biases in zip(others, self.biases[1:], strict=True):
            hidden = ops.matmul(self._dropped(hidden, training), ops.transpose(kernels, (1, 0, 2)))
            hidden = ops.relu(hidden + ops.expand_dims(biases, 1))
        logits = ops.cast(ops.matmul(self._dropped(hidden, training), self.heads), "float32")
        logits = self.spread * (logits + self.bias + (0.0 if offset is None else ops.cast(offset, "float32")))
        mean = ops.mean(logits, axis=0)
        if training and self.task == "binary":
            self.add_loss(ops.mean(ops.softplus(logits + self.center) - ops.softplus(mean + self.center)))
        elif training:
            self.add_loss(ops.mean(ops.square(logits - mean)))
        return mean + self.center

    def field_shares(self, inputs: Tensor) -> Tensor:
        """`(batch, fields)`: shares that add up to `z` less its value for inputs of zero, at one offset.

        Each ReLU counts with its slope between those points, as in DeepLIFT (Shrikumar et al., ICML 2017).
        """
        kernels = [ops.transpose(each, (1, 0, 2)) for each in self._member_kernels()]
        flat = ops.reshape(ops.cast(inputs, kernels[0].dtype), (1, inputs.shape[0], -1))
        hidden, slopes = ops.pad(flat, [(0, 0), (1, 0), (0, 0)]), []  # The first row is of zeros.
        for kernel, biases in zip(kernels, self.biases, strict=True):
            sums = ops.matmul(hidden, kernel) + ops.expand_dims(biases, 1)
            hidden = ops.relu(sums)
            slopes.append(ops.divide_no_nan(hidden[:, 1:] - hidden[:, :1], sums[:, 1:] - sums[:, :1]))
        factors = self.spread * ops.transpose(self.heads, (0, 2, 1))
        for kernel, slope in zip(kernels[::-1], slopes[::-1], strict=True):
            factors = ops.matmul(factors * slope, ops.transpose(kernel, (0, 2, 1)))
        return ops.sum(ops.reshape(ops.mean(factors * flat, axis=0), inputs.shape), axis=2)

    def _member_kernels(self) -> list[Tensor]:
        """`(before, members, width)` for each layer. Scaling the kernel is less work than scaling a batch."""
        return [
            ops.expand_dims(before, 2) * ops.expand_dims(kernel, 1) * after
            for before, kernel, after in zip(self.input_scales, self.kernels, self.output_scales, strict=True)
        ]

    def _dropped(self, hidden: Tensor, training: bool | None) -> Tensor:
        return self._drop(hidden, training=training) if self._drop else hidden

    def compute_output_spec(self, inputs: Tensor, offset: Any = None, training: Any = None) -> Tensor:
        return keras.KerasTensor((inputs.shape[0], 1), dtype="float32")

    def get_config(self) -> dict[str, Any]:
        own = {"hidden_units": list(self.hidden_units), "members": self.members}
        return {**super().get_config(), **own, "task": self.task, "dropout": self.dropout}


def _random_signs(shape: Shape, dtype: str) -> Tensor:
    return ops.sign(keras.initializers.RandomNormal()(shape, dtype))
