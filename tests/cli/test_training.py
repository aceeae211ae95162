"""prepare, feast apply, feast materialize, train and score, with the plain Feast command line."""

import json
import shutil
from types import SimpleNamespace

import pytest
from feast import FeatureStore

from shortlist.feature_repo.stores.online import open_backend
from shortlist.files import checksum
from shortlist.workspace import Workspace
from tests.commands import BIN, CHECKOUT, as_flags, run_program, run_shortlist
from tests.logs import SMALL, make_events, make_workspace
from tests.runs import learnt_by


def event_counts(folder):
    """What plain Feast finds online for each user."""
    users = make_events().user_id.unique().tolist()
    found = FeatureStore(str(folder / "feature_repo")).get_online_features(
        ["user_stats:event_count"], {"user_id": users}
    )
    return [count or 0 for count in found.to_dict()["event_count"]]


def train_files(release):
    return {path: (checksum(path), path.stat().st_ino) for path in release.features.glob("*/train.parquet")}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    """Runs the sequence on a copy of the checkout's own Feast repository, and notes what each step left."""
    folder = tmp_path_factory.mktemp("sequence")
    shutil.copytree(CHECKOUT / "feature_repo", folder / "feature_repo", ignore=shutil.ignore_patterns("__pycache__"))
    make_workspace(folder)
    run_shortlist(folder, "prepare", *as_flags(SMALL))
    release = Workspace(folder).prepared()
    run_program(folder / "feature_repo", BIN / "feast", "apply")
    run_program(folder / "feature_repo", BIN / "feast", "materialize", "1970-01-01T00:00:00", "2100-01-01T00:00:00")
    noted = {"files": train_files(release), "counts": event_counts(folder)}
    noted["store"] = (release.features / "online.db").stat().st_ino
    noted["screen"] = run_shortlist(folder, "train", *as_flags(SMALL))
    return SimpleNamespace(folder=folder, release=release, **noted)


def test_feast_registers_the_seven_views_in_one_service(steps):
    service = FeatureStore(str(steps.folder / "feature_repo")).get_feature_service("ranker")
    assert {view.name for view in service.feature_view_projections} == {
        *("user_profile", "user_stats", "genre_preference", "user_history"),
        *("item_profile", "item_stats", "item_trend"),
    }


def test_feast_materializes_the_train_part_into_the_store_that_is_then_caught_up_and_served(steps):
    assert Workspace(steps.folder).served() == steps.release
    assert sum(steps.counts) == steps.release.report.data.parts["train"].events
    assert sum(event_counts(steps.folder)) == len(make_events())
    assert (steps.release.features / "online.db").stat().st_ino == steps.store
    assert open_backend(steps.release).count(b"user_stats:") == 200


def test_training_leaves_the_train_only_parquet_as_it_was(steps):
    assert len(steps.files) == 7 and train_files(steps.release) == steps.files


def test_the_steps_give_the_same_release_and_scores_as_train_alone(steps, trained):
    assert learnt_by(steps.release) == learnt_by(Workspace(trained).served())
    one, other = (
        run_shortlist(folder, "score", "u1", "i1", "i2", "i7", "--json") for folder in (steps.folder, trained)
    )
    assert json.loads(one)["items"] == json.loads(other)["items"] != []


def test_train_prints_its_figures(steps):
    report = steps.release.report
    metrics, gains = report.headline, list(report.ranker.gain)
    assert f"AUC {metrics.auc:.4f} and GAUC {metrics.gauc:.4f}" in steps.screen
    assert [name for name in gains if name in steps.screen.split()] == gains[:15]
    assert "Recall at 200" in steps.screen
    for name, label in (("popularity", "popularity"), ("recall", "recall alone"), ("ranker", "ranked")):
        found = metrics.lists[name]
        cells = f"{label} {found.hit_rate:.4f} {found.recall:.4f} {found.ndcg.mean:.4f}"
        lines = (" ".join(line.split()) for line in steps.screen.splitlines())
        assert any(line.startswith(cells) and line.endswith(f"{found.coverage:.3f}") for line in lines)
