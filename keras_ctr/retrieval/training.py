"""`ctr.retrieval.fit`: trains a two-tower model on a table."""

from typing import Any

import keras
import numpy as np

from keras_ctr.data import make_dataset
from keras_ctr.retrieval.fitting import fit_towers, retrieval_task
from keras_ctr.retrieval.towers import Towers
from keras_ctr.tables import Source, Table, open_table
from keras_ctr.training.callbacks import KeepBest

_PATIENCE = 2


def fit(
    retriever: keras.Model,
    log: Table,
    *,
    label: str | None = None,
    valid: Table | None = None,
    epochs: int = 10,
    batch_size: int = 512,
    learning_rate: float = 0.01,
    seed: int | None = None,
    verbose: int | str = "auto",
) -> dict[str, list[float]]:
    """Trains a `TwoTower` to pick each row's item out of the items of its batch.

    The loss is `tfrs.tasks.Retrieval`'s softmax. It is corrected for how often each item occurs, because
    popular items serve as negatives more often, and a row's own item never counts as its negative.

    Args:
        retriever: A `TwoTower` model. Its weights change in place.
        log: Rows with the schema's columns.
        label: A binary column: only rows where it is 1 are used. By default every row is a positive.
        valid: Rows like `log`. With them, training stops when their loss does not improve, and the best
            weights are kept.
        epochs: The most passes over `log`.
        batch_size: Rows a step. Each row has the others as its negatives.
        learning_rate: For `LazyAdam`.
        seed: Seeds the shuffling.
        verbose: As in Keras's `fit`.

    Returns:
        The `loss`, and with `valid` the `val_loss`, of each epoch.
    """
    retrieval_task()  # It says what is missing before any row is read.
    if batch_size < 2:
        raise ValueError(
            f"batch_size is {batch_size}, but a row needs others as its negatives. Pass 512, say."
        )
    schema = Towers(retriever).schema

    def batches(table: Table, shuffle: bool) -> Any:
        return make_dataset(
            _positives(table, label), schema, batch_size=batch_size, shuffle=shuffle, seed=seed
        )

    return fit_towers(
        retriever,
        batches(log, shuffle=True),
        None if valid is None else batches(valid, shuffle=False),
        learning_rate,
        callbacks=[] if valid is None else [KeepBest(_PATIENCE, rate_cut=None)],
        epochs=epochs,
        verbose=verbose,
    )


def _positives(table: Table, label: str | None) -> Source:
    source = open_table(table)
    if label is None:
        return source
    clicked = np.concatenate([batch.labels(label) > 0 for batch in source.batches([label])])
    if not clicked.any():
        raise ValueError(
            f"Column {label!r} of {source.name} is never 1, and a retriever learns from clicks only."
        )
    return source.subset(lambda rows: clicked[rows])
