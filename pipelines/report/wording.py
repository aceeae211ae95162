"""The figures in plain words. A difference is called one only where its 95% interval leaves out zero."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

Figures = Mapping[str, Any]
Finding = Literal["better", "worse", "unclear"]

KINDS = {"next_click": "The next click", "return_visit": "A return visit", "new_user": "A new user's first click"}
LISTS = {"popularity": "Popularity", "recall": "Recall alone", "ranker": "Ranked", "served": "Served"}
FEW_REQUESTS = 200


class Margin(NamedTuple):
    """The served lists over a baseline's, on the same requests."""

    finding: Finding
    size: str
    interval: str


def finding_of(low: float, high: float) -> Finding:
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def margin(quality: Figures, baseline: str) -> Margin:
    difference, base = quality["served_over"][baseline], quality["lists"][baseline]["ndcg"]["mean"]
    size = f"{difference['mean'] / base:+,.0%}" if base else f"{difference['mean']:+.3f}"
    interval = f"{difference['mean']:+.4f} ({difference['low']:+.4f} to {difference['high']:+.4f})"
    return Margin(finding_of(difference["low"], difference["high"]), _with_minus(size), _with_minus(interval))


def verdict(report: Figures) -> str:
    headline = report["test"]["next_click"]
    opening = {
        "better": "It beats a list of popular items",
        "worse": "It does worse than a list of popular items",
        "unclear": "It is not clearly better than a list of popular items",
    }
    ranker = {
        "better": "the ranker improves on recall alone",
        "worse": "the ranker does worse than recall alone",
        "unclear": "the ranker is not clearly better than recall alone",
    }
    over_popularity, over_recall = (margin(headline, name).finding for name in ("popularity", "recall"))
    if report["decisions"]["order"] != "ranker":
        return f"{opening[over_popularity]}. The ranker is not used."
    link = "and" if (over_popularity == "better") == (over_recall == "better") else "but"
    return f"{opening[over_popularity]}, {link} {ranker[over_recall]}."


def cautions(report: Figures) -> list[str]:
    """What a reader should know before acting on the verdict."""
    notes, order = [], report["decisions"]["order"]
    if order != "ranker":
        notes.append(f"On the valid part the ranker did not beat {order}, so lists follow {order}'s order.")
    if (count := report["test"]["next_click"]["requests"]) < FEW_REQUESTS:
        notes.append(f"The test has only {count:,} requests, so all its figures are rough.")
    for kind, quality in report["test"].items():
        if kind != "next_click" and margin(quality, "popularity").finding == "worse":
            notes.append(f"For {KINDS[kind].lower()}, popular items do better than the served lists.")
    return notes


def slice_name(own: Figures, cold: str) -> str:
    low, below = own["from"], own["below"]
    span = cold if not low else f"{low:,} or more events" if below is None else f"{low:,} to {below - 1:,} events"
    return f"{span} ({own['requests']:,} request{'' if own['requests'] == 1 else 's'})"


def _with_minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
