"""Which columns of a log say what became of an item: flags, where each row is one that was shown, or else a value."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.cells import FLAGS, is_blank, is_bytes, text_column
from shortlist.io.event_types import type_weight
from shortlist.io.names import name_key, words
from shortlist.io.numbers import read_number
from shortlist.pipelines.ingest.context import CODES
from shortlist.pipelines.init.content import are_stars, cells_of, mostly

# A "no" in one of these means that the item was shown and passed over. In `liked`, it may as well be a dislike.
_SHOWN_AND_TAKEN = r"(is|was|has)?(click(s|ed)?|tapped|longview|watched|played|opened|label|target)(bool|flag)?"
STRAY_SHARE = 0.02
_VALUES = "weight|value|strength|confidence|preference|relevance|affinity|(play|listen|view|event)?count|plays"
_NO_RATING = (
    rf"{CODES}|\b(day|weekday|week|month|hour|pos|position|rank|slot|tab|page|step|level|size|price|device|channel)\b"
)
_REACTIONS = (
    r"\b(click|tap|long view|watched|played|opened|label|target|like|follow|comment|forward|share|save|hate|dislike"
    r"|cart|book(ing|ed)|buy|bought|purchas|ordered|conver)"
)
_MEASURED_AFTERWARDS = (
    r"\b((watch|play|view|dwell|stay|read|listen)\w* (time|duration|seconds|ms|ratio|rate)|dwell|revenue)\b"
)


def guess_labels(sample: pa.Table) -> dict[str, float]:
    """The weight of each column of flags that tells of a reaction; none, unless one is a click or the like."""
    flags = [
        name
        for name in sample.column_names
        if re.search(_REACTIONS, _spaced(name)) and not is_outcome(name) and _holds_flags(sample[name])
    ]
    if not any(re.fullmatch(_SHOWN_AND_TAKEN, name_key(name)) for name in flags):
        return {}
    return {name: type_weight(name, {}) for name in flags}


def may_be_ratings(sample: pa.Table, has_types: bool) -> list[str]:
    """The columns of stars under any header, and those named as a value. Beside event types, that is mostly a price."""
    found = []
    for name in sample.column_names:
        cells = cells_of(sample[name])
        is_value = is_named_as_value(name) and mostly([read_number(cell) is not None for cell in cells])
        if (is_value and not has_types) or (are_stars(cells) and not re.search(_NO_RATING, _spaced(name))):
            found.append(name)
    return found


def is_named_as_value(name: str) -> bool:
    return re.fullmatch(_VALUES, name_key(name.partition(":")[0])) is not None


def is_outcome(name: str) -> bool:
    """Whether a column is named as something that is measured after an item was shown, such as watch time."""
    return re.search(_MEASURED_AFTERWARDS, _spaced(name)) is not None


def _spaced(name: str) -> str:
    return " ".join(words(name))


def _holds_flags(column: pa.ChunkedArray) -> bool:
    if pa.types.is_nested(column.type) or is_bytes(column):
        return False
    cells = {one["values"]: one["counts"] for one in pc.value_counts(text_column(column).drop_null()).to_pylist()}
    counts = Counter[bool | None]()
    for cell, count in cells.items():
        counts[FLAGS.get(cell.casefold(), False if cell == "-1" else None)] += count * (not is_blank(cell))
    # Or counts of clicks, which are mostly none. Stars are not.
    return counts.total() > 0 and (counts[None] <= STRAY_SHARE * counts.total() or 2 * counts[False] > counts.total())
