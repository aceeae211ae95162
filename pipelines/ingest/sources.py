"""Gathers what a release is trained from: the user's files, joined with the workspace's journal."""

import hashlib
import json
from datetime import timedelta
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from shortlist.columns import ITEM, KNOWN_FROM, TIME, USER
from shortlist.config import OPERATIONAL, Config
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.copies import lacking_from, resolution_of
from shortlist.files import checksum, replacing
from shortlist.inputs.events import EVENT_SCHEMA
from shortlist.inputs.times import TIME_TYPE
from shortlist.pipelines.ingest.file_names import EVENTS, ITEMS, RECORDED, USERS
from shortlist.pipelines.ingest.ingest import ingest, input_files
from shortlist.progress import say
from shortlist.serving.erasure import purge_file
from shortlist.serving.fresh import changed_profile
from shortlist.serving.journal import Journal
from shortlist.workspace import Workspace

ENTRIES_AT_ONCE = 200_000


def sources_digest(workspace: Workspace, config: Config, position: int) -> str:
    """Equal digests mean equal inputs, journal position and settings."""
    files = [checksum(path) for path in input_files(config, workspace.root)]
    settings = config.model_dump(mode="json", exclude=OPERATIONAL)
    return hashlib.sha256(json.dumps([files, position, settings], sort_keys=True).encode()).hexdigest()


def gather(workspace: Workspace, config: Config, journal: Journal, position: int, folder: Path) -> None:
    """Writes the four tables into `folder`, as of `position` in the journal."""
    folder.mkdir(exist_ok=True)
    for line in ingest(config, workspace.root, folder).lines():
        say(f"  {line}")
    erased = {user for run in journal.runs(0, position, ENTRIES_AT_ONCE, ["erasure"]) for user in run.erased()}
    for name in (EVENTS, USERS):
        purge_file(folder / name, erased)
    if added := _write_recorded(journal, position, config.events, folder):
        say(f"  {added:,} recorded events join them")
    _apply_changes(journal, position, "item", folder / ITEMS)
    _apply_changes(journal, position, "user", folder / USERS)


def export_resolution(folder: Path) -> int:
    return resolution_of(pq.read_table(folder / EVENTS, columns=[TIME])[TIME].cast(pa.int64()).to_numpy())


def _write_recorded(journal: Journal, position: int, config: EventsConfig, folder: Path) -> int:
    """A newer export may hold recorded events too, and those count once."""
    runs = journal.runs(0, position, ENTRIES_AT_ONCE, ["event"])
    recorded = pa.concat_tables([EVENT_SCHEMA.empty_table(), *(run.events() for run in runs)])
    if len(recorded):
        since = pc.min(recorded[TIME]).as_py() - timedelta(days=2)
        near = ds.field(USER).isin(pc.unique(recorded[USER])) & (ds.field(TIME) >= pa.scalar(since, TIME_TYPE))
        exported = pq.read_table(folder / EVENTS, filters=near)
        recorded = recorded.filter(lacking_from(exported, recorded, config, export_resolution(folder)))
    pq.write_table(recorded, folder / RECORDED)
    return len(recorded)


def _apply_changes(journal: Journal, position: int, kind: Literal["item", "user"], path: Path) -> None:
    """Recorded attributes override the file's. An id that only the journal has is known from its first event."""
    changes = [change for run in journal.runs(0, position, ENTRIES_AT_ONCE, [kind]) for change in run.changes()]
    changes = [(entity, attributes) for entity, attributes in changes if set(attributes) != {"hidden"}]
    if not changes:
        return
    table, key = pq.read_table(path), ITEM if kind == "item" else USER
    touched = pc.is_in(table[key], pa.array([entity for entity, _ in changes]))
    rows = {row[key]: row for row in table.filter(touched).to_pylist()}
    for entity, attributes in changes:
        rows[entity] = changed_profile(rows.get(entity, {key: entity, KNOWN_FROM: 0}), attributes, table.schema)
    changed = pa.Table.from_pylist(list(rows.values()), table.schema)
    with replacing(path) as draft:
        pq.write_table(pa.concat_tables([table.filter(pc.invert(touched)), changed]), draft)
