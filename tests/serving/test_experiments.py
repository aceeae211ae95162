"""Experiments on real releases: who gets which list, and what the report counts."""

import json
import sqlite3
from collections import Counter

import pytest
from fastapi.testclient import TestClient

import shortlist
from shortlist.errors import InputError, ReleaseError
from shortlist.serving.http.app import create_app
from shortlist.serving.promotion import prune, rollback
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.serving.support import POPULARITY_ONLY, configure, copy, event, eventually, files_that_name, ids

USERS = [f"u{number}" for number in range(10, 50)]
DRAMA = {"filters": {"genres": {"any_of": ["drama"]}}}


def start_on_both(folder, **options):
    old, new = Workspace(folder).promotions()
    return shortlist.start_experiment(folder, f"old={old}", f"new={new}", **options)


def one_user_of_each(recommender):
    return {recommender.recommend(user, explain=True).arm: user for user in USERS}


def counts(report, name):
    return {arm.name: getattr(arm, name) for arm in report.arms}


def test_each_user_gets_their_arms_own_list_in_python_and_over_http(two_releases):
    early = shortlist.Recommender.open(two_releases)
    with TestClient(create_app(two_releases), "http://localhost") as client:
        experiment = start_on_both(two_releases)
        eventually(lambda: "arm" in client.post("/recommend", json={"user_id": "u1", "explain": True}).json())
        assert early.recommend("u1").arm is None and not early.refresh()
        pinned = {arm.name: shortlist.Recommender.open(two_releases, arm.release) for arm in experiment.arms}
        sizes = Counter()
        for user in USERS:
            answer, reply = early.recommend(user), client.post("/recommend", json={"user_id": user}).json()
            assert (reply["arm"], reply["release"]) == (answer.arm, pinned[answer.arm].release)
            assert (
                [item["item_id"] for item in reply["items"]] == ids(answer) == ids(pinned[answer.arm].recommend(user))
            )
            assert early.score(user, ["i1"]).arm == answer.arm
            sizes[answer.arm] += 1
        assert early.recommend(history=["i1"]).arm is early.similar("i1").arm is None
        report = shortlist.stop_experiment(two_releases)
        assert counts(report, "users") == sizes and counts(report, "lists") == {arm: 3 * n for arm, n in sizes.items()}
        eventually(lambda: "arm" not in client.post("/recommend", json={"user_id": "u1"}).json())


def test_every_arm_sees_events_hidden_items_and_erasures(two_releases):
    outsider = shortlist.Recommender.open(two_releases)  # it has not heard of the experiment
    start_on_both(two_releases)
    recommender = shortlist.Recommender.open(two_releases)
    users = one_user_of_each(recommender)
    assert users.keys() == {"old", "new"}
    for writer in (recommender, outsider):
        for user in users.values():
            taken, hidden = ids(recommender.recommend(user, 2))
            writer.record([event(user, taken, 2000)])
            writer.hide(hidden)
            assert not {taken, hidden} & set(ids(recommender.recommend(user, 1000)))
    for user in users.values():
        outsider.erase(user)
        assert recommender.recommend(user, explain=True).source == "popular"
    assert counts(shortlist.experiment_report(two_releases), "users") == {"old": 0, "new": 0}


def test_a_replica_follows_it_and_its_lists_reach_the_writer(a_day_later, redis_server, tmp_path):
    home = configure(copy(a_day_later, tmp_path / "writer"), store={"redis_url": redis_server.url, "namespace": "arms"})
    start_on_both(home)
    writer = shortlist.Recommender.open(home)
    replica = shortlist.Recommender.open(configure(copy(home, tmp_path / "replica"), store={"role": "reader"}))
    answers = {user: replica.recommend(user) for user in [*USERS, "someone-to-erase"]}
    assert [answers[user].arm for user in USERS] == [writer.recommend(user, explain=True).arm for user in USERS]
    writer.erase("someone-to-erase")
    writer.record([event(user, answers[user][0].item_id, 2000, request_id=answers[user].request_id) for user in USERS])
    assert not any(answers[user][0].item_id in ids(replica.recommend(user)) for user in USERS)
    report = shortlist.experiment_report(home)
    assert counts(report, "users") == counts(report, "clicks") == Counter(answers[user].arm for user in USERS)
    assert (
        files_that_name("someone-to-erase", home) == files_that_name("someone-to-erase", replica.workspace.root) == []
    )
    with pytest.raises(InputError, match="on the writer"):
        shortlist.stop_experiment(replica.workspace.root)


