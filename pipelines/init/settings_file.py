"""Writes `shortlist.toml` with a comment beside each setting that needs one."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from shortlist.io.names import printable

_HEAD = """\
# How Shortlist reads your data. `shortlist init` wrote this; correct whatever it got wrong.
recipe = "default"  # or "quick", "thorough", "classic"
"""
_TAIL = """
[split]
kind = "time"  # or "leave-one-out", to compare with papers
"""


def settings_text(sections: Mapping[str, Mapping[str, Any]], comments: Mapping[str, str]) -> str:
    """`comments` are keyed by section, as in `items`, or by setting, as in `events.repeats`."""

    def commented(line: str, key: str) -> str:
        return f"{line}  # {printable(comments[key])}" if key in comments else line

    lines = []
    for section, settings in sections.items():
        lines += ["", commented(f"[{section}]", section)]
        lines += [commented(f"{name} = {_inline(value)}", f"{section}.{name}") for name, value in settings.items()]
    return _HEAD + "\n".join(lines) + "\n" + _TAIL


def _inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_inline(key)} = {_inline(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
