"""Works out, from the first rows of a log, what its columns are and how they are spelled."""

from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from shortlist.config.inputs import EventsConfig
from shortlist.config.labels import EXAMPLES, parse_label
from shortlist.io.cells import text_column
from shortlist.io.event_types import is_impression
from shortlist.io.file_batches import FileBatch
from shortlist.io.names import find_column, require_column
from shortlist.io.numbers import number_column
from shortlist.io.tables import naming_file, table_files
from shortlist.pipelines.init.content import are_stars, cells_of
from shortlist.pipelines.init.draft import Draft
from shortlist.pipelines.init.guess_labels import guess_labels
from shortlist.pipelines.init.guess_roles import (
    LIST_ROLES,
    NONE,
    guess_roles,
    name_rank,
)
from shortlist.pipelines.init.guess_spelling import guess_time_format


def guess_columns(
    draft: Draft, first_batch: FileBatch, rest: Iterator[FileBatch], given: Mapping[str, str | None]
) -> dict[str, str]:
    events = draft.sections["events"]
    parts = 1 if "query" in events else len(table_files(events["path"], draft.workspace))
    among = f" (the first of {parts} files, read as parts of one log)" if parts > 1 else ""
    with naming_file(f"{first_batch.file}{among}"):
        names, cure = first_batch.table.column_names, "Correct --context."
        context = [*dict.fromkeys(require_column(names, name, cure=cure) for name in events.pop("context", ()))]
        spare = [name for name in context if name not in given.values()]
        sample = first_batch.table.drop_columns(spare)
        labels = _guess_labels(draft, sample, given)
        sample = sample.drop_columns(
            [name for name in labels if name in sample.column_names and name not in given.values()]
        )
        roles = guess_roles(sample, given, events.get("time_format"))
        if (
            not given.get("type")
            and "type" in roles
            and name_rank("type", roles["type"])
            and are_stars(cells_of(sample[roles["type"]]))
        ):
            del roles["type"]  # a `label` or `feedback` of 1 to 5
        roles |= _guess_list_columns(draft, sample, roles, given, bool(labels))
    events |= roles | ({"labels": labels} if labels else {}) | ({"context": context} if context else {})
    if "time_format" not in events:
        tables = (batch.table for batch in chain([first_batch], rest))
        times = (table[name] for table in tables if (name := find_column(table.column_names, roles["time"])))
        with naming_file(draft.source("events").name):
            if time_format := guess_time_format(roles["time"], times):
                events["time_format"] = time_format
                draft.comments["events.time_format"] = "some dates can be read no other way"
    numbers = [roles[role] for role in ("rating", "quantity") if role in roles]
    draft.guess_decimal_mark("events", first_batch, numbers)
    if "quantity" in roles:
        draft.comments["events.quantity"] = "zero or less is a return, which only counts as seen"
    return roles


def _guess_list_columns(
    draft: Draft, sample: pa.Table, roles: Mapping[str, str], given: Mapping[str, str | None], has_labels: bool
) -> dict[str, str]:
    """They are only guessed where the log has impressions. Elsewhere, a `rank` could be anything."""
    config = EventsConfig(path="", type=roles.get("type"))
    types = pc.unique(text_column(sample[config.type])).drop_null().to_pylist() if config.type else []
    is_shown = has_labels or any(is_impression(name, config) for name in types)
    wanted = [role for role in LIST_ROLES if is_shown or given.get(role)]
    found = guess_roles(sample.drop_columns(list(set(roles.values()))), given, None, wanted)
    if "position" in found and pc.min(number_column(sample[found["position"]])).as_py() == 0:
        draft.sections["events"]["first_position"] = 0
    return found


def _guess_labels(draft: Draft, sample: pa.Table, given: Mapping[str, str | None]) -> dict[str, float]:
    if not (labels := draft.sections["events"].pop("labels", {})):
        labels = {} if given.get("type") not in (None, NONE) else guess_labels(sample)
    for label in labels:
        for name in parse_label(label).columns:
            require_column(sample.column_names, name, cure=f"Correct --label. A rule reads like {EXAMPLES}.")
    draft.comments["events.labels"] = "each row is a shown item, worth the sum of its labels that hold"
    return dict(labels)
