"""The order in which lists were shown, which is the baseline of a ranker."""

import dataclasses

import numpy as np

from keras_ctr.clicks.preparation import Prepared
from keras_ctr.data.encoded_rows import EncodedRows
from keras_ctr.data.signal_columns import counts_rows
from keras_ctr.evaluation.lists import list_metrics
from keras_ctr.evaluation.outcomes import observed


def order_shown(prepared: Prepared, test: EncodedRows, label: str) -> dict[str, float | str | None]:
    """The test rows' list metrics, and the `column` that says the order. Without one, the rows' own does."""
    recipe, outcomes = prepared.recipe, observed(test)[label]
    lists = outcomes.lists
    assert lists is not None
    column, positions = None, np.arange(len(outcomes.labels), dtype=float)
    for name in filter(None, [recipe.position, *(of for of in recipe.lists.values() if of != recipe.item)]):
        try:
            numbers = np.concatenate(
                [batch.numbers(name) for batch in prepared.parts["test"].source.batches([name])]
            )
        except ValueError:  # Positions may be words, which have no order.
            continue
        if name == recipe.position or counts_rows(numbers, lists):
            column, positions = name, np.nan_to_num(numbers, nan=np.inf)
            break
    return {**list_metrics(dataclasses.replace(outcomes, scores=-positions).labelled()), "column": column}
