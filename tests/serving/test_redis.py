"""Outages and replicas. The rest of the suite runs on Redis too, through the `store` fixture."""

import pytest
from fastapi.testclient import TestClient

import shortlist
from shortlist.config import load_config
from shortlist.config.operations import StoreConfig
from shortlist.errors import InputError, StoreError
from shortlist.feature_repo.erasure import discard
from shortlist.feature_repo.journal import Journal
from shortlist.feature_repo.writer import Writer
from shortlist.serving.health import SLOW_REPLIES
from shortlist.serving.http.app import create_app
from shortlist.serving.promotion import promote, rollback
from shortlist.workspace import Workspace
from tests.serving.support import RedisServer, SlowProxy, configure, copy, event, eventually, free_port, history, ids


@pytest.fixture
def server(tmp_path):
    """Its own, since these tests stop it."""
    server = RedisServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture
def store(server):
    return {"redis_url": server.url}


def replica_of(folder):
    return shortlist.Recommender.open(configure(copy(folder, folder.with_name("replica")), store={"role": "reader"}))


def recovered(recommender):
    return eventually(lambda: recommender.recommend("u1").source == "history")


@pytest.mark.parametrize("outage", ["down", "emptied"])
def test_an_outage_gives_marked_fallbacks_refuses_writes_and_heals(home, server, outage):
    configure(home, rules={"blocklist": ["i5"]})
    with TestClient(create_app(home), "http://localhost") as client:

        def ask():
            return client.post("/recommend", json={"user_id": "u1", "k": 1000}).json()

        client.post("/events", json={"events": [event("u1", "novel")]})
        client.patch("/items/i6", json={"hidden": True})
        before = ask()["items"]
        with Workspace(home).lock("fill"):  # holds the refill back
            server.stop() if outage == "down" else server.client.flushall()
            fallback = ask()
            assert fallback["source"] == "fallback" and len(fallback["items"]) > 200
            assert not {"i5", "i6"} & {entry["item_id"] for entry in fallback["items"]}
            scored = client.post("/score", json={"user_id": "u1", "items": ["i5", "i6", "i7"]}).json()
            assert (scored["source"], len(scored["items"])) == ("fallback", 1)
            refused = client.post("/events", json={"events": [event("u1", "refused")]})
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert client.get("/ready").json()["store"] == "down"
            assert "shortlist_store_up 0.0" in client.get("/metrics").text
        if outage == "down":
            server.start()
        eventually(lambda: client.get("/ready").json()["store"] == "up")
        assert ask()["items"] == before
        assert client.post("/events", json={"events": [event("u1", "i9")]}).status_code == 200


def test_a_writer_that_starts_without_redis_still_knows_what_is_hidden(recommender, home, server):
    recommender.hide("i6")
    server.stop()
    started = shortlist.Recommender.open(home)
    answer = started.recommend(history=["i7"], k=1000)
    assert (answer.source, len(answer)) == ("fallback", 238) and not {"i6", "i7"} & set(ids(answer))
    server.start()
    assert recovered(started)


def test_a_replica_agrees_with_the_writer_and_refuses_writes(recommender, home):
    replica = replica_of(home)
    recommender.record([event("u1", "novel"), event("u3", "i1")])
    recommender.hide(replica.recommend("u1")[0].item_id)
    recommender.erase("u2")
    for user in ("u1", "u2", "u3"):
        assert replica.recommend(user, 1000) == recommender.recommend(user, 1000)
    assert replica.recommend("u2").source == "popular"
    with pytest.raises(StoreError, match="Send writes to the writer"):
        replica.hide("i1")


def test_a_replica_reads_no_store_that_has_forgotten_a_hidden_item(recommender, home, server):
    replica = replica_of(home)
    snapshot = {name: server.client.dump(name) for name in server.client.scan_iter()}
    recommender.hide("i6")
    replica.manager.tend()
    for name, content in snapshot.items():
        server.client.restore(name, 0, content, replace=True)
    answer = replica.recommend("u1", 1000)
    assert answer.source == "fallback" and "i6" not in ids(answer)

    server.client.flushall()
    half_done = Writer(Workspace(home).served(), load_config(home).store, Journal(Workspace(home)))
    half_done.fill_if_empty()  # the Parquet is in, the journal is not
    with pytest.raises(StoreError, match="lost writes"):
        shortlist.Recommender.open(replica.manager.workspace.root)
    assert recovered(recommender) and recovered(replica)
    assert ids(replica.score("u1", ["i6", "i7"])) == ["i7"]


