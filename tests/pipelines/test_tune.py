"""What is chosen on the valid part: routes, their weights, and variety."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.config.model import Decisions
from shortlist.pipelines.evaluate.decide import VARIETIES, VARIETY_BUDGET, decisions_from
from shortlist.pipelines.fit.tune import tune_recall
from shortlist.pipelines.replay.outcomes import RANKER, RECALL, VARIED
from shortlist.pipelines.run import Run
from shortlist.workspace import Workspace
from tests.logs import GENRES, SMALL, START, make_items, make_workspace
from tests.runs import prepared_in


def make_news(rng, users=150, articles=300, clicks=5000):
    """A new article every eight hours, read by anyone, and only in its first day or so."""
    hours = np.sort(rng.uniform(48, 8 * articles, clicks))
    article = ((hours - rng.exponential(12, clicks)) // 8).astype(int)
    events = {"user_id": rng.integers(users, size=clicks), "item_id": article}
    return pd.DataFrame(events | {"timestamp": START + pd.to_timedelta(hours.round(3), unit="h")}).drop_duplicates(
        list(events)
    )


def test_on_news_popularity_is_short_lived_and_idle_routes_leave_the_release(tmp_path):
    folder = make_workspace(tmp_path, make_news(np.random.default_rng(0)), attributes=False)
    trained = shortlist.train(
        folder, SMALL | {"events.repeats": False, "replay.requests": 1500, "replay.held_out_requests": 300}
    )
    recall = trained.release.config.recall
    assert recall.options["popularity"]["half_life_days"] <= 1
    assert max(recall.weights, key=recall.weights.get) == "popularity"
    assert "ease" in trained.report.dropped_routes
    assert {route.name for route in trained.release.routes.iterdir()} == {*recall.routes, "itemcf"}
    assert "itemcf" not in recall.routes and (Workspace(folder).served().routes / "itemcf").exists()
    assert not any(name.startswith("ease.") for name in trained.report.ranker.gain)


def test_a_visit_starts_from_what_is_hot_and_goes_on_by_sequence(tmp_path):
    """Each visit opens with an article of the day, jumps into an archive, and walks on from there."""
    rng, rows = np.random.default_rng(0), []
    for hour in range(3000):
        user, first = rng.integers(400), rng.integers(600)
        walk = [f"news-{hour // 24}", *(f"archive-{(first + step) % 600}" for step in range(4))]
        rows += [(user, item, START + pd.Timedelta(hours=hour, minutes=at)) for at, item in enumerate(walk)]
    folder = make_workspace(tmp_path, pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), attributes=False)
    run = Run.start(prepared_in(folder, SMALL | {"replay.held_out_requests": 1500, "recall.candidates": 20}))
    within, at_start = map(tune_recall(run).weights_for, (False, True))
    assert max(at_start, key=at_start.get) == "popularity" != max(within, key=within.get)


def test_on_sequences_a_sequence_route_leads_and_variety_stays_cheap(trained):
    report = shortlist.Recommender.open(trained).manager.current.release.report
    weights = report.settings["recall"]["weights"]
    assert max(weights["ridge"], weights["transitions"]) > weights["popularity"]
    assert report.headline.variety.ndcg_cost < 0.02


def test_variety_stops_before_the_first_setting_that_costs_too_much():
    gains = np.ones((100, VARIED + len(VARIETIES)))
    gains[:, :RANKER] = 0.5
    gains[:, VARIED + 2] -= 2 * VARIETY_BUDGET  # those after it look free
    valid = SimpleNamespace(gains=lambda which: gains[:, which], diversity=np.cumsum(gains, axis=1))
    assert decisions_from(valid, np.arange(100), True) == Decisions(
        variety=VARIETIES[1].strength, max_genre_run=VARIETIES[1].max_run
    )


@pytest.mark.parametrize(
    ("edge", "users", "expected"),
    [(-0.01, 400, "popularity"), (0.01, 400, "popularity"), (0.04, 400, "ranker"), (0.04, 8, "popularity")],
)
def test_the_ranker_must_beat_the_simpler_orders_on_enough_users(edge, users, expected):
    """Half of the users gain 0.4 from the ranker, and half lose as much."""
    owners = np.arange(400) % users
    gains = np.full((400, VARIED + len(VARIETIES)), 0.5)
    gains[:, RANKER:] += (edge + np.where(owners % 2, 0.4, -0.4))[:, None]
    valid = SimpleNamespace(gains=lambda which: gains[:, which], diversity=gains)
    assert decisions_from(valid, owners, True).order == expected


@pytest.mark.parametrize(("edge", "expected"), [(0.01, "ranker"), (0.04, "recall")])
def test_recall_must_lead_the_ranker_by_a_standard_error(edge, expected):
    users, gains = np.arange(400), np.full((400, VARIED + len(VARIETIES)), 0.5)
    gains[:, :RECALL] = 0
    gains[:, RECALL] += edge + np.where(users % 2, 0.4, -0.4)
    valid = SimpleNamespace(gains=lambda which: gains[:, which], diversity=gains)
    assert decisions_from(valid, users, True).order == expected


def test_a_visitor_is_served_by_their_clicks_though_profiles_tell_all_in_training(tmp_path):
    """Each user keeps to one genre, which their club names."""
    rng, rows = np.random.default_rng(0), []
    for user in range(500):
        times = START + pd.to_timedelta(rng.uniform(0, 100) + np.cumsum(rng.exponential(0.6, 12)), unit="D")
        chances = 1 / np.arange(3, 43)
        items = user % 6 + 6 * rng.choice(40, 12, replace=False, p=chances / chances.sum())
        rows += [(f"u{user}", f"i{item}", time) for item, time in zip(items, times, strict=True)]
    users = pd.DataFrame({"user_id": [f"u{n}" for n in range(500)], "club": [GENRES[n % 6] for n in range(500)]})
    shortlist.init(
        pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), make_items(), users, workspace=tmp_path
    )
    shortlist.train(tmp_path, SMALL | {"replay.requests": 3000})
    recommender = shortlist.Recommender.open(tmp_path)
    for genre in range(6):
        answer = recommender.score(
            None, make_items().item_id.tolist(), history=[f"i{genre + 6 * n}" for n in (1, 4, 9)]
        )
        assert sum(int(entry.item_id[1:]) % 6 == genre for entry in answer[:10]) >= 9
