"""Whole training runs: what they repeat exactly, what they refuse to serve, and what they leave behind."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist import Recommender
from shortlist.catalogue import EVENT_COUNT
from shortlist.cli.report import print_report
from shortlist.ranking.trees import compile_trees
from shortlist.workspace import Workspace
from tests.logs import LEAVE_ONE_OUT, SMALL, START, VARIANTS, make_events, make_items, make_noise, make_workspace
from tests.runs import learnt_by, prepared_in


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name != "classic"])
def test_the_ranker_learns_a_plain_pattern(trained_as, variant):
    metrics = trained_as(variant).report.headline
    assert metrics.lists["ranker"].ndcg.mean > 4 * metrics.lists["popularity"].ndcg.mean
    assert metrics.auc > 0.75


def test_two_workers_make_the_same_release_as_one(trained, tmp_path):
    release = shortlist.train(make_workspace(tmp_path), SMALL | {"compute.workers": 2}).release
    assert learnt_by(release) == learnt_by(Workspace(trained).served())


def test_the_order_of_the_rows_changes_nothing(trained_as, tmp_path):
    shuffled = make_events().sample(frac=1, random_state=0)
    release = shortlist.train(make_workspace(tmp_path, shuffled), VARIANTS["leave-one-out"]).release
    assert learnt_by(release) == learnt_by(trained_as("leave-one-out"))


def test_ids_that_give_the_answers_away_inflate_nothing(tmp_path):
    """The answers tie with 400 other items without events, but come first or last by id, and in the item table."""
    events = make_noise(users=100, items=8, per_user=8)
    events["timestamp"] = START + pd.to_timedelta(events.index, unit="min")
    answers = [f"{mark}{number}" for mark in "!~" for number in range(5)]
    events.loc[7::8, "item_id"] = answers * 10
    listed = sorted([*answers, *(f"i{number}" for number in range(408))])
    shortlist.init(events, pd.DataFrame({"item_id": listed, "title": "A title"}), workspace=tmp_path)
    metrics = shortlist.train(tmp_path, SMALL | LEAVE_ONE_OUT).report.headline
    assert metrics.funnel.available == 1
    assert max(one.hit_rate for one in metrics.lists.values()) <= 0.2  # breaking ties by id would give 0.5


def test_a_ranker_that_is_clearly_worse_than_its_recall_is_overruled(tmp_path, monkeypatch, capsys):
    def upside_down(model):
        arrays = compile_trees(model)
        return arrays | {"leaves": -arrays["leaves"]}

    monkeypatch.setattr("shortlist.model.compile_trees", upside_down)
    report = shortlist.train(make_workspace(tmp_path), SMALL).report
    ndcg = {name: one.ndcg.mean for name, one in report.headline.lists.items()}
    assert ndcg["served"] == ndcg["recall"] > ndcg["ranker"]
    answer = Recommender.open(tmp_path).recommend("u1", explain=True)
    assert [entry.explanation.recall_rank for entry in answer] == list(range(1, 11))
    print_report(report)
    assert "did not beat recall" in " ".join(capsys.readouterr().out.split())


def test_an_interrupted_run_leaves_the_served_release_and_the_next_run_finishes_it(workspace, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    home, before = Workspace(workspace), Recommender.open(workspace).recommend("u1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shortlist.release.Release.seal", interrupt)  # the last moment, when most has been written
        shortlist.train(workspace, SMALL)
    after, unfinished = Recommender.open(workspace).recommend("u1"), home.prepared()
    assert (after.release, after) == (before.release, before)
    assert not unfinished.is_sealed

    assert shortlist.train(workspace, SMALL).release == unfinished == home.served()
    assert Recommender.open(workspace).recommend("u1") == before


def test_a_run_that_fails_on_its_input_leaves_nothing_behind(workspace):
    home = Workspace(workspace)
    before = home.releases(), home.served(), home.prepared()
    with pytest.raises(shortlist.ShortlistError, match="min_rating"):
        shortlist.train(workspace, SMALL | {"events.min_rating": 6})
    assert (home.releases(), home.served(), home.prepared()) == before


def test_what_was_prepared_is_reused_only_for_the_same_input_journal_and_settings(workspace):
    def prepare(settings):
        return prepared_in(workspace, SMALL | settings).release

    first = prepare({})
    assert first != Workspace(workspace).served()
    assert prepare({"compute.workers": 1}) == first
    reseeded = prepare({"seed": 1})
    make_events()[:-1].to_parquet(workspace / "events.parquet")
    shortened = prepare({"seed": 1})
    Recommender.open(workspace).record([{"user_id": "u1", "item_id": "i2", "rating": 5}])
    assert len({first, reseeded, shortened, prepare({"seed": 1})}) == 4
    assert len(Workspace(workspace).releases()) == 2


def test_refit_decides_whether_statistics_and_routes_learn_from_held_out_events(trained, trained_as):
    refitted, train_only = Workspace(trained).served(), trained_as("time")
    data = train_only.report.data
    for release, expected in ((refitted, data.events), (train_only, data.parts["train"].events)):
        catalogue = Recommender.open(Workspace.of(release).root).manager.current.catalogue
        assert catalogue.stats[:, EVENT_COUNT].sum() == expected
    one, other = learnt_by(refitted), learnt_by(train_only)
    assert one["routes"] != other["routes"]
    assert one["report"]["ranker"] == other["report"]["ranker"]
    assert lightgbm.Booster(model_file=train_only.model_file).num_trees() == other["report"]["ranker"]["trees"]


def test_the_refitted_ranker_learns_a_habit_that_only_the_held_out_events_show(tmp_path):
    """Choices are random at first. In the last fifth of the log everyone takes recent items, as their `year` tells."""
    events, items = make_noise(users=1000, items=400, per_user=12), make_items(400)
    late = events.timestamp > events.timestamp.quantile(0.8)
    events.loc[late, "item_id"] = np.random.default_rng(1).choice(items.item_id[items.year >= 2012], late.sum())
    shortlist.init(events.drop(columns="rating"), items, workspace=tmp_path)
    settings = SMALL | {"events.repeats": False, "replay.held_out_requests": 1000, "ranker.features": ["profiles"]}
    reports = [shortlist.train(tmp_path, settings | {"refit": refit}, force=True).report for refit in (False, True)]
    without, with_valid = (report.headline.gauc for report in reports)
    assert with_valid > 0.7 > without
