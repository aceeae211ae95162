"""A workspace that a released commit wrote opens whole, and gives the lists that it gave then."""

import json
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from feast import FeatureStore

import shortlist
from shortlist.errors import OutdatedError
from shortlist.feature_repo import views
from shortlist.ranking.features.activity import ActivityFeatures
from shortlist.ranking.features.trend import TrendFeatures
from shortlist.request import Request
from shortlist.workspace import Workspace
from tests.commands import BIN, run_program, run_shortlist
from tests.serving.support import POPULARITY_ONLY, history, ids

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))  # oldest first


def unpacked(path, folder):
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return folder / "workspace"


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path):
    return unpacked(request.param, tmp_path)


@pytest.fixture
def oldest(tmp_path):
    return unpacked(ARCHIVES[0], tmp_path)


def assert_same_lists(workspace):
    for release, requests in json.loads((workspace.parent / "lists.json").read_text()).items():
        recommender = shortlist.Recommender.open(workspace, release)
        for method, arguments, expected in requests:
            answer = getattr(recommender, method)(**arguments)
            if method == "similar":  # it is worked out anew, from the same routes
                assert len({entry[0] for entry in expected} & set(ids(answer))) >= len(expected) / 2
                continue
            assert [[entry.item_id, entry.title] for entry in answer] == [entry[::2] for entry in expected]
            # Scores then had the variety rules folded in, which can only have lowered all but the first.
            scores, then = np.array([entry.score for entry in answer]), np.array([entry[1] for entry in expected])
            exact = slice(None) if method == "score" else slice(int("offset" not in arguments))
            assert scores[exact] == pytest.approx(then[exact], rel=1e-5) and (scores >= then * (1 - 1e-5)).all()


@pytest.mark.parametrize("rebuilds_store", [False, True])
def test_each_release_gives_the_same_lists(released, rebuilds_store):
    for path in released.rglob("online.db*") if rebuilds_store else ():
        path.unlink()
    assert_same_lists(released)
    for release in Workspace(released).releases():
        assert [check for check in shortlist.verify(released, release.id, sample=20) if not check.passed] == []


def test_no_feature_has_changed_its_meaning(released):
    """If this fails on purpose, raise `DEFINITIONS_VERSION`, so that older releases ask for `shortlist upgrade`."""
    for release, expected in json.loads((released.parent / "matrices.json").read_text()).items():
        loaded = shortlist.Recommender.open(released, release).manager.current
        (user,) = loaded.reader.users(["u2"])
        candidates, matrix, _ = loaded.funnel.describe(loaded.query(Request(), user))
        found = dict(zip(loaded.funnel.assemble.names, matrix[:, np.argsort(candidates.items)], strict=True))
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-4, err_msg=name)


def test_features_added_in_the_middle_of_the_matrix_change_no_score_and_no_explanation(oldest, monkeypatch):
    before = shortlist.Recommender.open(oldest).recommend("u1", explain=True)
    names, fill = TrendFeatures.names, TrendFeatures.fill
    monkeypatch.setattr(TrendFeatures, "names", lambda self: ["trend.a", "trend.b", "trend.c", *names(self)])
    monkeypatch.setattr(TrendFeatures, "fill", lambda self, query, items, out: fill(self, query, items, out[3:]))
    assert_same_lists(oldest)
    assert shortlist.Recommender.open(oldest).recommend("u1", explain=True) == before
    assert all(check.passed for check in shortlist.verify(oldest, sample=5))


def test_a_release_whose_feature_is_gone_is_refused_with_the_advice_to_upgrade(oldest, monkeypatch):
    names = ActivityFeatures.names
    monkeypatch.setattr(ActivityFeatures, "names", lambda self: ["activity.renamed", *names(self)[1:]])
    with pytest.raises(OutdatedError, match=r"the feature activity\.events, .* Run `shortlist upgrade`"):
        shortlist.Recommender.open(oldest)


def test_the_journal_and_the_served_lists_are_whole_and_the_next_training_builds_on_them(released):
    with closing(sqlite3.connect(released / "data" / "served.db")) as served:
        assert served.execute("SELECT count(DISTINCT release) FROM served").fetchall() == [(2,)]
    shortlist.Recommender.open(released).record([{"user_id": "walker", "item_id": "i31"}])
    shortlist.train(released, POPULARITY_ONLY, force=True)
    assert_writes_are_in_force(shortlist.Recommender.open(released), walked=6)


def test_upgrade_rebuilds_outdated_releases_from_their_own_logs(oldest, monkeypatch):
    home = Workspace(oldest)
    before = home.promotions()
    assert run_shortlist(oldest, "upgrade") == "No release needs an upgrade.\n"
    monkeypatch.setattr(views, "DEFINITIONS_VERSION", views.DEFINITIONS_VERSION + 1)
    for path in oldest.glob("*.parquet"):
        path.unlink()
    with pytest.raises(OutdatedError, match="shortlist upgrade"):
        shortlist.Recommender.open(oldest)

    replaced = shortlist.upgrade(oldest)
    assert list(replaced) == before and home.promotions() == [*replaced.values()] == [one.id for one in home.releases()]
    assert [release.config.recipe for release in home.releases()] == ["classic", "quick"]
    for release in home.releases():
        assert_writes_are_in_force(shortlist.Recommender.open(oldest, release.id), walked=5)


def assert_writes_are_in_force(recommender, walked):
    assert len(history(recommender, "walker")) == walked and history(recommender, "leaver") == []
    assert ids(recommender.score("u1", ["i30", "added"])) == ["added"]
    assert ids(recommender.recommend("stranger", filters={"year": {"at_most": 1950}})) == ["i8"]


def test_its_feast_repository_still_applies(oldest):
    run_program(oldest / "feature_repo", BIN / "feast", "apply")
    assert len(FeatureStore(str(oldest / "feature_repo")).get_feature_service("ranker").feature_view_projections) == 7


def test_a_running_experiment_keeps_its_users_and_its_counts(tmp_path):
    workspace = unpacked(Path(__file__).with_name("format-2.tar.xz"), tmp_path)
    then = json.loads((tmp_path / "experiment.json").read_text())
    recommender = shortlist.Recommender.open(workspace)
    for number in range(60):
        recommender.recommend(f"u{number}", placement="email")
    counts = [(arm.users, arm.lists) for arm in shortlist.experiment_report(workspace).arms]
    assert counts == [(arm["users"], 2 * arm["lists"]) for arm in then["arms"]] and min(counts)[0] > 0
    assert len(shortlist.held_out_requests(workspace)) and shortlist.status(workspace).drifted_features is not None
