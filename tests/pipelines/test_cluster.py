"""The heavy stages on a real Ray cluster of two local nodes."""

import os
import signal
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from shortlist.pipelines.batch import batch
from shortlist.pipelines.compute.workers import Cluster
from tests.logs import SMALL, make_workspace
from tests.runs import replayed_in, rows_in

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed: it is the [ray] extra")


@pytest.fixture
def address(monkeypatch):
    # Otherwise Ray swaps 127.0.0.1 for the address that it finds by connecting a socket to a public host.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    from ray import cluster_utils

    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    # That server asks the cloud metadata addresses where it runs, even with the dashboard and usage reports off.
    monkeypatch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
    node = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}, "include_dashboard": False, "no_monitor": True}
    cluster = cluster_utils.Cluster()
    try:
        for _ in range(2):
            cluster.add_node(**node)
        yield cluster.address
    finally:
        ray.shutdown()
        cluster.shutdown()


def test_rows_and_lists_are_those_of_one_machine_though_a_worker_is_killed(address, workspace, tmp_path, monkeypatch):
    killed, run = tmp_path / "killed", Cluster.run

    def with_one_death(cluster, function, shards, at_once):
        def task(shard):
            result = function(shard)
            if isinstance(result, os.PathLike) and not killed.exists():  # its rows are written, but not reported
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return run(cluster, task, shards, at_once)

    monkeypatch.setattr(Cluster, "run", with_one_death)
    _, alone = replayed_in(make_workspace(tmp_path / "alone"), SMALL)
    _, spread = replayed_in(make_workspace(tmp_path / "spread"), SMALL | {"compute.ray_address": address})
    assert killed.exists()
    for one, other in zip(alone, spread, strict=True):
        np.testing.assert_equal(rows_in(other), rows_in(one))

    lists = batch(workspace)
    with (workspace / "shortlist.toml").open("a") as settings:
        settings.write(f'\n[compute]\nray_address = "{address}"\n')
    pd.testing.assert_frame_equal(batch(workspace), lists)
