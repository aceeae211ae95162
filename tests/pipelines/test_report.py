"""The report says no more than its figures show, and `compare` pairs only what can be paired."""

import html
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.cli.report import print_report
from shortlist.config.model import Decisions
from shortlist.errors import ReleaseError
from shortlist.metrics import Interval
from shortlist.pipelines.report.page import render
from shortlist.pipelines.report.wording import cautions, cold_start, data_set, margin, stages, verdict
from shortlist.release import Manifest, Release
from shortlist.report import Report
from shortlist.workspace import Workspace
from tests.commands import run_shortlist
from tests.logs import SMALL, START, make_events, make_workspace

BETTER, UNCLEAR, WORSE = (Interval(mean, mean - 0.01, mean + 0.01) for mean in (0.02, 0.005, -0.02))


@pytest.fixture
def report(trained):
    return Workspace(trained).served().report


def test_a_release_seals_its_report_and_the_same_figures_give_the_same_page(trained):
    release = Workspace(trained).served()
    assert "report.html" in release.read(Manifest).checksums
    assert release.report_page.read_text("utf-8") == render(release.report, release.id)


@pytest.mark.parametrize(
    ("popularity", "recall", "opening", "ranker"),
    [
        (BETTER, BETTER, "It beats", "improves on"),
        (BETTER, UNCLEAR, "It beats", "is not clearly better than"),
        (BETTER, WORSE, "It beats", "does worse than"),
        (UNCLEAR, UNCLEAR, "It is not clearly better than", "is not clearly better than"),
        (WORSE, BETTER, "It does worse than", "improves on"),
    ],
)
def test_the_verdict_follows_the_paired_intervals(report, popularity, recall, opening, ranker):
    report.headline.served_over = {"popularity": popularity, "recall": recall}
    assert verdict(report) == f"{opening} a list of popular items."
    assert stages(report).endswith(f"the ranker {ranker} recall alone.")


def test_it_warns_of_an_overruled_ranker_a_small_test_and_users_who_fare_worse(report):
    headline = report.headline
    report.test = {"next_click": headline.model_copy(update={"requests": 5000})}
    report.decisions = Decisions(order="ranker")
    assert cautions(report) == []
    report.decisions = Decisions(order="recall")
    report.test = {
        "next_click": headline.model_copy(update={"requests": 9}),
        "new_user": headline.model_copy(update={"served_over": {"popularity": WORSE}}),
    }
    overruled, small, worse = cautions(report)
    assert "The ranker is not used" in stages(report)
    assert "did not beat recall alone" in overruled
    assert "only 9 requests" in small
    assert "new user" in worse


def test_a_release_with_nothing_to_show_still_has_a_report(report):
    headline = report.headline.model_copy(update={"auc": None, "gauc": None})
    for one in headline.lists.values():
        one.ndcg = Interval(0, 0, 0)
    report.test, report.settings["items"] = {"next_click": headline}, None
    report.ranker.trees, report.ranker.curves, report.ranker.gain = 1, {"train": [0.5]}, {"fusion.rank": 0}
    page = render(report, "one")
    assert "too few chosen items" in page
    assert "The items have no genres" in page
    assert "found no feature to be of use" in page and "fusion.rank" not in page
    assert "%" not in margin(headline, "popularity").size  # there is no share of zero


def text_of(report):
    body = render(report, "one").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def test_page_and_terminal_lead_with_ndcg_and_say_what_the_other_measures_count(report, capsys):
    print_report(report)
    served, popular = (report.headline.lists[name] for name in ("served", "popularity"))
    change = f"{served.ndcg.mean / popular.ndcg.mean - 1:+,.0%}"
    for text in (text_of(report), " ".join(capsys.readouterr().out.split())):
        lead = (
            f"{served.ndcg.mean:.4f} on NDCG@10, against {popular.ndcg.mean:.4f} for the most popular items ({change})"
        )
        assert text.index(lead) < text.index("%") < text.index(lead) + len(lead)
        assert f"{served.hit_rate:.1%} {popular.hit_rate:.1%}" in text and "at least one chosen item" in text
        assert f"{served.recall:.1%} {popular.recall:.1%}" in text and "share of a request's chosen items" in text
        assert f"events.parquet: {len(make_events()):,} events of 200 users" in text
        assert text.index("In the first, called recall") < text.lower().index("recall alone")
        assert report.route_descriptions["popularity"] in text
        assert report.feature_meanings[next(iter(report.ranker.gain))].replace("`", "")[:-1] in text.replace("`", "")


def test_the_data_is_named_by_its_folder_and_file_or_by_its_query(report):
    report.settings["events"] |= {"path": "/srv/exports/ml-100k/u.data"}
    assert "is ml-100k/u.data:" in data_set(report)
    report.settings["events"] |= {"path": None, "query": "SELECT *\n  FROM orders"}
    assert 'is the query "SELECT * FROM orders":' in data_set(report)


def test_each_chart_has_a_name_and_its_figures_in_words(report):
    page = render(report, "one")
    titles = dict(re.findall(r'<h3 id="([^"]+)">([^<]+)', page))
    described = {}
    for chart in map(ElementTree.fromstring, re.findall("<svg.*?</svg>", page, re.DOTALL)):
        assert chart.get("role") == "img" and chart.get("aria-describedby") == chart.find("desc").get("id")
        described[titles[chart.get("aria-labelledby")]] = chart.findtext("desc")
    assert len(described) == page.count("<figure>") and all(re.search(r"\d", words) for words in described.values())
    assert f"(up to 200): {report.headline.funnel.candidates:.1%}." in described["The funnel"]


