"""What a release learns from impressions, in a simulated shop whose tastes and position bias are known."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from fastapi.testclient import TestClient
from feast import FeatureStore
from sklearn.metrics import roc_auc_score

import shortlist
from benchmarks.closed_loop import BETTER, ITEMS, WORSE, serve_round
from shortlist.errors import InputError
from shortlist.feature_repo.views import definitions
from shortlist.pipelines.verify.impressions import check_outcomes
from shortlist.request import Request
from shortlist.rules.exploration import explore
from shortlist.serving.http.app import create_app
from shortlist.serving.promotion import prune
from shortlist.workspace import Workspace
from tests.logs import SMALL, make_items, make_workspace
from tests.serving.support import POPULARITY_ONLY, configure, ids


def served_rows(folder, columns):
    with closing(sqlite3.connect(folder / "data/served.db")) as database:
        return database.execute(f"SELECT {columns} FROM served ORDER BY rowid").fetchall()


def journal_rows(folder, columns):
    with closing(sqlite3.connect(folder / "data/journal.db")) as database:
        return database.execute(f"SELECT {columns} FROM entries ORDER BY position").fetchall()


def feature(recommender, user, item, name):
    loaded = recommender.manager.current
    loaded.health.sync()
    query, reranker = loaded.query(Request(), *loaded.reader.users([str(user)])), loaded.funnel.reranker
    matrix = reranker.matrix(query, loaded.catalogue.codes_of([str(item)]))
    return matrix[reranker.assemble.names.index(f"impressions.{name}"), 0]


def impression(user, item, time, **others):
    return {"user_id": user, "item_id": item, "timestamp": time, "event_type": "impression", **others}


def faults_of(folder):
    return {check.name: check.faults for check in shortlist.verify(folder, sample=40) if not check.passed}


def test_probabilities_add_up_to_the_clicks_and_follow_the_true_tastes(shop, folder):
    recommender, later = shortlist.Recommender.open(folder), shop.old_log(300)
    lists, found, true = later[later.event_type == "impression"].groupby("request_id"), [], []
    for _, rows in lists:
        for entry in recommender.score(user := rows.user_id.iloc[0], rows.item_id.tolist()):
            found.append(entry.probability)
            true.append(shop.appeal[user, int(entry.item_id)])
    assert np.mean(found) == pytest.approx((later.event_type == "click").sum() / len(found), rel=0.15)
    assert np.corrcoef(found, true)[0, 1] > 0.45  # from three clicks a user


def test_the_item_that_always_led_gains_nothing_by_it(shop, folder):
    log = shop.old_log(500)
    clicks = log[log.event_type == "click"].item_id.value_counts()
    assert clicks[WORSE] > 2 * clicks[BETTER]
    recommender = shortlist.Recommender.open(folder)
    assert np.mean([ids(recommender.score(user, [WORSE, BETTER]))[0] == str(BETTER) for user in range(60)]) > 0.8


def test_a_probability_is_the_same_in_any_list_under_any_rule_and_over_http(folder):
    recommender = shortlist.Recommender.open(folder)
    alone = {item: recommender.score(7, [item])[0].probability for item in map(str, range(ITEMS))}
    configure(folder, rules={"variety": 0.9})
    recommender.refresh()
    answers = recommender.recommend(7, 30, offset=5), recommender.score(7, list(alone), explain=False)
    assert all(entry.probability == alone[entry.item_id] for answer in answers for entry in answer)
    assert recommender.score(7, [5], explain=True)[0].explanation.contributions
    with TestClient(create_app(folder), "http://localhost") as client:
        assert client.post("/score", json={"user_id": 7, "items": [5]}).json()["items"][0]["probability"] == alone["5"]


def test_a_log_without_impressions_has_no_probability_and_no_further_view(trained):
    recommender = shortlist.Recommender.open(trained)
    assert recommender.recommend("u1")[0].probability is recommender.score("u1", ["i1"])[0].probability is None
    assert len(definitions(Workspace(trained).served().schema)["views"]) == 7


def test_the_report_sets_the_reranker_beside_the_order_shown_and_the_click_rates(folder):
    release = Workspace(folder).served()
    metrics = release.report.reranker
    assert list(metrics.orders) == ["order_shown", "item_rate", "score"]
    assert metrics.orders["score"].auc > 0.55 and len(metrics.calibration) == 10
    odds = [one.odds_ratio for one in metrics.positions]
    assert 2 < odds[1] / odds[9] < 10  # the truth is a little over 5
    page = release.report_page.read_text()
    assert "The effect of position" in page and "Whether a probability can be believed" in page


def test_recorded_impressions_move_the_features_at_once_and_as_training_would(shop, folder):
    recommender, time = shortlist.Recommender.open(folder), shop.now + 100
    recommender.record([impression("new", 9, time + at * 60, position=2) for at in range(3)])
    in_vain = feature(recommender, "new", 9, "in_vain_all_time")
    assert in_vain == 3 * Workspace(folder).served().schema.impressions.examinations[2]
    rate = feature(recommender, "new", 9, "item_rate")
    recommender.record([{"user_id": "new", "item_id": 9, "timestamp": time + 125, "event_type": "click"}])
    assert feature(recommender, "new", 9, "in_vain_all_time") == pytest.approx(in_vain * 2 / 3)
    assert feature(recommender, "new", 9, "item_rate") > rate
    shop.now += 500
    late = shop.old_log(30).sample(frac=1, random_state=0)
    for start in range(0, len(late), 40):
        recommender.record(late[start : start + 40])
    recommender.update_items([{"item_id": 9, "genre": "genre 0"}])
    assert faults_of(folder) == {}

    asked = pd.DataFrame(
        {
            "user_id": "new",
            "item_id": "9",
            "event_timestamp": pd.to_datetime([time + 61, time + 126], unit="s", utc=True),
        }
    )
    refs = ["user_impressions:is_paired", "item_impressions:taken"]
    past = FeatureStore(str(folder / "feature_repo")).get_historical_features(asked, refs).to_df()
    assert list(map(list, past.is_paired)) == [[0, 0], [0, 0, 1, 1]]
    assert past.taken[1][-1] - past.taken[0][-1] == 1


@pytest.mark.parametrize("view", ["user_impressions", "item_impressions"])
def test_verify_finds_a_list_that_saw_its_own_outcome(view, folder):
    for path in (Workspace(folder).served().features / view).glob("*.parquet"):
        rows = pq.read_table(path)
        early = pc.subtract(rows["event_timestamp"], pa.scalar(timedelta(hours=12)))
        pq.write_table(rows.set_column(1, "event_timestamp", early), path)
    assert any(fault.startswith(view) for fault in faults_of(folder)["no list saw its outcome"])


def test_a_served_list_is_logged_with_its_positions_and_the_caller_can_say_what_was_seen(shop, folder):
    recommender, time = shortlist.Recommender.open(folder), shop.now + 100
    first, second, unreported = (recommender.recommend("new", 5, offset=at, timestamp=time) for at in (0, 5, 10))
    assert ids(first) + ids(second) == ids(recommender.recommend("new", 10, timestamp=time, explain=True))
    assert served_rows(folder, "first_position, is_due") == [(1, 1), (6, 1), (11, 1), (1, 0)]
    assert json.loads(served_rows(folder, "chances")[0][0]) == first.chances

    seen = [impression("new", answer[1].item_id, time + 1, request_id=answer.request_id) for answer in (first, second)]
    recommender.record(seen)
    assert journal_rows(folder, "list_position") == [(2,), (7,)]
    for later in (100, 200):  # its window closes, going by the events
        recommender.record([{"user_id": "other", "item_id": 3, "timestamp": time + later}])
    in_vain = [feature(recommender, "new", entry.item_id, "in_vain_all_time") > 0 for entry in (*first, unreported[0])]
    assert in_vain == [False, True, False, False, False, True]
    recommender.erase("new")
    assert served_rows(folder, "user_id") == []
    assert ("new",) not in journal_rows(folder, "user_id") and faults_of(folder) == {}


def test_the_next_training_learns_from_served_lists_and_old_ones_are_dropped(shop, folder):
    before = serve_round(shop, folder, 900)
    trained = shortlist.train(folder, SMALL)
    assert trained.objections == [] and trained.report.reranker.lists == pytest.approx(240, abs=3)
    assert faults_of(folder) == {}
    assert trained.report.decisions.blend > 0
    assert serve_round(shop, folder, 150).clicks_per_list > before.clicks_per_list

    kinds = Counter(journal_rows(folder, "event_type"))
    Workspace(folder).set_promotions([trained.release.id])
    prune(Workspace(configure(folder, serving={"keep_days": 1e-9})), keep=1)
    left = Counter(journal_rows(folder, "event_type"))
    assert left["click",] == kinds["click",] and left["shown by Shortlist",] <= 152 < kinds["shown by Shortlist",]
    assert served_rows(folder, "user_id") == [] and faults_of(folder) == {}


def test_the_first_lists_of_a_log_pass_verify_too(folder):
    retrieval = shortlist.Recommender.open(folder).manager.current.reader.retrieval
    assert check_outcomes(retrieval, 10**6, False, np.random.default_rng(0)).faults == []


def test_an_export_that_has_lost_its_impressions_is_held_back(folder):
    (path,) = (folder / "data").glob("events-*.parquet")
    pd.read_parquet(path).query("event_type == 'click'").to_parquet(path)
    assert "has the export lost them?" in " ".join(shortlist.train(folder, SMALL).objections)


def test_each_item_gets_its_slot_as_often_as_its_logged_chance_says():
    scores, places = np.linspace(1, 0, 6), np.arange(3)
    draws = [explore(places, scores, 0.4, [seed]) for seed in range(3000)]
    assert all(len(set(chosen)) == 3 for chosen, _ in draws)
    firsts = pd.DataFrame([(chosen[0], chances[0]) for chosen, chances in draws], columns=["item", "chance"])
    by_item = firsts.groupby("item").chance
    assert (by_item.size() / len(draws)).tolist() == pytest.approx(by_item.max().tolist(), abs=0.02)


def searches(count, seed):
    """One row for each result. Nearly every hotel is new, and the cheap ones of each search are taken."""
    rng, size = np.random.default_rng(seed), count * 8
    markup, position = rng.normal(0, 0.3, size), np.tile(np.arange(1, 9), count)
    return pd.DataFrame(
        {
            "search_id": np.repeat(np.arange(count), 8),
            "user_id": np.repeat(rng.integers(200, size=count), 8),
            "item_id": np.where(position % 2, rng.integers(60, size=size), rng.integers(60, 3000, size) + seed * 3000),
            "timestamp": 1_700_000_000 + np.repeat(np.arange(count), 8) * 600,
            "position": position,
            "price": (np.repeat(np.exp(rng.normal(5, 1, count)), 8) * np.exp(markup)).round(2),
            "clicked": rng.random(size) < 1 / (1 + np.exp(6 * markup)) / np.sqrt(position),
        }
    )


def test_a_price_that_varies_by_request_is_learnt_also_for_unknown_items(tmp_path):
    log = searches(700, seed=0)
    log["spent"] = log.price * log.clicked
    settings = POPULARITY_ONLY | {"ranker.features": ["trend", "fields"]}
    shortlist.init(log, workspace=tmp_path, context=["price", "spent"])
    with pytest.raises(InputError, match="'spent' all but tells which impressions were taken"):
        shortlist.train(tmp_path, settings)
    configure(tmp_path, events={"context": ["price"], "per_item": ["price"]})
    shortlist.train(tmp_path, settings)
    recommender, later, found = shortlist.Recommender.open(tmp_path), searches(150, seed=1), {}
    for search, rows in later.groupby("search_id"):
        for entry in recommender.score("someone", rows[["item_id", "price"]].to_dict("records")):
            found[search, int(entry.item_id)] = entry.probability
    unknown = later.assign(markup=later.price / later.groupby("search_id").price.transform("median"))[
        later.item_id >= 60
    ]
    chances = [found[key] for key in zip(unknown.search_id, unknown.item_id, strict=True)]
    assert roc_auc_score(unknown.clicked, chances) > roc_auc_score(unknown.clicked, -unknown.markup) - 0.02 > 0.6


def test_without_impressions_score_orders_what_recall_never_offers(tmp_path):
    make_workspace(tmp_path)
    report = shortlist.train(tmp_path, SMALL | {"recall.candidates": 10, "replay.requests": 3000}).report
    assert report.reranker.orders["score"].gauc > report.reranker.orders["popularity"].gauc + 0.15
    recommender, aucs = shortlist.Recommender.open(tmp_path), []
    configure(tmp_path, rules={"variety": 0, "max_genre_run": 0})
    recommender.refresh()
    for user in range(30):
        top = recommender.recommend(f"u{user}")
        assert recommender.score(f"u{user}", ids(top)) == top
        others = recommender.score(f"u{user}", [item for item in make_items().item_id if item not in ids(top)])
        aucs.append(
            roc_auc_score([int(item[1:]) % 6 == user % 6 for item in ids(others)], [one.score for one in others])
        )
    assert np.mean(aucs) > 0.7
