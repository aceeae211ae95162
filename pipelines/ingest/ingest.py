"""From the files that the settings name to events.parquet, items.parquet and users.parquet."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from shortlist.columns import EVENT_TYPE, ITEM, TIME, USER
from shortlist.config import Config
from shortlist.config.inputs import AttributesConfig, EventsConfig
from shortlist.errors import InputError
from shortlist.io.database import connect, parquet_relation
from shortlist.io.events import EVENT_SCHEMA, impressions, type_weight, weights
from shortlist.io.names import listing, printable, quoted
from shortlist.io.output import table_writer, write_table
from shortlist.io.tables import naming_file, table_files
from shortlist.io.times import EPOCH
from shortlist.log_files import EVENTS, ITEMS, SET_ASIDE, USERS
from shortlist.pipelines.ingest.log import Batches, read_log
from shortlist.pipelines.ingest.profiles import Profiles
from shortlist.pipelines.ingest.set_aside import SET_ASIDE_SCHEMA, SetAside


@dataclass(frozen=True)
class Ingested:
    events: int
    positives: int
    impressions: int
    users: int
    items: int
    first: datetime
    last: datetime
    set_aside: int
    set_aside_file: Path | None
    notes: tuple[str, ...]

    def lines(self) -> list[str]:
        others = {
            "only count as seen": self.events - self.positives - self.impressions,
            "are impressions, which do not count as seen": self.impressions,
        }
        kinds = "; ".join(f"{count:,} {kind}" for kind, count in others.items() if count)
        lines = [
            f"{self.events:,} events{f' ({kinds})' if kinds else ''}, {self.users:,} users, {self.items:,} items, "
            f"from {self.first:%Y-%m-%d %H:%M} to {self.last:%Y-%m-%d %H:%M} UTC.",
            *self.notes,
        ]
        if self.set_aside_file:
            lines.append(f"Each row that was set aside is in {self.set_aside_file}, with its line and reason.")
        return [printable(line) for line in lines]


def input_files(config: Config, workspace: Path) -> list[Path]:
    tables = (config.events, config.items, config.users)
    return [file for table in tables if table and table.path for file in table_files(table.path, workspace)]


def ingest(
    config: Config, workspace: Path, folder: Path, read: Callable[[SetAside], Batches] | None = None
) -> Ingested:
    """`read` stands in for the log's files, where those have just been read."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch, connect(Path(scratch)) as database:
        with table_writer(SET_ASIDE_SCHEMA, folder / SET_ASIDE) as write_down:
            log = SetAside(write_down)
            profiles = {
                ITEMS: Profiles(ITEM, config.items or AttributesConfig(), SetAside(write_down)),
                USERS: Profiles(USER, config.users or AttributesConfig(), SetAside(write_down)),
            }
            in_rows = {Path(scratch, name): side for name, side in profiles.items() if side.in_event_rows}
            batches = read(log) if read else read_log(config.events, workspace, log)
            positives, shown = _write_events(config.events, batches, folder / EVENTS, in_rows)
            for name, side in profiles.items():
                rows = (
                    side.first_values(Path(scratch, name), database)
                    if side.in_event_rows
                    else side.from_table(workspace)
                )
                write_table(rows, side.schema, folder / name)

        events = parquet_relation(database, folder / EVENTS)
        totals = (
            f"count(*), count(DISTINCT {USER}), count(DISTINCT {ITEM}), epoch_us(min({TIME})), epoch_us(max({TIME}))"
        )
        [(count, users, items, *span)] = events.aggregate(totals).fetchall()
        first, last = (EPOCH + timedelta(microseconds=micros) for micros in span)
        notes = [f"Set aside {log.summary()}."] if log.counts else []
        notes += _type_notes(events, config.events)
        for name, side in profiles.items():
            table = parquet_relation(database, folder / name)
            side.check_categories(table)
            notes += _profile_notes(side, table, events, items if side.key == ITEM else users)

    set_aside = log.counts.total() + sum(side.set_aside.counts.total() for side in profiles.values())
    if not set_aside:
        (folder / SET_ASIDE).unlink()
    return Ingested(
        count,
        positives,
        shown,
        users,
        items,
        first,
        last,
        set_aside,
        folder / SET_ASIDE if set_aside else None,
        tuple(notes),
    )


def _write_events(config: EventsConfig, batches: Batches, path: Path, in_rows: dict[Path, Profiles]) -> tuple[int, int]:
    """One pass over the log, which also keeps the attributes in its rows. Counts the positives and the impressions."""
    positives = shown = 0
    with ExitStack() as stack:
        write_events = stack.enter_context(table_writer(EVENT_SCHEMA, path))
        keepers = [(side, stack.enter_context(table_writer(side.schema, file))) for file, side in in_rows.items()]
        for events, raw in batches:
            write_events(events)
            positives += int((weights(events, config) > 0).sum())
            shown += int(impressions(events, config).sum())
            for side, keep in keepers:
                with naming_file(config.path):
                    keep(side.from_event_rows(events, raw))
        if not positives:
            raise InputError(
                f"{config.path}: no event is a positive, so there is nothing to learn. "
                "Check `min_rating`, `weights` and `quantity` under [events], or the flags of the same names."
            )
    return positives, shown


def _type_notes(events: duckdb.DuckDBPyRelation, config: EventsConfig) -> list[str]:
    """Where the settings and the log disagree on the event types, which is what a typing mistake looks like."""
    if not config.weights:
        return []
    rows = (
        events.filter(f"{EVENT_TYPE} IS NOT NULL")
        .select(EVENT_TYPE)
        .distinct()
        .order(EVENT_TYPE)
        .limit(1000)
        .fetchall()
    )
    present = {name.casefold(): name for (name,) in rows}
    listed = {name.casefold(): name for name in config.weights}
    notes = []
    if unlisted := [f"{name} = {type_weight(name, {}):g}" for key, name in present.items() if key not in listed]:
        notes.append(f"Event types that are not in `events.weights` count by their names: {listing(unlisted)}.")
    if absent := [name for key, name in listed.items() if key not in present]:
        notes.append(f"`events.weights` lists types that the log does not have: {listing(absent)}.")
    return notes


def _profile_notes(
    side: Profiles, table: duckdb.DuckDBPyRelation, events: duckdb.DuckDBPyRelation, in_log: int
) -> list[str]:
    notes = [
        f"{count:,} values of {quoted(name)}, such as {quoted(first)}, are not numbers, and count as missing."
        for name, (count, first) in side.not_numbers.items()
    ]
    if side.config.path is None:
        return notes
    [(rows,)] = table.aggregate("count(*)").fetchall()
    [(matched,)] = table.join(events, side.key, "semi").aggregate("count(*)").fetchall()
    if rows and not matched:
        theirs, ours = (listing(row[0] for row in ids.select(side.key).limit(3).fetchall()) for ids in (table, events))
        raise InputError(
            f"{side.config.path}: none of its ids ({theirs}, ...) is in the log ({ours}, ...). "
            f"Check `{side.section}.id`, and that both files spell ids alike."
        )
    covered = "all" if matched == in_log else f"{matched:,}"
    notes.append(f"{side.config.path} describes {rows:,} {side.section}, among them {covered} of the log's {in_log:,}.")
    if side.set_aside.counts:
        notes.append(f"{side.config.path}: set aside {side.set_aside.summary()}.")
    return notes
