"""The report's charts."""

from collections import defaultdict
from collections.abc import Sequence

from markupsafe import Markup

from shortlist.pipelines.report.drawing import Bar, against_diagonal, bars, by_position, curves
from shortlist.pipelines.report.wording import KINDS, LISTS, slice_name
from shortlist.report import FunnelShares, ListName, Metrics, Report, RerankerMetrics, Slice

MAIN, SECOND = "#1f5fbf", "#e39b2d"
COLOURS = {"popularity": "#aab3bf", "most_bought": "#6b7685", "recall": SECOND, "ranker": "#86aee8", "served": MAIN}
TOP_FEATURES, TOP_FAMILIES = 14, 5


def charts(report: Report) -> dict[str, Markup]:
    headline, ranker = report.headline, report.ranker
    return {
        "ndcg": _ndcg(headline),
        "funnel": _funnel(headline.funnel, report.settings["recall"]["candidates"]),
        "routes": _routes(headline),
        "curves": curves(ranker.curves, {"train": SECOND, "valid": MAIN}, ranker.trees),
        "auc": _auc(report),
        "gain": _shares(ranker.gain, TOP_FEATURES),
        "gain_by_family": _shares(_by_family(ranker.gain), TOP_FAMILIES),
        "by_user": _slices(report.by_user_events, "Cold: a new user"),
        "by_item": _slices(report.by_item_events, "Cold: an item new to the models"),
        "coverage": _by_list(headline, "coverage", ".1%"),
        "diversity": _by_list(headline, "diversity", ".3f"),
    } | (_of_impressions(report.reranker) if report.reranker and report.reranker.are_shown else {})


def _of_impressions(metrics: RerankerMetrics) -> dict[str, Markup]:
    found = {
        "calibration": against_diagonal([(one.predicted, one.observed) for one in metrics.calibration], MAIN),
        "reranker_gain": _shares(metrics.gain, TOP_FEATURES),
    }
    if effects := metrics.positions:
        lines = {
            SECOND: [one.click_rate / effects[0].click_rate for one in effects],
            MAIN: [one.odds_ratio / effects[0].odds_ratio for one in effects],
        }
        found["positions"] = by_position([one.position for one in effects], lines)
    return found


def _ndcg(metrics: Metrics) -> Markup:
    ndcg = {name: one.ndcg for name, one in metrics.lists.items()}
    return bars([(LISTS[name], [Bar(mean, COLOURS[name], (low, high))]) for name, (mean, low, high) in ndcg.items()])


def _funnel(funnel: FunnelShares, depth: int) -> Markup:
    stages = {
        "available": "Was on offer at the time",
        "nominated": "Some route could find it",
        "candidates": f"Made the {depth} candidates",
        "top_10": "Made the top 10",
    }
    return bars([(label, [Bar(getattr(funnel, stage), MAIN)]) for stage, label in stages.items()], ".1%", full=1)


def _routes(metrics: Metrics) -> Markup:
    best_first = sorted(metrics.routes.items(), key=lambda route: -route[1].recall)
    return bars([(name, [Bar(route.recall, MAIN), Bar(route.alone, SECOND)]) for name, route in best_first], ".1%", 1)


def _auc(report: Report) -> Markup:
    rows = [
        (KINDS[kind], [Bar(metrics.auc, SECOND), Bar(metrics.gauc, MAIN)])
        for kind, metrics in report.test.items()
        if metrics.auc is not None and metrics.gauc is not None
    ]
    return bars(rows, full=1)


def _by_family(gain: dict[str, float]) -> dict[str, float]:
    families: dict[str, float] = defaultdict(float)
    for name, share in gain.items():
        families[name.partition(".")[0]] += share
    return families


def _shares(shares: dict[str, float], count: int) -> Markup:
    largest = sorted(shares, key=lambda name: -shares[name])[:count]
    return bars([(name, [Bar(shares[name], MAIN)]) for name in largest], ".1%")


def _slices(slices: Sequence[Slice], cold: str) -> Markup:
    shown: tuple[ListName, ...] = ("popularity", "recall", "served")
    return bars([(slice_name(one, cold), [Bar(one.ndcg[name], COLOURS[name]) for name in shown]) for one in slices])


def _by_list(metrics: Metrics, measure: str, form: str) -> Markup:
    rows = [(LISTS[name], [Bar(getattr(one, measure), COLOURS[name])]) for name, one in metrics.lists.items()]
    return bars(rows, form, 1)
