"""Ingest, split, and write the train-only feature Parquet of a new release."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.dataset as ds

from shortlist.arrays import SECOND
from shortlist.attributes import Schema
from shortlist.clock import now
from shortlist.columns import EVENTS, ITEM_HISTORY, ITEMS, RECORDED, USER_HISTORY, USERS
from shortlist.config import Config
from shortlist.encoder import copy_encoder, load_encoder
from shortlist.errors import InputError, StoreError
from shortlist.feature_repo.custom.declarations import Pinned, pinned_views
from shortlist.feature_repo.custom.project import is_in_workspace
from shortlist.feature_repo.erasure import discard
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.repository import write_feature_repo
from shortlist.io.events import event_schema
from shortlist.io.names import listing
from shortlist.io.output import write_table
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.prepare.content import add_encoded_vectors
from shortlist.pipelines.prepare.context_fields import fit_context
from shortlist.pipelines.prepare.custom_rows import copy_custom_views
from shortlist.pipelines.prepare.feature_rows import FeatureRows
from shortlist.pipelines.prepare.request_record import record_requests
from shortlist.pipelines.prepare.sources import (
    export_resolution,
    gather,
    settings_digest,
    sources_digest,
    write_changes,
)
from shortlist.pipelines.prepare.vocabulary import fit_schema, unlisted_items
from shortlist.pipelines.split.folds import Split
from shortlist.pipelines.split.log import Log, load_log
from shortlist.placements import check_placements
from shortlist.plugins import pin, write_copies
from shortlist.progress import say
from shortlist.ranking.features.fields import FieldFeatures
from shortlist.ranking.matrix import group_class
from shortlist.recall.by_vectors import ByVectors
from shortlist.recall.registry import check_recall
from shortlist.recall.text import Text
from shortlist.release import Basis, Release
from shortlist.rules.variety import Variety
from shortlist.serving.served_lists import ServedLists
from shortlist.workspace import TRAIN_LOCK, WRITE_LOCK, Workspace


class Prepared(NamedTuple):
    release: Release
    config: Config
    schema: Schema
    split: Split
    rows: FeatureRows


@contextmanager
def training_lock(workspace: Workspace, config: Config) -> Iterator[None]:
    if config.store.role == "reader":
        raise InputError('This workspace only reads (`store.role = "reader"`). Train on the writer.')
    with workspace.lock_if_free(TRAIN_LOCK) as free:
        if not free:
            say("Another run is training in this workspace. Waiting for it to finish ...")
    with workspace.lock(TRAIN_LOCK):
        try:
            yield
        except Exception as error:
            if not _is_out_of_room(error):
                raise
            for release in workspace.releases():  # the journal needs that room
                if not release.is_sealed and release.id not in workspace.promotions():
                    discard(release, config.store)
            raise StoreError(
                f"The disk that holds {workspace.data} filled up, so training stopped and deleted what it had written. "
                "Free some space, as with `shortlist prune`, then train again. The served release is as it was."
            ) from None


def _is_out_of_room(error: Exception) -> bool:
    """Arrow, DuckDB and SQLite each have errors of their own, but all quote the system's words or ours."""
    words = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
    return any(cause in str(error) for cause in (*words, "disk is full"))


def prepare(workspace: Workspace, config: Config) -> Prepared:
    """Reuses the unfinished release, if it was prepared from the same things. The caller holds the train lock."""
    config = pin(config, workspace.root)
    check_recall(config.recall)
    Variety.of(config.rules, auto=Variety(), has_genres=bool(config.items and config.items.genre_column))
    check_placements(config.placements)
    for name in config.ranker.features:
        group_class(name)
    if (config.features.views or config.events.context) and FieldFeatures.name not in config.ranker.features:
        raise InputError(
            f"`features.views` and `events.context` reach the ranker through the group `{FieldFeatures.name}`, which "
            "`ranker.features` lacks. Add it there, or use another recipe than classic."
        )
    journal = Journal(workspace)
    (served_lists := ServedLists(workspace, config.store, journal.identity)).collect()
    if config.serving.count_served and workspace.served_lists_file.exists():
        with workspace.lock(WRITE_LOCK):
            served_lists.hand_over(journal, until=now())
    position = journal.position()
    digest = sources_digest(workspace, config, f"{journal.epoch_at(position)}:{position}")
    write_feature_repo(workspace.root)

    release = workspace.prepared()
    # Nothing tells whether the rows of a custom view have changed since.
    if release and not release.is_sealed and release.basis.digest == digest and not config.features.views:
        say(f"  Reusing what was prepared for release {release.id}")
        return _load(release, config, pinned_views(workspace.root, config))

    prepared = _prepare_new(
        workspace, config, journal, position, digest, partial(gather, workspace, config, journal, position)
    )
    workspace.mark_prepared(prepared.release)
    for stale in workspace.releases():
        if stale != prepared.release and not stale.is_sealed and stale.id not in workspace.promotions():
            discard(stale, config.store)
    return prepared


