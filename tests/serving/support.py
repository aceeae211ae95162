"""Real parts for the serving tests: a Redis server, edited settings, and ways to look at features."""

import contextlib
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time
import tomllib

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import tomli_w

from tests.logs import SMALL, START

END = START + pd.Timedelta(days=100)  # just after the last event of `make_events`
# Quick to train, and clearly worse than `SMALL`.
POPULARITY_ONLY = SMALL | {
    "recall.routes": ["popularity"],
    "recall.adapt": False,
    "ranker.features": ["trend"],
    "replay.requests": 200,
}


class RedisServer:
    def __init__(self, folder):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not installed, so the Redis store was not tested")
        self.redis = pytest.importorskip("redis", reason="the [redis] extra is not installed")
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = self.redis.Redis("127.0.0.1", self.port, retry=None)
        self.start()

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", "", "--dir", self.folder]
        self.process = subprocess.Popen(["redis-server", *options], stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.client.ping()
        except self.redis.RedisError:
            return False


class SlowProxy(socketserver.ThreadingTCPServer):
    """In front of a Redis server, holding each command back for `delay` seconds."""

    daemon_threads, block_on_close, delay = True, False, 0

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.url = port, f"redis://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, client, address):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as redis:
            while data := (source := select.select([client, redis], [], [])[0][0]).recv(2**20):
                time.sleep(self.delay * (source is client))
                (redis if source is client else client).sendall(data)

    def server_close(self):
        self.shutdown()
        super().server_close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition):
    """The limit only keeps a broken run from hanging."""
    for _ in range(6000):
        if result := condition():
            return result
        time.sleep(0.02)
    raise AssertionError("It never happened.")


def configure(folder, **sections):
    path = folder / "shortlist.toml"
    settings = tomllib.loads(path.read_text())
    for name, changes in sections.items():
        settings[name] = settings.get(name, {}) | changes
    draft = folder / "draft.toml"
    draft.write_text(tomli_w.dumps(settings))
    draft.replace(path)
    return folder


def copy(folder, to):
    return shutil.copytree(folder, to, symlinks=True)


def contents(folder):
    """Without SQLite's side files, which reading alone changes."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(("-shm", "-wal")))
    return {path: path.read_bytes() for path in files}


def files_that_name(user, folder, suffix=""):
    def names(path):
        if not path.read_bytes().endswith(b"PAR1"):  # Parquet is compressed, whatever its name
            return user.encode() in path.read_bytes()
        table = pq.read_table(path)
        return "user_id" in table.column_names and user in table["user_id"].to_pylist()

    return [path.name for path in (folder / "data").rglob(f"*{suffix}") if path.is_file() and names(path)]


def ids(answer):
    return [entry.item_id for entry in answer]


def event(user, item, minutes=0, **more):
    return {"user_id": user, "item_id": item, "timestamp": (END + pd.Timedelta(minutes=minutes)).isoformat(), **more}


def random_events(count, seed):
    """Late, tied and unrated ones among them, and new users and items."""
    rng = np.random.default_rng(seed)
    users, items = ["u1", "u2", "u3", "newcomer"], [*(f"i{n}" for n in range(20)), "novelty", "novelty-2"]
    return [
        event(
            str(rng.choice(users)),
            str(rng.choice(items)),
            int(rng.choice([-50_000, -300, 5, 5, 60, 600])) + int(rng.integers(3)),
            rating=[None, 2.0, 5.0][rng.integers(3)],
        )
        for _ in range(count)
    ]


def history(recommender, user):
    reader = recommender.manager.current.reader
    recommender.manager.current.health.sync()
    return [reader.catalogue.ids[item] for item in reader.users([user])[0].history.items]


def live_features(recommender, events):
    """Of the users and items in `events`, by id: item codes and the order of genres are each release's own."""
    reader = recommender.manager.current.reader
    reader.follow()
    users, items = (sorted({one[key] for one in events}) for key in ("user_id", "item_id"))
    found = reader.retrieval.fetch(reader.store.user_views, users) | reader.retrieval.fetch(["item_trend"], items)
    steps = found.pop("user_history")
    by_name = np.argsort(reader.catalogue.attributes.genres)
    found["genre_preference"]["shares"] = [shares[by_name] for shares in found["genre_preference"]["shares"]]
    found["user_history"] = {
        "times": np.concatenate(steps["times"]),
        "events": [
            repr(
                sorted(
                    zip(times, [reader.catalogue.ids[item] for item in codes], weights, map(str, rated), strict=True)
                )
            )
            for codes, times, weights, rated in zip(
                *(steps[name] for name in ("items", "times", "weights", "ratings")), strict=True
            )
        ],
    }
    return {
        f"{view}.{name}": np.array([*values]) for view, columns in found.items() for name, values in columns.items()
    }


def assert_same_features(found, expected):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-200, err_msg=name)
        else:
            np.testing.assert_array_equal(found[name], values, err_msg=name)
