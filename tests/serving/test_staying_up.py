"""Forks, kills, a full disk, and plain Feast at work beside the server."""

import contextlib
import io
import sys

import pandas as pd
import psutil
import pytest
import yaml
from feast import FeatureStore

import shortlist
from shortlist.feature_repo.stores.provider import BulkProvider
from shortlist.workspace import Workspace
from tests.logs import SMALL, START
from tests.serving import processes
from tests.serving.support import END, eventually, history


def test_a_recommender_that_is_carried_over_a_fork_loses_no_event(workspace):
    assert processes.run(processes.record_in_a_fork_that_outlives_its_parent, workspace) == 0
    assert history(shortlist.Recommender.open(workspace), "forked") == ["i0", "i1", "i2", "i3"]


def test_workers_end_when_their_training_is_killed():
    pids = processes.FORKS.Queue()
    training = processes.FORKS.Process(target=processes.keep_workers_busy, args=[pids])
    training.start()
    workers = [psutil.Process(pid) for pid in pids.get(timeout=120)]
    training.kill()

    def has_ended(worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    eventually(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize("limit", [40_000, 1_000_000])
def test_a_training_that_fills_the_disk_says_so_and_gives_the_room_back(workspace, limit):
    home = Workspace(workspace)
    before = home.releases()
    (message,) = processes.at_once((processes.train_on_a_full_disk, workspace, SMALL, limit))
    assert "filled up, so training stopped and deleted what it had written" in message
    assert home.releases() == before == [home.prepared()]


@pytest.mark.parametrize("registry", ["ours", "stock"])
def test_an_interrupted_materialize_blocks_nothing(workspace, monkeypatch, registry):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    path = workspace / "feature_repo" / "feature_store.yaml"
    if registry == "stock":  # as in a workspace that an earlier version made
        settings = yaml.safe_load(path.read_text())
        path.write_text(yaml.safe_dump(settings | {"registry": settings["registry"]["path"]}))
    FeatureStore(str(path.parent)).materialize(START, END)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(BulkProvider, "materialize_single_feature_view", interrupt)
        FeatureStore(str(path.parent)).materialize(START, END, ["user_stats"])
    if registry == "stock":
        assert all(check.passed for check in shortlist.verify(workspace, sample=5))
    asked = pd.DataFrame({"user_id": ["u1"], "event_timestamp": [END]})
    found = FeatureStore(str(path.parent)).get_historical_features(asked, ["user_stats:event_count"]).to_df()
    assert found.event_count[0] == len(history(shortlist.Recommender.open(workspace), "u1"))


@pytest.mark.parametrize("length", [0, 1000])
def test_a_half_written_registry_stops_no_answer_and_is_mended(workspace, length):
    recommender, registry = (
        shortlist.Recommender.open(workspace),
        Workspace(workspace).served().features / "registry.db",
    )
    registry.write_bytes(registry.read_bytes()[:length])
    assert recommender.recommend("u1") == shortlist.Recommender.open(workspace).recommend("u1") != []
    assert len(FeatureStore(str(workspace / "feature_repo")).list_feature_views()) == 7


def test_a_refill_leaves_the_programs_output_alone(workspace, monkeypatch):
    materialize = BulkProvider.materialize_single_feature_view

    def while_the_host_prints(*arguments, **options):
        print("out", file=sys.stdout), print("err", file=sys.stderr)
        materialize(*arguments, **options)

    monkeypatch.setattr(BulkProvider, "materialize_single_feature_view", while_the_host_prints)
    for path in workspace.rglob("online.db*"):
        path.unlink()
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        shortlist.Recommender.open(workspace)
    assert (out.getvalue(), err.getvalue()) == ("out\n" * 7, "err\n" * 7)
