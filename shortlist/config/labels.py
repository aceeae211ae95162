"""A label says of one shown item whether it was taken: by a column of flags, or by a rule on a column of numbers."""

import re
from functools import lru_cache
from typing import NamedTuple

EXAMPLES = '"watch_time >= 30" or "watch_time >= 0.7 * duration"'

_NAME, _NUMBER = r"[^<>=*+]+?", r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RULE = re.compile(
    rf"(?P<column>{_NAME})\s*(?P<sign>>=|<=|>|<)\s*"
    rf"(?:(?P<number>{_NUMBER})|(?:(?P<factor>{_NUMBER})\s*\*\s*)?(?P<other>{_NAME}))"
)


class Label(NamedTuple):
    """It holds where `column` compares by `sign` with `factor`, times the column `other` if there is one."""

    column: str
    sign: str = ">"
    factor: float = 0
    other: str | None = None

    @property
    def columns(self) -> list[str]:
        return [self.column, self.other] if self.other else [self.column]


@lru_cache(maxsize=256)
def parse_label(text: str) -> Label:
    if re.fullmatch(_NAME, text):
        return Label(text)
    if (rule := _RULE.fullmatch(text.strip())) and not re.fullmatch(rf"{_NUMBER}\s*%", rule["other"] or ""):
        return Label(rule["column"], rule["sign"], float(rule["number"] or rule["factor"] or 1), rule["other"])
    raise ValueError(f"{text!r} is neither a column nor a rule such as {EXAMPLES}")
