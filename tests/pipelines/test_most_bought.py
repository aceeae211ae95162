"""Where repeats are on, each user's most bought items are a baseline in the report, and an order that can be served."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.workspace import Workspace
from tests.logs import START, make_workspace
from tests.serving.support import POPULARITY_ONLY, ids


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Each user has four staples among 300 items. No route but popularity runs, so recall cannot know them."""
    rng, rows = np.random.default_rng(0), []
    for user in range(150):
        staples = rng.choice(300, 4, replace=False)
        for hour in rng.choice(2000, 24, replace=False):
            item = rng.choice(staples, p=[0.4, 0.3, 0.2, 0.1]) if rng.random() < 0.8 else rng.integers(300)
            rows.append((f"u{user}", f"i{item}", START + pd.Timedelta(hours=hour)))
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"])
    folder = make_workspace(tmp_path_factory.mktemp("shop"), events, attributes=False)
    settings = {"events.repeats": True, "recall.candidates": 20, "ranker.features": ["trend"]}
    shortlist.train(folder, POPULARITY_ONLY | settings)
    return folder, events


def test_a_ranker_that_loses_to_the_most_bought_gives_way_to_them(shop):
    folder, events = shop
    recommender = shortlist.Recommender.open(folder)
    assert Workspace(folder).served().report.decisions.order == "most_bought"
    for user in ("u1", "u2", "u3"):
        counts = Counter(events.item_id[events.user_id == user])
        listed = ids(recommender.recommend(user, k=40))
        assert [counts[item] for item in listed] == [*sorted(counts.values(), reverse=True), *[0] * 40][:40]
        assert ids(recommender.recommend(user, k=5, offset=3)) == listed[3:8]
        assert ids(recommender.score(user, ["unknown", *listed[: len(counts)][::-1]])) == [
            *listed[: len(counts)],
            "unknown",
        ]
        assert ids(recommender.recommend(user, k=3, exclude=listed[:1], explain=True)) == listed[1:4]
    assert len(recommender.recommend("stranger")) == 10


def test_the_report_has_that_baseline_and_tells_repeats_from_new_items(shop):
    release = Workspace(shop[0]).served()
    lists = release.report.headline.lists
    assert lists["served"].ndcg.mean == pytest.approx(lists["most_bought"].ndcg.mean, abs=0.01)
    assert lists["most_bought"].repeats.repeat_recall > 0.95 > 0.3 > lists["popularity"].repeats.repeat_recall
    assert lists["most_bought"].repeats.new_recall < 0.1
    assert "Repeats and new items" in release.report_page.read_text()


def test_a_log_without_repeats_has_neither(trained):
    headline = Workspace(trained).served().report.headline
    assert "most_bought" not in headline.lists and headline.lists["served"].repeats is None