def test_training_pruning_and_a_backup_leave_it_running(a_day_later, tmp_path):
    home = configure(copy(a_day_later, tmp_path / "home"), serving={"keep_days": 1e-9})
    experiment, workspace = start_on_both(home), Workspace(home)
    before = {user: shortlist.Recommender.open(home).recommend(user) for user in USERS[:2]}
    candidate = shortlist.train(home, POPULARITY_ONLY, promote=False)
    assert not candidate.is_served and candidate.objections and workspace.served().id == experiment.releases[1]
    run_shortlist(home, "promote", candidate.release.id, "--force")
    workspace.set_promotions([candidate.release.id])
    assert prune(workspace, keep=0) == []
    shortlist.backup(home, tmp_path / "backup")
    shortlist.restore(tmp_path / "restored", tmp_path / "backup")
    recommender = shortlist.Recommender.open(tmp_path / "restored")
    assert sum(counts(shortlist.experiment_report(tmp_path / "restored"), "lists").values()) == 2
    assert {user: recommender.recommend(user) for user in before} == before
    assert recommender.recommend(history=["i1"]).release == candidate.release.id
    shortlist.stop_experiment(home)
    assert len(prune(workspace, keep=0)) == 2
    assert sum(counts(shortlist.experiment_report(home), "lists").values()) == 2
    with pytest.raises(ReleaseError, match="No earlier release"):
        rollback(workspace)


def test_an_arms_rules_come_before_the_placements_and_outlast_an_edit(workspace):
    configure(workspace, placements={"home": {"k": 4, "exclude": ["i2"]}, "drama": DRAMA | {"k": 6, "new_items": 1}})
    run_shortlist(workspace, "experiment", "start", "served", "served:drama", "--placement", "home")
    recommender = shortlist.Recommender.open(configure(workspace, placements={"drama": {}}))
    answers = {(answer := recommender.recommend(user, placement="home")).arm: (user, answer) for user in USERS}
    user, answer = answers["served:drama"]
    assert (
        answer == recommender.recommend(user, 6, exclude=["i2"], new_items=1, **DRAMA)
        and len(answers["served"][1]) == 4
    )
    assert recommender.recommend(user, placement="home", seen="only").arm == "served:drama"
    assert recommender.recommend(user).arm is None and len(recommender.recommend(user, 2, placement="home")) == 2


def test_the_report_counts_clicks_and_weighted_events_as_they_are_defined(workspace):
    configure(workspace, serving={"log_lists": True})
    shortlist.start_experiment(workspace, "A=served", "B=served")
    recommender = shortlist.Recommender.open(workspace)
    ann, bob = map(one_user_of_each(recommender).get, "AB")
    visitor = next(
        name for name in "abcdefghijklmnopqrstuvwxyz" if recommender.recommend(visitor_id=name, explain=True).arm == "B"
    )

    def ask(minutes, user=None, **fields):
        return recommender.recommend(user, timestamp=event("", "", minutes)["timestamp"], **fields)

    first, second, _ = ask(10, ann), ask(100, ann), ask(10, bob)
    visit = ask(10, visitor_id=visitor, history=["i1"])
    recommender.record(
        [
            event(ann, "before her first list", 5),
            event(ann, first[0].item_id, 500, request_id=first.request_id),  # a click, however late
            event(ann, first[0].item_id, 501, request_id=first.request_id, event_type="purchase"),  # the same click
            event(ann, "also in that order", 501, request_id=first.request_id),  # no click
            event(ann, second[1].item_id, 110),  # a click, by the window
            event(ann, second[2].item_id, 140),  # too late for that
            event(ann, second[3].item_id, 110, event_type="refund"),
            event(ann, second[4].item_id, 110, event_type="impression"),
            event(bob, "found elsewhere", 20, event_type="cart"),
            event("signed in since", visit[0].item_id, 20, request_id=visit.request_id),
            event("in no list", "i1", 20),
        ]
    )
    report = shortlist.experiment_report(workspace)
    found = [(arm.users, arm.lists, arm.clicks, arm.weighted_events) for arm in report.arms]
    assert found == [(1, 2, 2, 1 + 4 + 1 + 1 + 1), (2, 2, 1, 2 + 1)]
    assert [figure.mean for figure in report.arms[0].measures.values()] == [8, 2, 4, 1]
    assert (report.winner, report.days_left, report.days) == (None, None, pytest.approx(90 / 1440))
    shortlist.ramp_experiment(workspace, [10, 90])
    recommender.recommend(ann)  # under the old shares still
    assert counts(shortlist.experiment_report(workspace), "lists") == {"A": 0, "B": 0}
    assert json.loads(report.page.with_suffix(".json").read_text())["arms"][0]["clicks"] == 2


