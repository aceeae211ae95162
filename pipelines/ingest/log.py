"""The whole log, cleaned batch by batch with the code that also cleans fresh events."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.events import BAD_TIME, FUTURE_TIME, NO_ITEM, NO_USER, UNSETTLED_TIME, clean_events, without
from shortlist.io.names import require_column
from shortlist.io.tables import naming_file, read_file_batches
from shortlist.pipelines.ingest.set_aside import SetAside

Batches = Iterator[tuple[pa.Table, pa.Table]]

_ORDINARY = (NO_USER, NO_ITEM)  # anonymous visits, and pages that show no item
_CURES = {
    FUTURE_TIME: "Correct those times. One without a zone is read as UTC, so give local times their zone.",
    BAD_TIME: "Say how times are written, with --time-format or `events.time_format`.",
    UNSETTLED_TIME: "Give day-first or month-first as --time-format or `events.time_format`.",
}


def read_log(config: EventsConfig, workspace: Path, set_aside: SetAside) -> Batches:
    """Each batch of clean events, with the same rows as the file has them."""
    roles = {
        role: getattr(config, role) for role in ("user", "item", "time", "time_of_day", "rating", "type", "quantity")
    }
    for batch in read_file_batches(config.path, config.encoding, workspace):
        with naming_file(batch.file):
            # Only what the settings name: a column called `rating` may have been left out on purpose.
            found = {
                name: require_column(
                    batch.table.column_names, name, cure=f"Correct `events.{role}`, or leave this file out."
                )
                for role, name in roles.items()
                if name
            }
            cleaned = clean_events(pa.table({name: batch.table[column] for name, column in found.items()}), config)
        set_aside.add(batch, cleaned.rejected)
        yield cleaned.events, without(batch.table, cleaned.rejected)
    _check_losses(config, set_aside)


def _check_losses(config: EventsConfig, set_aside: SetAside) -> None:
    if not set_aside.rows_read:
        raise InputError(f"{config.path} has no rows. A log needs one row for each event: user, item and time.")
    reasons = [reason for reason, _ in set_aside.counts.most_common()]
    faults = [reason for reason in reasons if reason not in _ORDINARY]
    if set_aside.counts.total() == set_aside.rows_read:
        worst, otherwise = reasons[0], "Check that the user, item and time columns are the right ones."
    elif set_aside.too_many(faults, config.max_malformed):
        worst, otherwise = (
            faults[0],
            "Correct those rows, or raise --max-malformed or `events.max_malformed` to go on without them.",
        )
    else:
        return
    raise InputError(
        f"{config.path}: cannot use {set_aside.summary()}. The first is {set_aside.examples[worst]}. "
        + _CURES.get(worst, otherwise)
    )
