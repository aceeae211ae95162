"""Two releases side by side."""

from typing import Any, NamedTuple

from shortlist.metrics import RELATIONS, Interval
from shortlist.pipelines.report.page import as_json, flattened
from shortlist.release import Release
from shortlist.report import Report


class Comparison(NamedTuple):
    """Each line is a name, and its value in each release."""

    metrics: list[tuple[str, str, str]]
    settings: list[tuple[str, str, str]]  # those that differ
    difference: Interval | None  # in NDCG@10, the second less the first; None if they were tested on other requests
    verdict: str


def compare(first: Release, second: Release) -> Comparison:
    for release in (first, second):
        release.check_files()
    metrics = _side_by_side(_metrics(first.report), _metrics(second.report))
    settings = _side_by_side(*(dict(flattened(release.report.settings)) for release in (first, second)))
    changed = [(name, _beyond(one, other), _beyond(other, one)) for name, one, other in settings if one != other]
    difference = second.gain_over(first)
    return Comparison(metrics, changed, difference, _verdict(difference, first.id, second.id))


def _metrics(report: Report) -> dict[str, str]:
    headline, lists = report.headline, report.headline.lists
    measures = {
        "NDCG@10": lists["served"].ndcg.mean,
        "  of recall alone": lists["recall"].ndcg.mean,
        "  of popularity": lists["popularity"].ndcg.mean,
        "hit rate@10": lists["served"].hit_rate,
        "recall of the candidates": headline.funnel.candidates,
        "AUC": headline.auc,
        "GAUC": headline.gauc,
        "coverage": lists["served"].coverage,
        "diversity": lists["served"].diversity,
    }
    counts = {"events": report.data.events, "test requests": headline.requests}
    return {name: f"{count:,}" for name, count in counts.items()} | {
        name: "n/a" if value is None else f"{value:.4f}" for name, value in measures.items()
    }


def _side_by_side(first: dict[str, Any], second: dict[str, Any]) -> list[tuple[str, Any, Any]]:
    return [(name, first.get(name), second.get(name)) for name in first | second]


def _beyond(value: Any, other: Any) -> str:
    """A setting as text. Of a list that shares entries with the other release's, only what it adds."""
    if isinstance(value, list) and isinstance(other, list) and sorted(value) != sorted(other):
        added = [entry for entry in value if entry not in other]
        if len(added) < len(value):
            return ", ".join(["...", *map(as_json, added)])
    return "" if value is None else as_json(value)


def _verdict(difference: Interval | None, first: str, second: str) -> str:
    if difference is None:
        return (
            "Their test sets differ, so these figures cannot say which is better. For a paired comparison, train both "
            "on the same events with the same split."
        )
    mean, low, high = difference
    return (
        f"On the same test requests, {second} is {RELATIONS[difference.finding]} {first}: "
        f"NDCG@10 {mean:+.4f} (paired 95% interval {low:+.4f} to {high:+.4f})."
    )
