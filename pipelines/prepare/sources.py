"""Gathers what a release is trained from: the user's files, joined with the workspace's journal."""

import hashlib
import json
import uuid
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from shortlist.columns import (
    EVENTS,
    ITEM,
    ITEM_CHANGES,
    RECORDED,
    SET_ASIDE,
    TIME,
    USER,
    USER_CHANGES,
    USER_HISTORY,
    USERS,
)
from shortlist.config import OPERATIONAL, Config
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.copies import lacking_from, resolution_of
from shortlist.feature_repo.erasure import purge_file, purge_set_aside
from shortlist.feature_repo.journal import ENTRIES_AT_ONCE, Journal, Kind
from shortlist.files import checksum
from shortlist.io.addresses import is_address
from shortlist.io.events import event_schema
from shortlist.io.times import TIME_TYPE
from shortlist.pipelines.ingest.ingest import ingest, input_files, sources_of
from shortlist.progress import say
from shortlist.workspace import Workspace


def sources_digest(workspace: Workspace, config: Config, position: str) -> str:
    """Equal digests mean equal inputs, journal position and settings. A query or a server may always differ."""
    if any(source.query or is_address(source.path) for source in sources_of(config)):
        return uuid.uuid4().hex
    files = [checksum(path) for path in input_files(config, workspace.root)]
    return hashlib.sha256(json.dumps([files, position, settings_digest(config)]).encode()).hexdigest()


def settings_digest(config: Config) -> str:
    settings = config.model_dump(mode="json", exclude=OPERATIONAL)
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


def gather(workspace: Workspace, config: Config, journal: Journal, position: int, folder: Path) -> None:
    """Writes the tables into `folder`, as of `position` in the journal."""
    folder.mkdir(exist_ok=True)
    for line in ingest(config, workspace.root, folder).lines():
        say(f"  {line}")
    erased = {
        user for entries in journal.entries(0, position, ENTRIES_AT_ONCE, ["erasure"]) for user in entries.erased()
    }
    for name in (EVENTS, USERS, USER_HISTORY):
        purge_file(folder / name, erased)
    if (folder / SET_ASIDE).exists():
        purge_set_aside(folder / SET_ASIDE, erased)
    if added := _write_recorded(journal, position, config.events, folder):
        say(f"  {added:,} recorded events join them")
    write_changes(journal, position, folder)


def export_resolution(folder: Path) -> int:
    return resolution_of(pq.read_table(folder / EVENTS, columns=[TIME])[TIME].cast(pa.int64()).to_numpy())


def _write_recorded(journal: Journal, position: int, config: EventsConfig, folder: Path) -> int:
    """A newer export may hold recorded events too, and those count once."""
    batches = journal.entries(0, position, ENTRIES_AT_ONCE, ["event"])
    schema = event_schema(config)
    recorded = pa.concat_tables([schema.empty_table(), *(run.events(schema) for run in batches)])
    if len(recorded):
        since = pc.min(recorded[TIME]).as_py() - timedelta(days=2)
        near = ds.field(USER).isin(pc.unique(recorded[USER])) & (ds.field(TIME) >= pa.scalar(since, TIME_TYPE))
        exported = pq.read_table(folder / EVENTS, filters=near)
        recorded = recorded.filter(lacking_from(exported, recorded, config, export_resolution(folder)))
    pq.write_table(recorded, folder / RECORDED)
    return len(recorded)


def write_changes(journal: Journal, position: int, folder: Path) -> None:
    files: dict[Kind, tuple[str, str]] = {"item": (ITEM, ITEM_CHANGES), "user": (USER, USER_CHANGES)}
    for kind, (key, name) in files.items():
        schema = pa.schema({key: pa.string(), TIME: pa.int64(), "attributes": pa.string(), "previous": pa.string()})
        with pq.ParquetWriter(folder / name, schema) as writer:
            for entries in journal.entries(0, position, ENTRIES_AT_ONCE, [kind]):
                rows = (
                    (one.entity, one.time, *map(json.dumps, (one.attributes, one.previous)))
                    for one in entries.changes()
                )
                writer.write_table(pa.table(list(zip(*rows, strict=True)), schema=schema))
