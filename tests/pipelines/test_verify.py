"""`verify` passes on a sound release, whatever it has been through, and names the feature on an unsound one."""

import contextlib
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import shortlist
from shortlist import Recommender
from shortlist.cli.main import app
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.feature_repo.views import definitions
from shortlist.pipelines.verify.leakage import LEAKAGE, check_leakage
from shortlist.pipelines.verify.skew import FEATURES, MATRIX, SCORER
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.logs import START, VARIANTS

EVERYTHING = 10**6


@pytest.fixture
def copy_of(trained_as, tmp_path):
    return lambda variant: shutil.copytree(Workspace.of(trained_as(variant)).root, tmp_path / variant, symlinks=True)


def faults_in(workspace, sample=20):
    checks = shortlist.verify(workspace, sample=sample)
    return {check.name: "\n".join(check.faults) for check in checks if check.faults}


def leak_check(workspace):
    return check_leakage(Retrieval(Store(Workspace(workspace).served())), EVERYTHING, np.random.default_rng(0))


def overwrite_online(workspace, view, key, **values):
    reader = shortlist.Recommender.open(workspace).manager.current.reader
    store, row = reader.retrieval.store, reader.retrieval.fetch([view], [key])[view]
    row |= {name: [value] for name, value in values.items()}
    store.backend.write(store.layouts[view].encode([key], row, [reader.follow().stamp + 1]))


def test_the_command_prints_a_line_a_check_and_exits_with_1_on_a_changed_online_value(workspace):
    assert [line.split()[0] for line in run_shortlist(workspace, "verify", "--sample=20").splitlines()] == ["ok"] * 6
    overwrite_online(workspace, "user_stats", "u3", event_count=999)
    overwrite_online(workspace, "item_stats", "i5", mean_rating=0.5)
    with contextlib.chdir(workspace):
        result = CliRunner().invoke(app, ["verify"], catch_exceptions=False)
    assert result.exit_code == 1
    assert "user_stats.event_count differs for user 'u3'\n" in result.stdout
    assert "item_stats.mean_rating differs for item 'i5'\n" in result.stdout
    assert f"FAILED  {MATRIX}" in result.stdout


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_holds_after_fresh_events_changes_and_erasures(copy_of, variant):
    workspace = copy_of(variant)
    untouched = leak_check(workspace)
    assert untouched.passed
    assert "left out" not in untouched.scope

    recommender = Recommender.open(workspace)
    recommender.record(
        [{"user_id": user, "item_id": item, "rating": 5} for user, item in [("u1", "i2"), ("new", "fresh")]]
    )
    recommender.record([{"user_id": "leaver", "item_id": item} for item in ("i9", "only-theirs")])
    recommender.update_items(
        [{"item_id": "i2", "genres": "western", "year": 1999.1}, {"item_id": "added", "title": "A"}]
    )
    recommender.update_users([{"user_id": "u1", "age": 33.3}])
    recommender.hide("i3")
    recommender.record([{"user_id": "u2", "item_id": "i2", "timestamp": START + pd.Timedelta(days=30)}])
    recommender.erase("leaver")
    recommender.erase("u4")
    recommender.record([{"user_id": "u4", "item_id": "last"}])

    checks = {check.name: check for check in shortlist.verify(workspace, sample=100)}
    assert [check for check in checks.values() if not check.passed] == []
    assert "left out the counts of 2 items" in checks[FEATURES].scope
    assert ("count their own event by design" in checks[LEAKAGE].scope) == (variant == "classic")
    assert "left out the counts" in checks[LEAKAGE].scope


def test_fresh_rows_are_checked_too_and_an_erasure_excuses_only_what_it_can_have_touched(workspace):
    recommender = Recommender.open(workspace)
    recommender.record([{"user_id": "new", "item_id": "fresh"}, {"user_id": "leaver", "item_id": "i1"}])
    recommender.erase("leaver")
    overwrite_online(workspace, "user_stats", "new", event_count=2)
    overwrite_online(workspace, "item_trend", "fresh", first_seen=0)
    faults = faults_in(workspace)[FEATURES].splitlines()
    assert "user_stats.event_count differs for user 'new'" in faults
    assert "item_trend.first_seen differs for item 'fresh'" in faults


def test_it_catches_a_damaged_file(workspace):
    model = Workspace(workspace).served().model_file
    model.write_bytes(model.read_bytes()[:-1])
    checksums, fingerprint, *others = shortlist.verify(workspace)
    assert "ranker.txt does not match its checksum" in checksums.faults[0]
    assert fingerprint.passed
    assert [check.passed for check in others] == [False] * 4


def test_it_catches_a_recall_setting_edited_inside_the_release(workspace):
    path = Workspace(workspace).served().folder / "config.json"
    settings = json.loads(path.read_text())
    settings["recall"]["candidates"] = 50
    path.write_text(json.dumps(settings))
    assert "trained with other recall settings" in faults_in(workspace)["fingerprint"]


def test_it_catches_a_fast_scorer_that_disagrees_with_lightgbm(workspace):
    release = Workspace(workspace).served()
    np.save(release.trees / "leaves.npy", np.load(release.trees / "leaves.npy") + 1e-6)
    release.seal(definitions(release.schema), {})
    assert list(faults_in(workspace)) == [SCORER]


def antedate(workspace, view, key, value):
    """Makes the newest row of one key hold from the start, as a join that ignores time would."""
    folder = Workspace(workspace).served().features / view
    rows = pq.read_table(folder).to_pandas()
    newest = rows[rows[key] == value].nlargest(1, "event_timestamp").assign(event_timestamp=START)
    schema = pq.read_schema(folder / "train.parquet")
    shutil.rmtree(folder)
    folder.mkdir()
    pd.concat([rows[rows[key] != value], newest]).to_parquet(folder / "train.parquet", schema=schema, index=False)


@pytest.mark.parametrize("variant", ["time", "leave-one-out", "classic"])
def test_it_catches_a_leaked_row_in_each_view(copy_of, variant):
    workspace = copy_of(variant)
    requests = pd.read_parquet(Workspace(workspace).served().log / "requests.parquet")
    valid = requests[requests.part == "valid"].drop_duplicates("user_id").head(5)
    leaks = ["user_stats.event_count", "genre_preference.shares", "user_history.items", "item_trend.counts"]
    leaks += ["item_stats.event_count"] if variant != "time" else []  # without a refit, no later row exists
    for feature, (_, request) in zip(leaks, valid.iterrows(), strict=False):
        key = "item_id" if feature.startswith("item") else "user_id"
        antedate(workspace, feature.partition(".")[0], key, request[key])
    named = {fault.partition(" saw the label")[0]: fault for fault in leak_check(workspace).faults}
    assert named.keys() >= set(leaks)
    assert named["user_history.items"].endswith(f"user '{valid.user_id.iloc[2]}'")


def test_it_catches_requests_that_were_replayed_a_microsecond_late_or_with_later_fits(workspace):
    path = Workspace(workspace).served().log / "requests.parquet"
    requests = pd.read_parquet(path)
    requests.assign(moment=requests.moment + 1, fitted=requests.fitted + 1).to_parquet(path)
    faults = faults_in(workspace)[LEAKAGE]
    assert "user_history.items saw the label" in faults
    assert "The fit of routes and item_stats saw the label" in faults
