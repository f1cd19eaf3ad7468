"""Shows the "Call arguments" of a Keras docstring as a list in the site."""

import re

import griffe


class CallArguments(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_) -> None:
        if cls.docstring:
            cls.docstring.value = re.sub(r"Call arguments:\n((?:    .*\n?)+)", _as_list, cls.docstring.value)


def _as_list(section: re.Match) -> str:
    return "**Call arguments:**\n\n" + re.sub(r"(?m)^    (\w+):", r"- **`\1`** -", section[1])
