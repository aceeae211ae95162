import json
import re

import pytest

from shortlist import Recommender
from shortlist.errors import ReleaseError
from shortlist.feature_repo import views
from shortlist.release import Manifest
from shortlist.workspace import Workspace

RETRAIN = "does not match its fingerprint.*Retrain with `shortlist train`"


@pytest.fixture
def release(workspace):
    return Workspace(workspace).served()


@pytest.mark.parametrize(
    ("section", "change"),
    [("recall", {"candidates": 50}), ("ranker", {"features": ["trend"]}), ("split", {"ties": "file"})],
)
def test_a_ranker_is_refused_with_other_settings_than_it_was_trained_with(workspace, release, section, change):
    settings = json.loads((release.folder / "config.json").read_text())
    settings[section] |= change
    (release.folder / "config.json").write_text(json.dumps(settings))
    with pytest.raises(ReleaseError, match=RETRAIN):
        Recommender.open(workspace)


def test_a_ranker_is_refused_once_the_feature_definitions_have_changed(trained, monkeypatch):
    monkeypatch.setattr(views, "DEFINITIONS_VERSION", views.DEFINITIONS_VERSION + 1)
    with pytest.raises(ReleaseError, match=r"does not match its fingerprint.*Run `shortlist upgrade`"):
        Recommender.open(trained)


def test_editing_the_workspaces_settings_affects_only_the_next_training(trained, workspace):
    with (workspace / "shortlist.toml").open("a") as file:
        file.write("\n[recall]\ncandidates = 10\n")
    assert Recommender.open(workspace).recommend("u1") == Recommender.open(trained).recommend("u1")


@pytest.mark.parametrize("name", ["ranker.txt", "trees/leaves.npy", "routes/itemcf/weights.npy", "schema.json"])
def test_a_damaged_or_missing_file_is_named(workspace, release, name):
    file = release.folder / name
    for harm in (lambda: file.write_bytes(file.read_bytes()[:-9]), file.unlink):
        harm()
        with pytest.raises(ReleaseError, match=f"damaged: {re.escape(name)}"):
            Recommender.open(workspace)


def test_a_release_from_a_newer_version_asks_for_an_upgrade(workspace, release):
    manifest = json.loads((release.folder / "manifest.json").read_text())
    assert manifest["format"] == release.read(Manifest).format
    (release.folder / "manifest.json").write_text(json.dumps(manifest | {"format": manifest["format"] + 1}))
    with pytest.raises(ReleaseError, match="Upgrade"):
        Recommender.open(workspace)


def test_a_release_holds_no_pickle_and_no_absolute_path(trained, release):
    files = [path for path in release.folder.rglob("*") if path.is_file()]
    assert [path for path in files if re.match(rb"\x80[\x02-\x05]", path.read_bytes())] == []
    assert [path for path in files if str(trained).encode() in path.read_bytes()] == []
