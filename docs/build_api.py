"""Writes docs/api.md from the package's signatures and docstrings: `python -m docs.build_api`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_ctr
from keras_ctr.features import Column

PAGE = Path(__file__).with_name("api.md")
PARTS = (
    "data",
    "datasets",
    "layers",
    "models",
    "optimizers",
    "callbacks",
    "evaluation",
    "export",
    "agents",
    "retrieval",
    "distribute",
)
# Keras, TensorFlow or this package call these; users do not.
INTERNAL = re.compile(
    r"on_\w+|record|metrics|build|compute_\w+|(get|from)_config|(save|load)_(assets|own_variables)|update_step"
    r"|run|reduce|batches|subset|embed|terms|copy_rows|from_encodings|outline|input_spec|describe"
    r"|raw_columns|without|only|is_within|is_adapted|training_times|comparison|spelled|has"
    r"|apply|mlp|first_layer|project|stepper|start_transparent|remember|name_positions"
)

INTRODUCTION = """# API reference

Every public name, as in `import keras_ctr as ctr`. The changelog gives the upgrade step for any that
changes. Wherever a table is taken it may be a DataFrame, a dict of arrays, or a path or glob of CSV or
Parquet files. `python -m docs.build_api` writes this page from the docstrings.
"""


def public_objects() -> Iterator[tuple[str, Any]]:
    """Each public function, class and method, with the name that users reach it by."""
    seen = []
    for prefix in ("", *(f"{part}." for part in PARTS)):
        module = getattr(keras_ctr, prefix[:-1]) if prefix else keras_ctr
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.ismodule(value) or value in seen:
                continue
            seen.append(value)
            yield prefix + name, value
            if inspect.isclass(value):
                yield from (
                    (f"{prefix}{name}.{member}", getattr(value, member)) for member in _own_members(value)
                )


def _own_members(cls: type) -> list[str]:
    if issubclass(cls, Column):  # Users only construct a kind of column.
        return []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("keras_ctr")]
    routines = (property, classmethod, staticmethod, type(_own_members))
    names = (name for base in ours for name, member in vars(base).items() if isinstance(member, routines))
    return [
        name for name in dict.fromkeys(names) if not name.startswith("_") and not INTERNAL.fullmatch(name)
    ]


def signature(value: Any) -> str:
    """The arguments and their defaults, without annotations. Empty for a property."""
    if isinstance(value, property):
        return ""
    function = value.__init__ if inspect.isclass(value) else value
    if function.__qualname__ == "Layer.__init__":  # Keras's own arguments vary with its version.
        return "(**kwargs)"
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters if p.name != "self"]))


def page() -> str:
    sections, part = [INTRODUCTION], None
    for name, value in public_objects():
        home = name.split(".")[0] if name.split(".")[0] in PARTS else ""
        if home != part:
            part = home
            sections.append(f"## {f'ctr.{part}'.rstrip('.')}\n")
            if part == "models":  # Its docstring describes the arguments that they share.
                sections.append(f"```text\n{inspect.cleandoc(keras_ctr.models.__doc__)}\n```\n")
        text = inspect.cleandoc(value.__doc__ or "").split("\n\nExample:")[0]
        depth = "####" if name.count(".") > bool(part) else "###"
        sections.append(
            f"{depth} {name}\n\n```text\n{name.split('.')[-1]}{signature(value)}\n\n{text}".rstrip()
            + "\n```\n"
        )
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