def test_the_callers_own_recommender_can_lose(workspace):
    run_shortlist(workspace, "experiment", "start", "ours=external", "served", "--measure", "clicks_per_list")
    recommender, impressions, clicks = shortlist.Recommender.open(workspace), [], []
    for number in range(300):
        answer = recommender.recommend(user := f"u{number}", 3)
        assert (answer.source == "external") == (answer.arm == "ours") == (not answer)
        shown = ids(answer) or ["i1", "i2"]
        if not answer:
            named = {"user_id": user, "event_type": "impression", "request_id": answer.request_id}
            impressions += [named | {"item_id": item} for item in shown]
        if number % 10 < (8 if answer else 2):
            clicks.append({"user_id": user, "item_id": shown[1]})
    recommender.record([*clicks, {"user_id": "u0", "item_id": "i1", "event_type": "impression"}])  # it names no list
    unfair = shortlist.experiment_report(workspace)
    assert unfair.winner is None and "loses the clicks" in unfair.objections[0]
    recommender.record(impressions)
    assert shortlist.status(workspace).click_rate == len(clicks) / (
        len(impressions) + 3 * (300 - len(impressions) // 2) + 1
    )
    assert "served wins on clicks per list" in run_shortlist(workspace, "experiment", "stop")
    report = json.loads(run_shortlist(workspace, "experiment", "report", "--json"))
    assert (report["winner"], report["is_running"]) == ("served", False)
    assert sum(arm["clicks"] for arm in report["arms"]) == len(clicks)
    assert "served wins" in shortlist.experiment_report(workspace).page.read_text()
    with sqlite3.connect(Workspace(workspace).served_lists_file) as served:  # nothing asked to learn from them
        assert served.execute("SELECT count(*), sum(is_due) FROM served").fetchall() == [(300, 0)]


def test_a_placements_name_stays_text_in_the_page(workspace):
    shortlist.start_experiment(configure(workspace, placements={"<script>": {"k": 3}}), "served", "served:<script>")
    report = shortlist.experiment_report(workspace)
    assert "<script>" not in report.page.read_text() + report._repr_html_() and "No list counts" in report.cautions[0]


@pytest.mark.parametrize(
    ("arms", "options", "message"),
    [
        (["served"], {}, "2 to 5 arms"),
        (["served", "nowhere"], {}, "no release 'nowhere'"),
        (["served", "served:dramma"], {}, "Did you mean `drama`"),
        (["served", "served:broken"], {}, r"placements.broken.*no such attribute"),
        (["served", "external:drama"], {}, "no rule can act"),
        (["external", "external"], {}, "at least one a release"),
        (["served", "a b"], {}, "is no arm"),
        (["served", "served"], {"measure": "clicks"}, "clicks_per_user"),
        (["served", "served"], {"placements": ["nowhere"]}, "no placement"),
    ],
)
def test_a_wrong_start_is_refused(workspace, arms, options, message):
    configure(workspace, placements={"drama": DRAMA, "broken": {"max_per": {"colour": 1}}})
    with pytest.raises(shortlist.ShortlistError, match=message):
        shortlist.start_experiment(workspace, *arms, **options)
    with pytest.raises(InputError, match="No experiment is running"):
        shortlist.experiment_report(workspace)


def test_only_one_runs_at_a_time(workspace):
    assert [arm.name for arm in shortlist.start_experiment(workspace, "served", "served").arms] == [
        "served",
        "served-2",
    ]
    with pytest.raises(InputError, match="is running"):
        shortlist.start_experiment(workspace, "served", "external")


def test_a_stop_whose_report_fails_loses_nothing_and_status_judges_the_arms(a_day_later, tmp_path):
    home = Workspace(copy(a_day_later, tmp_path / "home"))
    experiment = start_on_both(home.root, shares=[80, 20])
    assert shortlist.status(home.root).release == experiment.arms[0].release != home.served().id
    recommender = shortlist.Recommender.open(home.root)
    recommender.recommend("u1"), recommender.recommend("u1"), recommender.recommend("u1", timestamp="2011-01-01")
    home.experiment_reports.touch()
    with pytest.raises(OSError):
        shortlist.stop_experiment(home.root)
    home.experiment_reports.unlink()
    recommender.record([{"user_id": "u1", "item_id": "too late"}])
    report = shortlist.experiment_report(home.root)
    assert not (report.is_running or home.experiment()) and report.days < 1
    assert (sum(counts(report, "lists").values()), sum(counts(report, "weighted_events").values())) == (3, 0)
