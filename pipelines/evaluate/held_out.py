"""A release's test requests in plain columns, so that any other recommender can sit the same test."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.arrays import Array, Mask, offsets_of, ranges
from shortlist.columns import CONTEXT, ITEM, RATING, TIME, USER, WEIGHT
from shortlist.config import suggestion
from shortlist.errors import InputError, ReleaseError
from shortlist.io.names import quoted
from shortlist.io.times import TIME_TYPE
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.replay.outcomes import POPULARITY, VARIED, Outcomes
from shortlist.pipelines.run import Run
from shortlist.pipelines.split.log import Log, load_log
from shortlist.pipelines.split.requests import Requests
from shortlist.release import Release
from shortlist.report import RequestKind
from shortlist.workspace import Workspace

KIND, HISTORY, LABELS = "kind", "history", "labels"
OUR_LISTS = {"release": VARIED, "popularity": POPULARITY}
CUT = b"test_from"  # in the file's metadata: the first moment of test, under a split by time


def write_test_requests(run: Run, requests: Requests, outcomes: Outcomes, kinds: Mapping[RequestKind, Mask]) -> None:
    """With the lists that the release gave. Within a kind, each user asks once."""
    timeline, fields = run.split.timeline, [field.name for field in run.schema.context if not field.per_item]
    rows = np.concatenate([np.flatnonzero(is_of_kind) for is_of_kind in kinds.values()])
    log, requests = timeline.log, requests.take(rows)
    starts, ends = log.offsets[requests.users], log.position(requests.users, requests.moments)
    columns = {
        KIND: np.repeat(list(kinds), [is_of_kind.sum() for is_of_kind in kinds.values()]),
        USER: log.user_ids.take(requests.users),
        TIME: pa.array(requests.real_times, TIME_TYPE),
        HISTORY: _lists_of(log, offsets_of(ends - starts), log.events.items[ranges(starts, ends)]),
        LABELS: _lists_of(log, *requests.labels(log)),
    }
    if fields:
        contexts = ({name: one[name] for name in fields if name in one} for one in requests.contexts(log))
        columns[CONTEXT] = pa.array(list(map(json.dumps, contexts)), pa.string())
    for name, which in OUR_LISTS.items():
        lists = outcomes.lists[rows, which]
        columns[name] = _lists_of(log, offsets_of((lists >= 0).sum(axis=1)), lists[lists >= 0])
    cut = {CUT: str(log.moments[timeline.periods == timeline.test].min())} if timeline.by_time else None
    pq.write_table(pa.table(columns, metadata=cut), run.release.test_requests_file, compression="zstd")


def read_test_requests(release: Release, kind: str) -> pa.Table:
    table = pq.read_table(_file_of(release))
    if kind not in (kinds := pc.unique(table[KIND]).to_pylist()):
        raise InputError(
            f"Release {release.id} has no test requests of the kind {quoted(kind)}. {suggestion(kind, kinds)}"
        )
    return table.filter(pc.equal(table[KIND], kind)).drop_columns(KIND).replace_schema_metadata()


def requests_table(release: Release, kind: str) -> pa.Table:
    return read_test_requests(release, kind).drop_columns(list(OUR_LISTS))


def known_table(release: Release) -> pa.Table:
    """The cut is the stored one: after an erasure, a new split by time could let test events through."""
    config, cut = release.config, (pq.read_schema(_file_of(release)).metadata or {}).get(CUT)
    log = load_log(release.log, config)
    if cut:
        is_known = log.moments < int(cut)
    else:
        timeline = source_of(config).split(log, config).timeline
        log, is_known = timeline.log, timeline.known(timeline.valid)
    rows = np.flatnonzero(is_known)[np.argsort(log.moments[is_known], kind="stable")]
    columns = {
        USER: log.user_ids.take(log.users[rows]),
        ITEM: log.item_ids.take(log.events.items[rows]),
        TIME: pa.array(log.real_times[rows], TIME_TYPE),
        WEIGHT: log.events.weights[rows],
    }
    return pa.table(
        columns | ({RATING: pa.array(log.events.ratings[rows], from_pandas=True)} if config.events.rating else {})
    )


def held_out_requests(
    workspace: str | Path = ".", release: str | None = None, kind: str = "next_click"
) -> pd.DataFrame:
    """A release's test requests: `user_id`, `timestamp`, the `history` so far, and the `labels` that came next.

    Args:
        workspace: The folder with shortlist.toml.
        release: The id of a release; by default, the served one.
        kind: "next_click", "return_visit", "new_user" or "new_item".
    """
    return requests_table(Workspace(workspace).named_or_served(release), kind).to_pandas()


def known_events(workspace: str | Path = ".", release: str | None = None) -> pd.DataFrame:
    """The events before a release's test: all that a rival may learn from. A `weight` above 0 marks a positive.

    Args:
        workspace: The folder with shortlist.toml.
        release: The id of a release; by default, the served one.
    """
    return known_table(Workspace(workspace).named_or_served(release)).to_pandas()


def _file_of(release: Release) -> Path:
    if not release.test_requests_file.exists():
        raise ReleaseError(f"Release {release.id} has not kept its test requests. Run `shortlist train --no-promote`.")
    return release.test_requests_file


def _lists_of(log: Log, offsets: Array, items: Array) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), log.item_ids.take(items))
