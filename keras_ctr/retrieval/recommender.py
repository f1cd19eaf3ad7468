"""A retriever, a catalog and a ranker, as one object that recommends and exports."""

import os
from functools import partial
from pathlib import Path

import keras

from keras_ctr.export.saving import save_with
from keras_ctr.features import Schema
from keras_ctr.recommend.lister import MAX_SHORTLIST, Lister
from keras_ctr.recommend.signatures import from_histories
from keras_ctr.retrieval.towers import Towers
from keras_ctr.tables import Table


class Recommender:
    """Finds a shortlist by comparing the user's vector with every item's, and lets a ranker order it.

    The index holds the item vectors as they are now, so build this after training.

    Args:
        retriever: A trained `TwoTower`.
        catalog: A table with the retriever's candidate columns. Of several rows for one item the last
            counts, so the log itself will do.
        ranker: Any model with the retriever's schema, to which it may add derived columns. Without one, the
            retriever's order stands.
        k: How many items to recommend.
        shortlist: How many items the ranker chooses from.
        exclude_seen: Leave out the items in the user's histories of the item column, including events
            beyond `max_length`.
    """

    def __init__(
        self,
        retriever: keras.Model,
        catalog: Table,
        *,
        ranker: keras.Model | None = None,
        k: int = 10,
        shortlist: int = 100,
        exclude_seen: bool = True,
    ) -> None:
        towers = Towers(retriever)
        self._columns, self._k = towers.item_columns, k
        shortlist = k if ranker is None else shortlist
        if not 1 <= k <= shortlist <= MAX_SHORTLIST:
            raise ValueError(
                f"Got k={k} and shortlist={shortlist}. Pass 1 <= k <= shortlist <= {MAX_SHORTLIST}."
            )
        if ranker is not None and not towers.schema.is_within(Schema.from_model(ranker)):
            raise ValueError("The ranker and the retriever have different schemas. Build both from one.")
        model = retriever if ranker is None else ranker
        self._lister = Lister(model, catalog, self._columns, shortlist, exclude_seen, towers.proposer)

    def recommend(self, users: Table) -> list[list[str]]:
        """Returns the ids of the best items, best first and as text, for each row of `users`.

        A list is shorter than `k` only if the catalog has too few items that the user has not seen.
        """
        best = (row for lists in self._lister.lists(users) for row in lists.items[:, : self._k])
        return [self._lister.catalog.names[row[row >= 0]].tolist() for row in best]

    def export(
        self,
        base_path: str | os.PathLike[str],
        *,
        sample: Table | None = None,
        negative_sample_rate: float | None = None,
    ) -> Path:
        """Exports retriever, catalog and ranker as one version, with the signature `recommend`.

        It also has the signatures that `ctr.export.save` gives the ranker, or without one the retriever.
        The arguments and the result are as there.
        """
        recommend = partial(from_histories, self._lister, self._k)
        return save_with(
            self._lister.model, base_path, self._columns, sample, negative_sample_rate, recommend=recommend
        )
