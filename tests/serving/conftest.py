import uuid

import pandas as pd
import pytest

import shortlist
from tests.logs import SMALL, make_events
from tests.serving.support import RedisServer, configure, copy, event, random_events


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("redis"))
    yield server
    server.stop()


@pytest.fixture(params=["sqlite", "redis"])
def store(request):
    """The `[store]` settings."""
    if request.param == "sqlite":
        return {}
    return {"redis_url": request.getfixturevalue("redis_server").url, "namespace": uuid.uuid4().hex}


@pytest.fixture
def home(workspace, store):
    """A workspace to change, on each store in turn."""
    return configure(workspace, store=store)


@pytest.fixture
def recommender(home):
    return shortlist.Recommender.open(home)


@pytest.fixture(scope="session")
def a_day_later(trained, made_once):
    """Writes of every kind, a newer export that holds some of the same events, and a second release from both."""
    return made_once("later", lambda folder: _live_a_day(copy(trained, folder)))


def _live_a_day(folder):
    recommender, events = shortlist.Recommender.open(folder), random_events(40, seed=1)
    walks = [event(f"walker{n}", f"i{n + 6 * step}", 700 + 30 * step + n) for n in range(30) for step in range(6)]
    twice = [event("double", "i1", 3)] * 2
    recommender.record([*events, *walks, *twice, event("double", "i2", 3), event("u9", "i100", 9)])
    recommender.hide("i30")
    recommender.update_items([{"item_id": "added", "title": "Added later", "genres": ["drama"]}])
    recommender.erase("u9")
    exported = pd.DataFrame([twice[0], *[event("double", "i2", 3)] * 3, *walks[:50]])
    exported["timestamp"] = pd.to_datetime(exported.timestamp)
    pd.concat([make_events(), exported]).to_parquet(folder / "events.parquet", index=False)
    assert shortlist.train(folder, SMALL).objections == []


@pytest.fixture
def two_releases(a_day_later, store, tmp_path):
    return configure(copy(a_day_later, tmp_path / "two"), store=store)
