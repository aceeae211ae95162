"""A request may name a release that is not served."""

import sqlite3
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

import shortlist
from shortlist.errors import InputError
from shortlist.feature_repo.erasure import discard
from shortlist.serving import other_releases
from shortlist.serving.http.app import create_app
from tests.serving.releases import twin_ordered_by
from tests.serving.support import configure, event, eventually, ids


def test_a_named_release_obeys_writes_and_rules_and_stays_out_of_the_experiment_and_the_log(workspace):
    twin = twin_ordered_by(configure(workspace, serving={"log_lists": True}), "recall")
    recommender = shortlist.Recommender.open(workspace)
    answer = recommender.recommend("u1", release=twin.id)
    assert answer.release == twin.id and answer == shortlist.Recommender.open(workspace, twin.id).recommend(
        "u1", release=twin.id
    )
    assert ids(answer) != ids(recommender.recommend("u1", release=recommender.release))

    hidden, blocked, taken = ids(answer)[:3]
    recommender.hide(hidden)
    recommender.record([event("u1", taken)])
    recommender.erase("u2")
    configure(workspace, rules={"blocklist": [blocked]})
    shortlist.start_experiment(workspace, f"own={recommender.release}", "external")
    recommender.refresh()
    answer = recommender.recommend("u1", 100, release=twin.id)
    assert len(answer) == 100 and answer.arm is None and not {hidden, blocked, taken} & set(ids(answer))
    assert recommender.recommend("u2", release=twin.id).source == "popular"

    recommender.recommend("u1")
    with closing(sqlite3.connect(recommender.workspace.served_lists_file)) as served:
        assert served.execute("SELECT count(*) FROM served").fetchone() == (1,)


def test_few_are_held_and_a_pruned_one_is_let_go(workspace, monkeypatch):
    monkeypatch.setattr(other_releases, "MOST_LOADED", 1)
    older, newer = (twin_ordered_by(workspace, order) for order in ("recall", "popularity"))
    with TestClient(create_app(workspace), "http://localhost") as client:
        recommender = client.app.state.service.recommender
        listed = [(one["id"], one["served"], one["order"]) for one in client.get("/releases").json()["releases"]]
        assert listed == [
            (newer.id, False, "popularity"),
            (older.id, False, "recall"),
            (recommender.release, True, "ranker"),
        ]
        assert not recommender.others.held
        for release in (older, newer):
            assert (
                client.post("/similar", json={"item_id": "i1", "release": release.id}).headers["x-release"]
                == release.id
            )
            assert list(recommender.others.held) == [release.id]
        discard(newer, recommender.manager.settings.store)
        eventually(lambda: not recommender.others.held)
        assert client.post("/recommend", json={"release": newer.id}).status_code == 422
        with pytest.raises(InputError, match="no release"):
            recommender.recommend(release="../..")
