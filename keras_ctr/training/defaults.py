"""The learning rates, batch sizes and budgets that training uses unless told otherwise."""

import keras

from keras_ctr import _compat, layers
from keras_ctr.features import Schema
from keras_ctr.layers.graph import layers_before
from keras_ctr.layers.stored import PairAttention

_RATE, _RATE_AFTER_INTERACTIONS, _RATE_OF_PAIR_SUMS = 3e-3, 5e-3, 1e-2
_RATE_OF_ENSEMBLES = 6e-3
_FEWEST_ROWS_TO_FILL_A_GPU = 25_000  # A smaller table takes seconds in any case, and needs its steps.
_PAIRING = (layers.BiInteraction, layers.PairwiseInteraction, PairAttention)


def default_learning_rate(model: keras.Model) -> float:
    """Goes by the model's layers. Those that only multiply embeddings need larger steps."""
    if not isinstance(model, keras.Function):
        return _RATE
    held = _compat.all_layers(model)
    # A step moves a sum over all pairs further when there are more columns.
    of_pair_sums = _RATE_OF_PAIR_SUMS * min(1, 12 / len(Schema.from_model(model)))
    if _holds(held, layers.Blend):
        return min(_RATE, of_pair_sums)
    if is_ensemble(model):
        return _RATE_OF_ENSEMBLES
    if _holds(held, layers.MultiHeadSelfAttention):  # AutoInt
        return _RATE_AFTER_INTERACTIONS
    after_pairs = layers_before(model.outputs, stop_at=_PAIRING)
    if _holds(after_pairs, layers.FeatureEmbedding) or not _holds(after_pairs, _PAIRING):
        return _RATE
    if any(isinstance(layer, keras.layers.Dense) and layer.use_bias for layer in held):  # NFM's tower
        return _RATE_AFTER_INTERACTIONS
    return of_pair_sums  # FM and AFM


def is_ensemble(model: keras.Model) -> bool:
    """One takes larger steps and batches, and goes by its validation loss, which is steadier than an AUC."""
    return _holds(model.layers, layers.EnsembleTower)


def _holds(found: list[keras.Layer], classes: type | tuple[type, ...]) -> bool:
    return any(isinstance(layer, classes) for layer in found)


def small_batch_factor(batch_size: int) -> float:
    """Scales a rate. Small batches are noisy, and a small table's epochs are cheap."""
    return min(batch_size / 512, 1) ** 0.5


def default_budget(rows: int) -> float:
    """Seconds. It is meant as a bound: where time cuts no candidate short, a seed fixes the result."""
    return 300 + rows / 250


def default_batch_size(rows: int, on_gpu: bool = False, ensemble: bool = False) -> int:
    """A power of two from 32 to 1,024 that gives an epoch about 100 steps, and 4,096 for 10 million rows.

    A GPU gets four times as many rows, since its time goes by the steps and hardly by their size. An
    ensemble gets half as many steps.
    """
    size = max(1 << (rows // 100).bit_length() >> 1, 32) * (2 if ensemble else 1)
    size = 4096 if rows >= 10_000_000 else min(size, 1024)
    return 4 * size if on_gpu and rows >= _FEWEST_ROWS_TO_FILL_A_GPU else size


def repays_kernels(rows: int, columns: int, has_histories: bool) -> bool:
    """Whether they save more than loading them costs. Going by the work alone lets a seed fix the result."""
    return has_histories or rows * columns**2 > 5_000_000