def test_a_replica_that_is_one_release_behind_still_hears_of_writes(two_releases):
    workspace = Workspace(two_releases)
    new = workspace.served()
    rollback(workspace)
    replica = replica_of(two_releases)
    promote(workspace, new)
    writer = shortlist.Recommender.open(two_releases)
    writer.hide("i6")
    writer.record([event("late", "i1")])
    writer.manager.tend()
    assert replica.release != writer.release
    assert history(replica, "late") == ["i1"] and replica.score("u1", ["i6"]) == []


def test_a_copy_must_have_its_own_namespace(recommender, home, tmp_path):
    other = copy(home, tmp_path / "copy")
    with pytest.raises(InputError, match=r"set another `store\.namespace`"):
        shortlist.Recommender.open(other)
    shortlist.Recommender.open(configure(other, store={"namespace": "other"})).erase("u1")
    assert recommender.recommend("u1").source == "history"


def test_a_wrong_url_is_reported_without_its_password(workspace):
    with pytest.raises(InputError, match="cannot be read") as caught:
        shortlist.Recommender.open(configure(workspace, store={"redis_url": "redis://127.0.0.1:secret/0"}))
    assert "secret" not in str(caught.value)


def test_a_replica_on_a_release_that_was_rolled_back_obeys_a_hide_at_once_and_hears_of_events(two_releases):
    shortlist.Recommender.open(two_releases)
    replica = replica_of(two_releases)
    rollback(Workspace(two_releases))
    writer = shortlist.Recommender.open(two_releases)
    writer.hide("i6")
    writer.record([event("late", "i1")])
    assert replica.release != writer.release and replica.score("u1", ["i6"]) == []
    assert "i6" not in ids(replica.recommend("stranger", 1000))
    eventually(lambda: replica.manager.tend() or replica.manager.current.health.state == "behind")
    writer.manager.tend()
    assert history(replica, "late") == ["i1"] and replica.manager.current.health.state == "up"


def test_a_full_redis_still_passes_on_hides_and_erasures(recommender, home, server):
    replica = replica_of(home)
    server.client.config_set("maxmemory", 1)
    recommender.record([event("late", "i1")])
    assert recommender.hide("i6") == recommender.hide("i7") == 1
    recommender.erase("u2")
    for one in (replica, recommender):
        assert ids(one.score("u1", ["i6", "i7", "i8"])) == ["i8"] and history(one, "u2") == []
        eventually(lambda one=one: one.manager.tend() or one.manager.current.health.state == "behind")
    server.client.config_set("maxmemory", 0)
    eventually(lambda: recommender.manager.tend() or history(replica, "late") == ["i1"])


def test_an_erasure_reaches_the_rows_of_a_release_that_was_pruned_while_redis_was_away(two_releases, server):
    workspace = Workspace(two_releases)
    old, new = workspace.releases()
    shortlist.Recommender.open(two_releases, old.id)
    server.client.hset("shortlist:20990101-000000-0000", "owner", b"\0" * 8 + b"/another/workspace")
    discard(old, StoreConfig(redis_url=f"redis://127.0.0.1:{free_port()}"))
    assert server.client.exists(f"shortlist:{old.id}")
    shortlist.Recommender.open(two_releases).erase("u12")
    assert set(server.client.scan_iter("shortlist:2*")) == {
        f"shortlist:{new.id}".encode(),
        b"shortlist:20990101-000000-0000",
    }


def test_a_slow_redis_gives_way_to_fallbacks_until_it_is_quick_again(workspace, server):
    with SlowProxy(server.port) as proxy:
        recommender = shortlist.Recommender.open(configure(workspace, store={"redis_url": proxy.url}))
        proxy.delay = 0.15
        sources = [recommender.recommend("u1").source for _ in range(30)]
        assert sources == ["history"] * (SLOW_REPLIES - 1) + ["fallback"] * (31 - SLOW_REPLIES)
        proxy.delay = 0
        assert recovered(recommender)
