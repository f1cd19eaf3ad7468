"""Initializers and regularizers as arguments of a layer, as Keras's own layers take them."""

from typing import Any

import keras
from keras import initializers, regularizers

from keras_ctr._cpu.common import Shape

# A name, a function, one of Keras's objects, or its config.
Initializer = Any
Regularizer = Any


class WeightOptions(keras.Layer):
    """Keeps arguments such as `kernel_initializer` and `bias_regularizer` as attributes and in the config."""

    def _keep_options(self, **options: Any) -> None:
        self._option_names = (*getattr(self, "_option_names", ()), *options)
        for name, value in options.items():
            if name.endswith("_regularizer"):
                value = regularizers.get(value)
            elif isinstance(value, dict):
                value = initializers.get(value)
            setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        """The same arguments, for a layer inside this one."""
        options = {name: getattr(self, name) for name in self._option_names}
        return {name: fresh(value) for name, value in options.items()}

    def _new_weight(
        self, role: str, shape: Shape, name: str | None = None, **settings: Any
    ) -> keras.Variable:
        """A weight with the options of its role, such as "kernel", unless `settings` overrule them."""
        own = {kind: fresh(getattr(self, f"{role}_{kind}")) for kind in ("initializer", "regularizer")}
        return self.add_weight(shape=shape, name=name or role, **own | settings)

    def get_config(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._option_names}
        serialized = {name: keras.saving.serialize_keras_object(value) for name, value in options.items()}
        return {**super().get_config(), **serialized}


def fresh(option: Any) -> Any:
    """One initializer without a seed draws the same numbers at every call, so each weight gets a copy."""
    return type(option).from_config(option.get_config()) if isinstance(option, keras.Initializer) else option


def l2_or(l2: float, regularizer: Regularizer, argument: str) -> Regularizer:
    if l2 and regularizer is not None:
        raise ValueError(f"`l2` and `{argument}` penalise the same weights. Pass only one of them.")
    return regularizers.L2(l2) if l2 else regularizer
