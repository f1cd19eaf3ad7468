"""Finds ids that later rows never repeat, such as those of sessions or of the rows themselves."""

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from keras_ctr.tables import Source

_FEWEST_ROWS = 50
_LEAST_KNOWN = 0.05


def expiring_ids(names: Iterable[str], train: Source, valid: Source) -> list[str]:
    """Those categorical columns whose values in the validation rows are almost never in a training row."""
    names = list(names)
    if not names or len(later := next(valid.batches(names))) < _FEWEST_ROWS:
        return []
    cells = {name: later.categories(name) for name in names}
    known = {name: np.zeros(len(cells[name].values), bool) for name in names}
    for batch in train.batches(names):
        for name in list(known):
            known[name] |= np.asarray(pc.is_in(cells[name].values, batch.categories(name).values))
            if known[name][cells[name].codes].mean() >= _LEAST_KNOWN:
                del known[name]
        if not known:
            break
    return list(known)
