"""From the files that the settings name to events.parquet, items.parquet and users.parquet."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa

from shortlist.columns import EVENTS, ITEM, ITEM_HISTORY, ITEMS, SET_ASIDE, TIME, USER, USER_HISTORY, USERS
from shortlist.config import Config
from shortlist.config.inputs import AttributesConfig, EventsConfig, Source
from shortlist.errors import InputError
from shortlist.files import flush
from shortlist.io.addresses import is_address
from shortlist.io.database import connect, parquet_relation
from shortlist.io.event_types import impressions, weights
from shortlist.io.events import event_schema
from shortlist.io.names import printable
from shortlist.io.output import table_writer
from shortlist.io.query import texts_in
from shortlist.io.tables import naming_file, table_files
from shortlist.io.times import EPOCH, MICROSECOND
from shortlist.pipelines.ingest.log import LogBatches, event_type_notes, read_log
from shortlist.pipelines.ingest.profiles import Profiles
from shortlist.pipelines.ingest.set_aside import SET_ASIDE_SCHEMA, SetAside

_TOTALS = f"count(*), count(DISTINCT {USER}), count(DISTINCT {ITEM}), epoch_us(min({TIME})), epoch_us(max({TIME}))"


@dataclass(frozen=True)
class Ingested:
    """The counts of a log that was read, and what to tell the user about it."""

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
    """Every local file of the log, the item table and the user table; of a query, those that it names."""
    places = [source.path for source in sources_of(config) if source.path and not is_address(source.path)]
    named = (
        text for source in sources_of(config) if source.query and not source.path for text in texts_in(source.query)
    )
    files = [file for place in places for file in table_files(place, workspace)]
    for text in (text for text in named if Path(text).suffix and not is_address(text)):
        with suppress(InputError, OSError):  # it is some other text
            files += table_files(text, workspace)
    return [file for file in files if isinstance(file, Path)]


def sources_of(config: Config) -> list[Source]:
    return [source for source in (config.events, config.items, config.users) if source]


def ingest(config: Config, workspace: Path, folder: Path) -> Ingested:
    """Writes the three tables into `folder`, and set_aside.csv if any row was set aside."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch, table_writer(SET_ASIDE_SCHEMA, folder / SET_ASIDE) as write:
        set_aside = SetAside(write)
        log = read_log(config.events, workspace, set_aside)
        ingested = build_tables(config, workspace, log, set_aside, Path(scratch))
        for name in (EVENTS, ITEMS, USERS, ITEM_HISTORY, USER_HISTORY):
            flush(Path(scratch, name))
            Path(scratch, name).replace(folder / name)
    flush(folder)
    if ingested.set_aside:
        return replace(ingested, set_aside_file=folder / SET_ASIDE)
    (folder / SET_ASIDE).unlink()
    return ingested


def build_tables(config: Config, workspace: Path, log: LogBatches, set_aside: SetAside, scratch: Path) -> Ingested:
    """Writes the three tables into `scratch`, checks them and counts them. `set_aside` is the account of `log`."""
    items = Profiles(ITEM, config.items or AttributesConfig(), SetAside(set_aside.write))
    users = Profiles(USER, config.users or AttributesConfig(), SetAside(set_aside.write))
    tables = {scratch / ITEMS: items, scratch / USERS: users}
    in_event_rows = [profiles for profiles in (items, users) if profiles.in_event_rows]
    positives, shown = _write_events(config.events, log, in_event_rows, scratch)

    with connect(scratch) as database:
        for file, profiles in tables.items():
            _write_profiles(profiles, workspace, file, database)

        events = parquet_relation(database, scratch / EVENTS)
        [(event_count, user_count, item_count, first, last)] = events.aggregate(_TOTALS).fetchall()
        notes = [f"Set aside {set_aside.summary()}."] if set_aside.counts else []
        notes += event_type_notes(events, config.events)
        for file, profiles in tables.items():
            table = parquet_relation(database, file)
            profiles.check_categories(table)
            notes += profiles.notes(table, events, item_count if profiles is items else user_count)

    return Ingested(
        events=event_count,
        positives=positives,
        impressions=shown,
        users=user_count,
        items=item_count,
        first=EPOCH + first * MICROSECOND,
        last=EPOCH + last * MICROSECOND,
        set_aside=(set_aside.counts + items.set_aside.counts + users.set_aside.counts).total(),
        set_aside_file=None,
        notes=tuple(notes),
    )


def _write_events(
    config: EventsConfig, log: LogBatches, in_event_rows: list[Profiles], scratch: Path
) -> tuple[int, int]:
    """One pass over the log, which also keeps the attributes in its rows. Counts the positives and the impressions."""
    positives = shown = 0
    with ExitStack() as stack:
        write_events = stack.enter_context(table_writer(event_schema(config), scratch / EVENTS, scratch=True))
        writers = [
            stack.enter_context(table_writer(profiles.schema, _timed_rows_file(profiles, scratch), scratch=True))
            for profiles in in_event_rows
        ]
        for events, raw in log:
            write_events(events)
            positives += int((weights(events, config) > 0).sum())
            shown += int(impressions(events, config).sum())
            for profiles, write in zip(in_event_rows, writers, strict=True):
                with naming_file(config.name):
                    write(profiles.from_event_rows(events, raw))
    if not positives:
        raise InputError(
            f"{config.name}: no event is a positive, so there is nothing to learn. "
            "Check `min_rating`, `weights`, `labels` and `quantity` under [events], or the flags of the same names."
        )
    return positives, shown


def _write_profiles(profiles: Profiles, workspace: Path, file: Path, database: duckdb.DuckDBPyConnection) -> None:
    """Each id's first row into `file`, and the later ones beside it."""

    def write_all(batches: Iterable[pa.Table], schema: pa.Schema, path: Path) -> None:
        with table_writer(schema, path, scratch=True) as write:
            for batch in batches:
                write(batch)

    timed_rows, is_timed = _timed_rows_file(profiles, file.parent), profiles.in_event_rows or profiles.config.time
    if profiles.config.time:
        write_all(profiles.from_table(workspace), profiles.schema, timed_rows)
    write_all(
        profiles.first_values(timed_rows, database) if is_timed else profiles.from_table(workspace),
        profiles.schema,
        file,
    )
    history = file.with_name(ITEM_HISTORY if profiles.key == ITEM else USER_HISTORY)
    write_all(profiles.history(timed_rows, database) if is_timed else (), profiles.history_schema, history)


def _timed_rows_file(profiles: Profiles, scratch: Path) -> Path:
    return scratch / f"timed-{profiles.section}.parquet"