def test_new_users_and_new_items_are_tested_at_their_first_request(tmp_path):
    """Each newcomer goes on to choose more, and each new item comes in one basket with an old one."""
    cut, old = START + pd.Timedelta(days=93), make_events(users=60)
    rows = [(f"late{n}", f"i{n + 6 * step}", 1 + n + 24 * step) for n in range(8) for step in range(3)]
    rows += [(f"late{n}", item, 100 + n) for n in range(5) for item in (f"fresh{n % 3}", "i100")]
    rows += [("late0", "fresh3", 120)]
    late = pd.DataFrame(rows, columns=["user_id", "item_id", "hours"])
    late = late.assign(timestamp=cut + pd.to_timedelta(late.pop("hours"), unit="h"), rating=5.0)
    events = pd.concat([old, late])
    folder = make_workspace(tmp_path, events, attributes=False)
    settings = {"split.test_from": cut.to_pydatetime(), "recall.routes": ["popularity"], "replay.requests": 300}
    report = shortlist.train(folder, SMALL | settings).report

    users = shortlist.held_out_requests(folder, kind="new_user").set_index("user_id")
    assert users.labels.map(list).to_dict() == {f"late{n}": [f"i{n}"] for n in range(8)}
    assert not users.history.map(len).any()
    items = shortlist.held_out_requests(folder, kind="new_item")
    firsts = events.sort_values("timestamp", kind="stable").drop_duplicates("item_id").query("timestamp >= @cut")
    assert sorted(items.user_id) == sorted(set(firsts.user_id)) and (items.labels.map(len) == 1).all()
    asked = zip(items.user_id, items.labels.str[0], items.timestamp, strict=True)
    assert set(asked) < set(zip(firsts.user_id, firsts.item_id, firsts.timestamp, strict=True))

    of_users, of_items = cold_start(report)
    assert of_users == "8 users made their first choice in the test period." and report.test["new_user"].requests == 8
    assert f"first choice of {len(firsts)} items. The test has a sample of {len(items)} of them" in of_items
    assert "In 100% of these requests no list could have held the item" in of_items  # there is no item table
    headline = shortlist.held_out_requests(folder)
    assert sorted(headline.user_id) == sorted(set(events.user_id[events.timestamp >= cut]))
    for slices in (report.by_user_events, report.by_item_events):
        assert sum(one.requests for one in slices) == len(headline)


@pytest.mark.parametrize("variant", ["leave-one-out", "classic"])
def test_under_leave_one_out_it_says_why_no_new_user_was_tested(trained_as, variant):
    report = trained_as(variant).report
    text = text_of(report)
    assert "new_user" not in report.test and "only a split by time can test new users" in text
    assert "Each user's last choice was held out" in text and "test period" not in text


def test_an_older_report_claims_nothing_that_it_did_not_count(report):
    added = {"route_descriptions": True, "feature_meanings": True, "data": {"new_users", "new_items"}}
    older = Report.model_validate_json(report.model_dump_json(exclude=added))
    assert cold_start(older) == [] and verdict(older) in text_of(older)


def twin_of(release, gain=0.0, **fields):
    """A sealed copy whose every test request did better by `gain`."""
    twin = Release(shutil.copytree(release.folder, release.folder.with_name("9-twin")))
    np.save(twin.gains_file, np.load(twin.gains_file) + gain)
    twin.write(release.report.model_copy(update=fields))
    twin.seal({}, {})
    return twin


def test_compare_gives_the_paired_difference_and_the_settings_that_differ(workspace):
    served = Workspace(workspace).served()
    settings = served.report.settings
    recall = settings["recall"] | {"routes": [*settings["recall"]["routes"], "mine"]}
    twin = twin_of(served, 0.001, settings=settings | {"seed": 7, "recall": recall})
    printed = run_shortlist(workspace, "compare", served.id, twin.id)
    assert f"{twin.id} is better than {served.id}: NDCG@10 +0.0010 (paired 95% interval +0.0010 to +0.0010)" in printed
    assert ["seed", "42", "7"] in [line.split() for line in printed.splitlines()]
    assert ["recall.routes", "...", "...,", '"mine"'] in [line.split() for line in printed.splitlines()]
    assert "recipe" not in printed
    assert "is worse than" in run_shortlist(workspace, "compare", twin.id, served.id)
    assert "not clearly different" in run_shortlist(workspace, "compare", twin.id, twin.id)


def test_compare_says_when_the_test_sets_differ_or_a_release_is_damaged(workspace):
    served = Workspace(workspace).served()
    twin = twin_of(served, 0.1, test_set="another")
    printed = run_shortlist(workspace, "compare", served.id, twin.id)
    assert "test sets differ" in printed
    assert "is better than" not in printed
    (twin.folder / "report.json").write_text("{")
    with pytest.raises(ReleaseError, match=r"report\.json does not match its checksum"):
        run_shortlist(workspace, "compare", served.id, twin.id)
