"""The base of the layers that keep a schema in a model's file."""

import weakref
from pathlib import Path
from typing import Any, Self

from keras_ctr.features import Schema
from keras_ctr.features.base import digest
from keras_ctr.layers.base import Layer

_POINTER = "schema.txt"  # In a layer's own folder, it names the file that holds the schema.

# A config holds only a schema's outline, and `clone_model` copies nothing else. While the original
# is alive, its clone finds the vocabularies here.
_layers_with_vocabularies: "weakref.WeakValueDictionary[int, SchemaLayer]" = weakref.WeakValueDictionary()
_loaded_schemas: "weakref.WeakValueDictionary[Path, Schema]" = weakref.WeakValueDictionary()


class SchemaLayer(Layer):
    """The config holds the schema's outline, and an asset holds its vocabularies."""

    def __init__(self, schema: Schema, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        if not isinstance(schema, Schema):
            raise TypeError(f"{type(self).__name__} takes a Schema first, but got {type(schema).__name__}.")
        self.schema = schema
        if all(schema.outline(field).complete for field in schema.fields):
            _layers_with_vocabularies[id(self)] = self

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "schema": self.schema.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        outline = Schema.from_config(config["schema"])
        alive = (layer.schema for layer in list(_layers_with_vocabularies.values()))
        return cls(**{**config, "schema": next((schema for schema in alive if schema == outline), outline)})

    def save_assets(self, dir_path: str) -> None:
        for column in self.schema:
            self.schema.encoding(column)  # a file without its vocabularies could never score a row
        # The layers of a model share one copy.
        path = Path(dir_path).with_name(f"schema_{digest(self.schema.get_config())}.json")
        if not path.exists():
            self.schema.save(path)
        Path(dir_path, _POINTER).write_text(f"../{path.name}\n")

    def load_assets(self, dir_path: str) -> None:
        pointer = Path(dir_path, _POINTER)
        if pointer.exists():
            path = Path(dir_path).with_name(Path(pointer.read_text().strip()).name)
            self.schema = _loaded_schemas[path] = _loaded_schemas.get(path) or Schema.load(path)
        else:  # In format 1, each layer has its own copy.
            self.schema = Schema.load(Path(dir_path, "schema.json"))
        _layers_with_vocabularies[id(self)] = self
