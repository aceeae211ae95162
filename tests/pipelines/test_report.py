"""The report says no more than its figures show, and `compare` pairs only what can be paired."""

import shutil

import numpy as np
import pytest

from shortlist.config.model import Decisions
from shortlist.errors import ReleaseError
from shortlist.metrics import Interval
from shortlist.pipelines.report.page import render
from shortlist.pipelines.report.wording import cautions, margin, verdict
from shortlist.release import Manifest, Release
from shortlist.workspace import Workspace
from tests.commands import run_shortlist

BETTER, UNCLEAR, WORSE = (Interval(mean, mean - 0.01, mean + 0.01) for mean in (0.02, 0.005, -0.02))


@pytest.fixture
def report(trained):
    return Workspace(trained).served().report


def test_a_release_seals_its_report_and_the_same_figures_give_the_same_page(trained):
    release = Workspace(trained).served()
    assert "report.html" in release.read(Manifest).checksums
    assert release.report_page.read_text("utf-8") == render(release.report, release.id)


@pytest.mark.parametrize(
    ("popularity", "recall", "words"),
    [
        (BETTER, BETTER, "It beats a list of popular items, and the ranker improves on recall alone."),
        (BETTER, UNCLEAR, "It beats a list of popular items, but the ranker is not clearly better than recall alone."),
        (BETTER, WORSE, "but the ranker does worse than recall alone"),
        (UNCLEAR, UNCLEAR, "It is not clearly better than a list of popular items, and the ranker is not"),
        (WORSE, BETTER, "It does worse than a list of popular items, but"),
    ],
)
def test_the_verdict_follows_the_paired_intervals(report, popularity, recall, words):
    report.headline.served_over = {"popularity": popularity, "recall": recall}
    assert words in verdict(report)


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
    assert "The ranker is not used" in verdict(report)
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
    assert "%" not in margin(headline, "popularity").size  # there is no share of zero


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
