"""The whole log, cleaned batch by batch with the code that also cleans fresh events."""

from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa

from shortlist.columns import EVENT_TYPE
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.event_types import type_weight
from shortlist.io.events import BAD_TIME, FUTURE_TIME, NO_ITEM, NO_USER, UNSETTLED_TIME, clean_events, without
from shortlist.io.names import listing, require_column
from shortlist.io.tables import naming_file, read_source
from shortlist.pipelines.ingest.set_aside import SetAside

LogBatches = Iterator[tuple[pa.Table, pa.Table]]  # clean events, and the same rows as the file has them

_ORDINARY = (NO_USER, NO_ITEM)  # anonymous visits, and pages that show no item
_CURES = {
    FUTURE_TIME: "Correct those times. One without a zone is read as UTC, so give local times their zone.",
    BAD_TIME: "Say how times are written, with --time-format or `events.time_format`.",
    UNSETTLED_TIME: "Give day-first or month-first as --time-format or `events.time_format`.",
}


def read_log(config: EventsConfig, workspace: Path, set_aside: SetAside) -> LogBatches:
    """The usable rows. The others are added to `set_aside`, and too many of them are an error at the end."""
    for batch in read_source(config, workspace):
        with naming_file(batch.file):
            # Only what the settings name: a column called `rating` may have been left out on purpose.
            found = {
                name: require_column(
                    batch.table.column_names, name, cure=f"Correct `events.{role}`, or leave this file out."
                )
                for role, name in config.roles.items()
            }
            for setting, names in (("context", config.context), ("labels", config.label_columns)):
                for name in names:
                    found[name] = require_column(batch.table.column_names, name, cure=f"Correct `events.{setting}`.")
            cleaned = clean_events(pa.table({name: batch.table[column] for name, column in found.items()}), config)
        set_aside.add(batch, cleaned.rejected)
        yield cleaned.events, without(batch.table, cleaned.rejected)
    _refuse_unusable_log(config, set_aside)


def _refuse_unusable_log(config: EventsConfig, set_aside: SetAside) -> None:
    if not set_aside.rows_read:
        raise InputError(f"{config.name} has no rows. A log needs one row for each event: user, item and time.")
    reasons = set_aside.fatal_reasons(_ORDINARY, config.max_malformed)
    if not reasons:
        return
    if set_aside.rows_kept:
        worst = max(reasons, key=lambda reason: set_aside.counts[reason])
        cure = "Correct those rows, or raise --max-malformed or `events.max_malformed` to go on without them."
    else:
        [(worst, _)] = set_aside.counts.most_common(1)
        cure = "Check that each column is the right one for its role."
    raise InputError(
        f"{config.name}: cannot use {set_aside.summary()}. The first is {set_aside.examples[worst]}. "
        + _CURES.get(worst, cure)
    )


def event_type_notes(events: duckdb.DuckDBPyRelation, config: EventsConfig) -> list[str]:
    """Where the settings and the log disagree on the event types, which is what a typing mistake looks like."""
    if not config.weights or config.labels:
        return []
    types = events.filter(f"{EVENT_TYPE} IS NOT NULL").select(EVENT_TYPE).distinct().order(EVENT_TYPE).limit(1000)
    present = {name.casefold(): name for (name,) in types.fetchall()}
    listed = {name.casefold(): name for name in config.weights}
    notes = []
    if unlisted := [f"{name} = {type_weight(name, {}):g}" for key, name in present.items() if key not in listed]:
        notes.append(f"Event types that are not in `events.weights` count by their names: {listing(unlisted)}.")
    if absent := [name for key, name in listed.items() if key not in present]:
        notes.append(f"`events.weights` lists types that the log does not have: {listing(absent)}.")
    return notes
