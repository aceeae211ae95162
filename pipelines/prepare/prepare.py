"""Ingest, split, and write the train-only feature Parquet of a new release."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from shortlist.attributes import Schema
from shortlist.config import Config
from shortlist.errors import InputError
from shortlist.feature_repo.template import write_feature_repo
from shortlist.pipelines.ingest.sources import export_resolution, gather, sources_digest
from shortlist.pipelines.prepare.feature_rows import FeatureRows
from shortlist.pipelines.prepare.request_record import record_requests
from shortlist.pipelines.prepare.vocabulary import fit_schema
from shortlist.pipelines.split.folds import Split, split_log
from shortlist.pipelines.split.log import load_log
from shortlist.plugins import pin, write_copies
from shortlist.progress import say
from shortlist.ranking.matrix import group_class
from shortlist.recall.registry import check_recall
from shortlist.release import Basis, Release
from shortlist.serving.journal import Journal
from shortlist.serving.releases import discard
from shortlist.workspace import TRAIN_LOCK, Workspace


@dataclass(frozen=True)
class Prepared:
    release: Release
    config: Config
    schema: Schema
    split: Split
    rows: FeatureRows


@contextmanager
def training_lock(workspace: Workspace, config: Config) -> Iterator[None]:
    if config.store.role == "reader":
        raise InputError('This workspace only reads (`store.role = "reader"`). Train on the writer.')
    with workspace.lock(TRAIN_LOCK, wait=False) as free:
        if not free:
            say("Another run is training in this workspace. Waiting for it to finish ...")
    with workspace.lock(TRAIN_LOCK):
        yield


def prepare(workspace: Workspace, config: Config) -> Prepared:
    """Reuses the unfinished release, if it was prepared from the same things. The caller holds the train lock."""
    config = pin(config, workspace.root)
    check_recall(config.recall)
    for name in config.ranker.features:
        group_class(name)
    journal = Journal(workspace)
    position = journal.position()
    digest = sources_digest(workspace, config, position)
    write_feature_repo(workspace.root)

    release = workspace.prepared()
    if release and not release.is_sealed and release.basis.digest == digest:
        say(f"  Reusing what was prepared for release {release.id}")
        return _load(release, config)

    release = workspace.new_release()
    try:
        gather(workspace, config, journal, position, release.log)
        prepared = _load(release, config)
        timeline = prepared.split.timeline
        prepared.rows.write("train")
        prepared.rows.write_index()
        record_requests(prepared.split, release.log)
        write_copies(config, release.plugins)
        basis = Basis(
            digest=digest,
            journal_position=position,
            events=len(timeline.log),
            last_stamp=timeline.stamp(timeline.train + 2),
            clock=timeline.clock,
            resolution=export_resolution(release.log),
            counts_every_event=False,
        )
        release.write(basis)
    except BaseException:
        shutil.rmtree(release.folder, ignore_errors=True)
        raise
    workspace.mark_prepared(release)
    for stale in workspace.releases():
        if stale != release and not stale.is_sealed and stale.id not in workspace.promotions():
            discard(stale)
    return prepared


def _load(release: Release, config: Config) -> Prepared:
    split = split_log(load_log(release.log, config), config)
    schema = fit_schema(split.timeline)
    rows = FeatureRows(release, schema, split.timeline, split.folds, config.compute.ray_address)
    return Prepared(release, config, schema, split, rows)
