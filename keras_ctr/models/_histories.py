"""How the models that attend to histories read a schema."""

from typing import Any

from keras_ctr import layers
from keras_ctr.features import Schema
from keras_ctr.layers.common import Tensor
from keras_ctr.models._parts import Tensors, join

# The candidate `(batch, dim)`, the events `(batch, time, dim)` and their mask.
Attended = tuple[Tensor, Tensor, Tensor]


class Reader:
    """Embeds a schema's inputs, with each history cut to its `recent` events unless that is 0."""

    def __init__(
        self, schema: Schema, dim: int, l2: float, minibatch_l2: float, recent: int = 0, start: Any = None
    ) -> None:
        self._embedding = layers.FeatureEmbedding(
            schema, dim, l2=l2, minibatch_l2=minibatch_l2, embeddings_initializer=start, name="embedding"
        )
        self._schema, self.inputs = schema, schema.inputs()
        self._cut = dict(self.inputs)
        for index, columns in enumerate(schema.sequences.values()):
            if recent and recent < (self._input(columns[0]).shape[1] or 0):
                self._cut |= self._picked(layers.HistorySearch(recent, name=f"recent_{index}"), columns)
        self.embedded = self._embedding(self._cut)

    def fields(self, use_repeats: bool = False) -> list[Tensor]:
        """Each field's embedding, and then the candidate's count and recency in each whole history."""
        schema = self._schema
        features = [self.embedded[field] for field in schema.fields]
        for index, column in enumerate(self._of_ids(list(schema)) if use_repeats else ()):
            candidate, mask = self._input(schema[column].owner(column)), schema.mask(self.inputs, column)
            features.append(
                layers.Repeats(name=f"repeats_{index}")(candidate, self._input(column), mask=mask)
            )
        return features

    def sequences(self, model: str | None = None) -> list[Attended]:
        """A model that gives its name needs at least one."""
        if model and not self._schema.sequences:
            raise ValueError(
                f"{model} attends over a user's history, but the schema has no History column. Add one, such "
                "as History(of='item_id'), made with keras_ctr.data.add_history; or use a model that needs "
                "none."
            )
        return self._attended(self._cut, self.embedded)

    def mask(self, column: str) -> Tensor:
        return self._schema.mask(self._cut, column)

    def search(self, k: int, by: str) -> list[Attended]:
        """The sequences again, with the latest `k` events that share the candidate's value of `by`."""
        schema, found = self._schema, dict(self.inputs)
        owners = {column: schema[column].owner(column) for column in self._of_ids(list(schema))}
        if by and by not in owners.values():
            raise ValueError(f"`search_by` is {by!r}, but the histories are of {sorted({*owners.values()})}.")
        for index, columns in enumerate(schema.sequences.values()):
            key = min(self._of_ids(columns), key=lambda name: (owners[name] != by, schema.outline(name).size))
            search = layers.HistorySearch(k, name=f"search_{index}")
            found |= self._picked(search, columns, keys=self._input(key), candidate=self._input(owners[key]))
        return self._attended(found, self._embedding(found), candidates=self.embedded)

    def _attended(
        self, inputs: Tensors, embedded: Tensors, candidates: Tensors | None = None
    ) -> list[Attended]:
        return [
            (
                join([(candidates or embedded)[self._schema[column].owner(column)] for column in columns]),
                join([embedded[column] for column in columns]),
                self._schema.mask(inputs, columns[0]),
            )
            for columns in self._schema.sequences.values()
        ]

    def _picked(self, search: layers.HistorySearch, columns: list[str], **match: Tensor) -> Tensors:
        picked = search([self._input(column) for column in columns], **match)
        return dict(zip(map(self._schema.input_name, columns), picked, strict=True))

    def _of_ids(self, columns: list[str]) -> list[str]:
        schema = self._schema
        return [name for name in columns if schema[name].sequence and schema[schema[name].owner(name)].is_id]

    def _input(self, column: str) -> Tensor:
        return self.inputs[self._schema.input_name(column)]
