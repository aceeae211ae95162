"""Whether a log has one row for each shown item, and which of its columns say what became of that item."""

import re
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.io.cells import FLAGS, is_blank, is_bytes, text_column
from shortlist.io.event_types import type_weight
from shortlist.io.names import name_key, words

# A "no" in one of these means that the item was shown and passed over. In `liked`, it may as well be a dislike.
_SHOWN_AND_TAKEN = r"(is|was|has)?(click(s|ed)?|tapped|longview|watched|played|opened|label|target)(bool|flag)?"
STRAY_SHARE = 0.02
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
        name for name in sample.column_names if re.search(_REACTIONS, _spaced(name)) and _holds_flags(sample[name])
    ]
    if not any(re.fullmatch(_SHOWN_AND_TAKEN, name_key(name)) for name in flags):
        return {}
    return {name: type_weight(name, {}) for name in flags}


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
