"""What `init` understood, as it says so on screen and in `shortlist.toml`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tomli_w

from shortlist.config import Config
from shortlist.io.names import printable
from shortlist.pipelines.ingest.ingest import Ingested
from shortlist.pipelines.init.draft import Draft

_TEMPLATE = """\
# How Shortlist reads your data. `shortlist init` wrote this; correct whatever it got wrong.
recipe = "default"  # or "quick", "thorough", "classic"
{}

[split]
kind = "time"  # or "leave-one-out", to compare with papers
"""


@dataclass(frozen=True)
class Understood:
    """What `init` returns. It prints as the command line shows it."""

    config: Config
    counts: Ingested
    draft: Draft

    def lines(self) -> list[str]:
        lines = []
        for section, settings in self.draft.sections.items():
            lines.append(
                f"{section.capitalize()}: {settings.get('path') or self.draft.comments.get(section, 'from a query')}"
            )
            for name, value in settings.items():
                if name != "path":
                    comment = self.draft.comments.get(f"{section}.{name}")
                    lines.append(f"  {name:<15}{_shown(value)}" + (f"  ({comment})" if comment else ""))
            by_reason: dict[str, list[str]] = {}
            for column, reason in self.draft.left_out.get(section, {}).items():
                by_reason.setdefault(reason, []).append(column)
            lines += [f"  {'not used':<15}{_shown(columns)}  ({reason})" for reason, columns in by_reason.items()]
        return [printable(line) for line in (*lines, "", *self.counts.lines(), *self.draft.warnings)]

    def settings_text(self) -> str:
        """The text of shortlist.toml, with a comment beside each setting that needs one."""
        lines = []
        for section, settings in self.draft.sections.items():
            lines += ["", self._commented(f"[{section}]", section)]
            for name, value in settings.items():
                lines.append(self._commented(f"{name} = {_inline(value)}", f"{section}.{name}"))
        return _TEMPLATE.format("\n".join(lines))

    def _commented(self, line: str, key: str) -> str:
        return f"{line}  # {printable(self.draft.comments[key])}" if key in self.draft.comments else line

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {inner}" for key, inner in value.items())
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _inline(value: Any) -> str:
    """TOML on one line, which `tomli_w` gives only for a single value."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_inline(key)} = {_inline(inner)}" for key, inner in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").removesuffix("\n")
