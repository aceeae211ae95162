"""For one user and moment, the matrix that training builds equals the one that serving builds, bit for bit."""

import shutil

import numpy as np
import pytest

from shortlist import Recommender
from shortlist.arrays import SECOND
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.funnel import make_query
from shortlist.pipelines.examples import source_of
from shortlist.pipelines.replay.shards import shards_of
from shortlist.pipelines.split.log import load_log
from shortlist.request import Request
from shortlist.workspace import Workspace
from tests.logs import VARIANTS, make_events


def assert_same_matrix(loaded, offline, online):
    everything = np.arange(loaded.catalogue.size, dtype=np.int32)  # with the blank for unknown items
    (one, matrix, _), (other, served, _) = (loaded.funnel.describe(query, everything) for query in (offline, online))
    np.testing.assert_array_equal(one.items, other.items)
    rows = zip(loaded.funnel.assemble.names, matrix, served, strict=True)
    assert [name for name, row, served_row in rows if row.tobytes() != served_row.tobytes()] == []


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_materialized_store_gives_the_offline_matrix(trained_as, variant):
    release = trained_as(variant)
    loaded, moment = Recommender.open(Workspace.of(release).root).manager.current, release.basis.last_stamp
    offline = Retrieval(Store(release))
    catalogue = offline.empty_catalogue()
    offline.load_items(catalogue, moment=moment)
    ids = [*(f"u{number}" for number in range(60)), "stranger"]  # u0 has no attributes, u11 no age and u19 no club
    for past, live in zip(offline.users(ids, moment), loaded.reader.users(ids), strict=True):
        assert_same_matrix(
            loaded, make_query(release.config, Request(), past, catalogue), loaded.query(Request(), live)
        )


@pytest.mark.parametrize("variant", ["time", "time-file-order"])
def test_a_replayed_request_gets_the_matrix_that_a_live_server_had_at_that_moment(trained_as, variant, tmp_path):
    """The server starts from the train rows alone, and is told of each later event as it happens."""
    release = trained_as(variant)
    split = source_of(release.config).split(load_log(release.log, release.config), release.config)
    copy = Workspace(shutil.copytree(Workspace.of(release).root, tmp_path / "live", symlinks=True))
    for pattern in ("*/held_out.parquet", "online.db*"):
        for file in copy.require_served().features.glob(pattern):
            file.unlink()
    server = Recommender.open(copy.root)
    loaded, events = server.manager.current, make_events()
    moments = events.timestamp.dt.as_unit("us").astype("int64")
    if variant == "time-file-order":
        moments += events.groupby("timestamp").cumcount()

    requests = split.test.requests
    follows_a_tie = requests.moments % SECOND > 0  # by a microsecond, which is where a wrong `<=` would show
    assert follows_a_tie.any() == (variant == "time-file-order")
    requests = requests.take(follows_a_tie | (np.arange(len(requests)) % 8 == 0))
    (shard,) = shards_of(release, release.config, split.timeline.log, requests, workers=1)
    told = int(split.timeline.known(split.timeline.train).sum())
    assert events[told:].duplicated(["user_id", "timestamp"]).any() and len(requests) > 20
    for at, offline, *_ in shard.replay():
        if told < (due := int((moments < requests.moments[at]).sum())):
            server.record(events[told:due])
            told = due
        (user,) = loaded.reader.users([shard.user_ids[at]])
        assert_same_matrix(loaded, offline, loaded.query(Request(timestamp=events.timestamp[due]), user))
