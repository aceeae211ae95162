"""The report's charts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from shortlist.pipelines.report.drawing import Bar, Chart, Group, Line, bars, lines
from shortlist.pipelines.report.terms import KINDS, LISTS
from shortlist.pipelines.report.wording import slice_name
from shortlist.report import FunnelShares, ListName, Metrics, RankerSummary, Report, RerankerMetrics, Slice

MAIN, SECOND = "#1f5fbf", "#e39b2d"
COLOURS = {"popularity": "#aab3bf", "most_bought": "#6b7685", "recall": SECOND, "ranker": "#86aee8", "served": MAIN}
TOP_FEATURES, TOP_FAMILIES = 10, 5


def charts(report: Report) -> dict[str, Chart]:
    headline, meanings, reranker = report.headline, report.feature_meanings, report.reranker
    return {
        "ndcg": _ndcg(headline),
        "funnel": _funnel(headline.funnel, report.settings["recall"]["candidates"]),
        "routes": _routes(headline, report.route_descriptions),
        "curves": _curves(report.ranker),
        "auc": _auc(report),
        "gain": _shares(report.ranker.gain, TOP_FEATURES, meanings),
        "gain_by_family": _families(report),
        "by_user": _slices(report.by_user_events, "earlier events"),
        "by_item": _slices(report.by_item_events, "times"),
        "coverage": _by_list(headline, "coverage", ".1%"),
        "diversity": _by_list(headline, "diversity", ".3f"),
    } | (_of_impressions(reranker, meanings) if reranker and reranker.are_shown else {})


def _of_impressions(metrics: RerankerMetrics, meanings: Mapping[str, str]) -> dict[str, Chart]:
    points = [(one.predicted, one.observed) for one in metrics.calibration]
    end = max(map(max, points))
    found = {
        "calibration": lines(
            [Line("Shortlist", MAIN, points)], "predicted click rate", "observed click rate", [(0, 0), (end, end)]
        ),
        "reranker_gain": _shares(metrics.gain, TOP_FEATURES, meanings),
    }
    if effects := metrics.positions:
        rates = [(one.position, one.click_rate / effects[0].click_rate) for one in effects]
        odds = [(one.position, one.odds_ratio / effects[0].odds_ratio) for one in effects]
        drawn = [Line("Click rate", SECOND, rates), Line("Due to the position alone", MAIN, odds)]
        found["positions"] = lines(drawn, "position", "ratio to the top position")
    return found


def _ndcg(metrics: Metrics) -> Chart:
    return bars(
        [
            Group(LISTS[name].name, [Bar(one.ndcg.mean, COLOURS[name], interval=one.ndcg[1:])], LISTS[name].meaning)
            for name, one in metrics.lists.items()
        ]
    )


def _funnel(funnel: FunnelShares, depth: int) -> Chart:
    stages = {
        "available": "Could be recommended to that user",
        "nominated": "Was found by some route",
        "candidates": f"Made the candidates (up to {depth:,})",
        "top_10": "Made the top 10 (this is recall@10)",
    }
    return bars([Group(label, [Bar(getattr(funnel, stage), MAIN)]) for stage, label in stages.items()], ".1%", full=1)


def _routes(metrics: Metrics, descriptions: Mapping[str, str]) -> Chart:
    groups = [
        Group(name, [Bar(one.recall, MAIN, "finds"), Bar(one.alone, SECOND, "alone finds")], descriptions.get(name, ""))
        for name, one in sorted(metrics.routes.items(), key=lambda route: -route[1].recall)
    ]
    return bars(groups, ".1%", full=1)


def _curves(ranker: RankerSummary) -> Chart:
    looks = {"train": ("Training data", SECOND), "valid": ("Validation data", MAIN)}
    drawn = [
        Line(*looks[part], list(enumerate(values, start=1)), has_dots=len(values) < 2)
        for part, values in ranker.curves.items()
    ]
    values = [value for curve in ranker.curves.values() for value in curve]
    kept = [(ranker.trees, min(values)), (ranker.trees, max(values))]
    return lines(drawn, "number of trees", "AUC" if ranker.metric == "auc" else "log loss", kept)


def _auc(report: Report) -> Chart:
    groups = [
        Group(KINDS[kind].name, [Bar(metrics.auc, SECOND, "AUC"), Bar(metrics.gauc, MAIN, "GAUC")])
        for kind, metrics in report.test.items()
        if metrics.auc is not None and metrics.gauc is not None
    ]
    return bars(groups, ".3f", full=1)


def _families(report: Report) -> Chart:
    """A family that is no route has no description of its own, so its strongest feature speaks for it."""
    shares: dict[str, float] = defaultdict(float)
    notes = dict(report.route_descriptions)
    for name, share in report.ranker.gain.items():
        shares[family := name.partition(".")[0]] += share
        if meaning := report.feature_meanings.get(name):
            notes.setdefault(family, f"For example: {meaning}")
    return _shares(shares, TOP_FAMILIES, notes)


def _shares(shares: Mapping[str, float], count: int, notes: Mapping[str, str]) -> Chart:
    largest = sorted(filter(shares.get, shares), key=lambda name: -shares[name])[:count]
    return bars([Group(name, [Bar(shares[name], MAIN)], notes.get(name, "")) for name in largest], ".1%")


def _slices(slices: Sequence[Slice], unit: str) -> Chart:
    shown: tuple[ListName, ...] = ("popularity", "recall", "served")
    return bars(
        [
            Group(slice_name(one, unit), [Bar(one.ndcg[name], COLOURS[name], LISTS[name].name) for name in shown])
            for one in slices
        ]
    )


def _by_list(metrics: Metrics, measure: str, form: str) -> Chart:
    groups = [
        Group(LISTS[name].name, [Bar(getattr(one, measure), COLOURS[name])]) for name, one in metrics.lists.items()
    ]
    return bars(groups, form, full=1)
