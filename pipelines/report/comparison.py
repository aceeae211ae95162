"""Two releases side by side."""

import json
from typing import NamedTuple

import numpy as np

from shortlist.metrics import Interval, bootstrap
from shortlist.pipelines.report.page import flattened
from shortlist.pipelines.report.wording import Figures, finding_of
from shortlist.release import Release

Row = tuple[str, str, str]  # a name, and its value in each release


class Comparison(NamedTuple):
    figures: list[Row]
    settings: list[Row]  # those that differ
    difference: Interval | None  # in NDCG@10, the second less the first; None if they were tested on other requests
    verdict: str


def compare(first: Release, second: Release) -> Comparison:
    for release in (first, second):
        release.check_files()
    reports = first.report, second.report
    difference = None
    if reports[0]["test_set"] == reports[1]["test_set"]:
        difference = bootstrap(np.load(second.gains_file) - np.load(first.gains_file))
    figures = _side_by_side(*map(_figures, reports))
    settings = _side_by_side(*(dict(flattened(report["settings"])) for report in reports))
    changed = [(name, _beyond(one, other), _beyond(other, one)) for name, one, other in settings if one != other]
    return Comparison(figures, changed, difference, _verdict(difference, first.id, second.id))


def _figures(report: Figures) -> dict[str, str]:
    headline = report["test"]["next_click"]
    lists = headline["lists"]
    measures = {
        "NDCG@10": lists["served"]["ndcg"]["mean"],
        "  of recall alone": lists["recall"]["ndcg"]["mean"],
        "  of popularity": lists["popularity"]["ndcg"]["mean"],
        "hit rate@10": lists["served"]["hit_rate"],
        "recall of the candidates": headline["funnel"]["candidates"],
        "AUC": headline["auc"],
        "GAUC": headline["gauc"],
        "coverage": lists["served"]["coverage"],
        "diversity": lists["served"]["diversity"],
    }
    counts = {"events": report["data"]["events"], "test requests": headline["requests"]}
    return {name: f"{count:,}" for name, count in counts.items()} | {
        name: "n/a" if value is None else f"{value:.4f}" for name, value in measures.items()
    }


def _side_by_side(first: dict[str, str], second: dict[str, str]) -> list[Row]:
    return [(name, first.get(name, ""), second.get(name, "")) for name in first | second]


def _beyond(own: str, other: str) -> str:
    """Of a list that shares entries with the other release's, only what it adds."""
    if not (own.startswith("[") and other.startswith("[")):
        return own
    entries, others = json.loads(own), json.loads(other)
    added = [entry for entry in entries if entry not in others]
    if len(added) == len(entries) or sorted(entries) == sorted(others):
        return own
    return ", ".join(["...", *(json.dumps(entry, ensure_ascii=False) for entry in added)])


def _verdict(difference: Interval | None, first: str, second: str) -> str:
    if difference is None:
        return (
            "Their test sets differ, so these figures cannot say which is better. For a paired comparison, train both "
            "on the same events with the same split."
        )
    relation = {"better": "better than", "worse": "worse than", "unclear": "not clearly different from"}
    mean, low, high = difference
    return (
        f"On the same test requests, {second} is {relation[finding_of(low, high)]} {first}: "
        f"NDCG@10 {mean:+.4f} (paired 95% interval {low:+.4f} to {high:+.4f})."
    )
