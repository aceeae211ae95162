"""`recommend`, `score` and `batch`, beside the Python `Recommender`."""

import json

import numpy as np
import pandas as pd
import pytest

from shortlist import Recommender, train
from shortlist.cli.main import main
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.logs import SMALL, VARIANTS, make_events, make_items, make_workspace


@pytest.fixture(scope="module")
def recommender(trained):
    return Recommender.open(trained)


def pairs(answer):
    return [(entry.item_id, entry.score) for entry in answer]


def test_recommend_prints_the_recommenders_list_as_json_or_with_titles(trained, recommender):
    expected, reply = recommender.recommend("u7", k=4), run_shortlist(trained, "recommend", "u7", "-k", 4, "--json")
    assert json.loads(reply)["release"] == recommender.release
    assert [(item["item_id"], item["score"]) for item in json.loads(reply)["items"]] == pairs(expected)
    assert f"Title of item {expected[0].item_id[1:]}" in run_shortlist(trained, "recommend", "u7")


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_list_is_full_and_holds_nothing_that_the_user_has_seen_in_any_part(trained_as, variant):
    recommender, everything = Recommender.open(Workspace.of(trained_as(variant)).root), set(make_items().item_id)
    for user, seen in list(make_events().groupby("user_id").item_id)[::10]:
        assert len(recommender.recommend(user)) == 10
        items, scores = zip(*pairs(recommender.recommend(user, k=240)), strict=True)  # more than the 200 candidates
        assert sorted(items) == sorted(everything - set(seen))
        assert scores[0] == max(scores[:100]) and 0 <= min(scores) <= max(scores) <= 1
        assert dict(pairs(recommender.score(user, items))) == pytest.approx(dict(zip(items, scores, strict=True)))


def test_an_unknown_user_gets_popular_items_and_is_told_so(tmp_path):
    events, hits = make_events(users=80), [f"i{number}" for number in range(10)]
    events.loc[::4, "item_id"] = np.random.default_rng(0).choice(hits, len(events[::4]))
    train(make_workspace(tmp_path, events.drop_duplicates(["user_id", "item_id"]), attributes=False), SMALL)
    recommender = Recommender.open(tmp_path)
    answer = recommender.recommend("stranger")
    assert (len(answer), answer.source) == (10, "popular")
    assert sum(entry.item_id in hits for entry in answer) >= 7
    assert "popular items" in run_shortlist(tmp_path, "recommend", "-1")
    assert recommender.recommend("u7").source == "history"


def test_score_ranks_seen_and_unknown_items_too_each_regardless_of_the_others(trained, recommender):
    seen = make_events().query("user_id == 'u7'").item_id.iloc[0]
    items = ["no-such-item", seen, recommender.recommend("u7")[0].item_id]
    reply = json.loads(run_shortlist(trained, "score", "u7", *items, "--json"))["items"]
    alone = [pair for item in items for pair in pairs(recommender.score("u7", [item]))]
    assert [(item["item_id"], item["score"]) for item in reply] == sorted(alone, key=lambda pair: -pair[1])
    assert reply[0]["score"] >= recommender.recommend("u7")[0].score


def test_batch_gives_everyone_what_recommend_gives(trained, recommender, tmp_path):
    run_shortlist(trained, "batch", "-k", 5, "-o", tmp_path / "lists.parquet")
    lists = pd.read_parquet(tmp_path / "lists.parquet")
    assert list(lists) == ["user_id", "item_id", "rank", "score"]
    assert set(lists.user_id) == set(make_events().user_id)
    for user, rows in lists.groupby("user_id"):
        assert list(zip(rows.item_id, rows.score, strict=True)) == pairs(recommender.recommend(user, k=5))
        assert rows["rank"].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("users", [["u3", "007", "u3"], []])
def test_batch_takes_a_file_of_users_and_writes_csv(trained, recommender, tmp_path, users):
    (tmp_path / "users.csv").write_text("\n".join(["user_id", *users, ""]))
    run_shortlist(trained, "batch", "--users", tmp_path / "users.csv", "-o", tmp_path / "lists.csv")
    lists = pd.read_csv(tmp_path / "lists.csv", dtype=str)
    expected = [(user, entry.item_id) for user in dict.fromkeys(users) for entry in recommender.recommend(user)]
    assert list(zip(lists.user_id, lists.item_id, strict=True)) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("recommend u1 -k 0", "`k`"),
        ("batch -o lists.txt", r"\.parquet"),
        ("batch --users nobody.csv -o lists.csv", "nobody.csv"),
        ("batch --users items.parquet -o lists.csv", "user_id"),
        ("train --set recipie=quick", "Did you mean `recipe`"),
        ('train --set ranker.features=["trends"]', "Did you mean `trend`"),
    ],
)
def test_a_mistake_ends_in_one_message_and_writes_nothing(workspace, monkeypatch, words, message):
    monkeypatch.chdir(workspace)
    monkeypatch.setattr("sys.argv", ["shortlist", *words.split()])
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        main()
    assert not list(workspace.glob("*lists*"))