def prepare_again(workspace: Workspace, old: Release, config: Config) -> Prepared:
    """From the log that a release was trained on, in place of the user's files. The caller holds the train lock."""
    journal, position = Journal(workspace), old.basis.journal_position

    def copy_log(folder: Path) -> None:
        folder.mkdir()
        for name in (EVENTS, RECORDED):  # format 1 lacks some columns, which come out empty
            schema = event_schema(config.events)
            write_table(ds.dataset(old.log / name, schema).to_batches(), schema, folder / name)
        for path in filter(Path.exists, (old.log / name for name in (ITEMS, USERS, ITEM_HISTORY, USER_HISTORY))):
            shutil.copyfile(path, folder / path.name)
        write_changes(journal, position, folder)

    return _prepare_new(workspace, config, journal, position, "", copy_log)


def _prepare_new(
    workspace: Workspace,
    config: Config,
    journal: Journal,
    position: int,
    digest: str,
    write_log: Callable[[Path], None],
) -> Prepared:
    pinned = pinned_views(workspace.root, config)
    release = workspace.new_release()
    try:
        write_log(release.log)
        if config.items and config.items.encoder:
            copy_encoder(config.items.encoder, workspace.root, release.encoder)
            add_encoded_vectors(release.log, config.items, load_encoder(release.encoder))
        prepared = _load(release, config, pinned)
        timeline = prepared.split.timeline
        if prepared.schema.items.listed_only and (unlisted := unlisted_items(timeline.log)):
            say(f"  The item table lacks {listing(unlisted, most=5)}, so no list offers that. See `items.complete`.")
        if config.items and (
            unread := [
                name
                for name, route in (("text", Text), ("vectors", ByVectors), ("encoder", ByVectors))
                if getattr(config.items, name) and route.name not in config.recall.routes
            ]
        ):
            say(f"  `items.{unread[0]}` reaches no model, since `recall.routes` lacks the route that reads it.")
        per_item = [field.name for field in prepared.schema.context if field.per_item]
        if per_item and not prepared.schema.impressions:
            say(
                f"  {listing(per_item)}: this describes one item in a request, which only impressions can teach. It is "
                "kept, but not learnt from. If it describes the whole request, set `events.per_item`."
            )
        prepared.rows.write("train")
        prepared.rows.write_index()
        record_requests(prepared.split, release.log)
        write_copies(config, release.plugins)
        basis = Basis(
            digest=digest,
            settings=settings_digest(config),
            journal_position=position,
            journal_epoch=journal.epoch_at(position),
            events=len(timeline.log),
            last_stamp=timeline.end,
            clock=timeline.clock,
            resolution=export_resolution(release.log),
            counts_every_event=False,
        )
        release.write(basis)
    except BaseException:
        shutil.rmtree(release.folder, ignore_errors=True)
        raise
    return prepared


def _log_of(release: Release, config: Config) -> Log:
    """With its impressions, if they can be learnt from. If not, it says why."""
    can_learn = source_of(config).has_reranker and config.split.uses_request_time
    log = load_log(release.log, config)
    if (impressions := log.impressions) is None:
        return log
    lists, shown, taken = len(impressions.moments), len(impressions.shown), np.count_nonzero(impressions.worth)
    say(f"  {lists:,} lists hold {shown:,} impressions, of which {taken:,} were taken.")
    if (impressions.rows.is_shown & ~impressions.rows.is_labelled).any():
        say(f"  A list counts once its window of {impressions.window / SECOND:,.0f} seconds has closed.")
    if impressions.unanswering:
        say(f"  {impressions.unanswering:,} positives answer no impression. If they should, check their ids and times.")
    if not can_learn:
        say("  Impressions are not learnt from under leave-one-out, or with the classic recipe.")
    elif not impressions.are_enough:
        say("  That is too few to learn from. It takes some 60 that were taken and 60 that were not, over time.")
    return log if can_learn and impressions.are_enough else replace(log, impressions=None)


def _load(release: Release, config: Config, pinned: Pinned) -> Prepared:
    split = source_of(config).split(_log_of(release, config), config)
    schema = fit_schema(split.timeline, config)
    schema.context = fit_context(split.timeline, config.events)
    if pinned.views:
        schema.views = copy_custom_views(release, config, split, pinned)
        schema.are_views_in_workspace = is_in_workspace(Workspace.of(release).root, config.features)
    rows = FeatureRows(release, schema, split.timeline, split.folds, config.compute.ray_address)
    return Prepared(release, config, schema, split, rows)
