"""The report in plain words, for the page and the terminal alike."""

from typing import NamedTuple

from shortlist.metrics import Finding
from shortlist.report import ListName, Metrics, OrderMetrics, Report, RerankerMetrics, Slice

KINDS = {
    "next_click": "The next click",
    "return_visit": "A return visit",
    "new_user": "A new user's first click",
    "new_to_you": "A return visit, new items only",
    "cart": "A user's cart",
    "anonymous_cart": "A stranger's cart",
}
LISTS = {
    "popularity": "Popularity",
    "most_bought": "Most bought",
    "recall": "Recall alone",
    "ranker": "Ranked",
    "served": "Served",
}
BASELINES = {"popularity": "popular items", "most_bought": "each user's most bought", "recall": "recall alone"}
ORDERERS = {
    "order_shown": "The order shown",
    "item_rate": "Each item's click rate",
    "popularity": "Popularity",
    "score": "Shortlist",
}
FEW_REQUESTS = 200


class Margin(NamedTuple):
    """The served lists over a baseline's, on the same requests."""

    finding: Finding
    size: str
    interval: str


def margin(metrics: Metrics, baseline: ListName) -> Margin:
    difference, base = metrics.served_over[baseline], metrics.lists[baseline].ndcg.mean
    size = f"{difference.mean / base:+,.0%}" if base else f"{difference.mean:+.3f}"
    interval = f"{difference.mean:+.4f} ({difference.low:+.4f} to {difference.high:+.4f})"
    return Margin(difference.finding, _with_minus(size), _with_minus(interval))


def verdict(report: Report) -> str:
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
    over_popularity, over_recall = (
        margin(report.headline, "popularity").finding,
        margin(report.headline, "recall").finding,
    )
    if report.decisions.order != "ranker":
        return f"{opening[over_popularity]}. The ranker is not used."
    link = "and" if (over_popularity == "better") == (over_recall == "better") else "but"
    return f"{opening[over_popularity]}, {link} {ranker[over_recall]}."


def cautions(report: Report) -> list[str]:
    """What a reader should know before acting on the verdict."""
    notes, order = [], report.decisions.order
    if order != "ranker":
        notes.append(f"On the valid part the ranker did not beat {BASELINES[order]}, so lists follow that order.")
    if (count := report.headline.requests) < FEW_REQUESTS:
        notes.append(f"The test has only {count:,} requests, so all its figures are rough.")
    for kind, metrics in report.test.items():
        if kind != "next_click" and margin(metrics, "popularity").finding == "worse":
            notes.append(f"For {KINDS[kind].lower()}, popular items do better than the served lists.")
        if "most_bought" in metrics.served_over and margin(metrics, "most_bought").finding == "worse":
            notes.append(f"For {KINDS[kind].lower()}, each user's most bought items do better than the served lists.")
    return notes


def given_lists(metrics: RerankerMetrics) -> str:
    """What the reranker was tested on."""
    if not metrics.are_shown:
        return f"{metrics.lists:,} requests, each with the items that the user took among random ones"
    return f"the last {metrics.lists:,} lists that were shown, with {metrics.items:,} impressions"


def use_of_reranker(report: Report) -> list[str]:
    decisions, metrics = report.decisions, report.reranker
    if not metrics:
        return []
    if not metrics.are_shown:
        return {
            "reranker": [
                "On valid, `score` did better without the ranker, so its scores are not those of `recommend`."
            ],
            "popularity": ["On valid, nothing ordered random items better than popularity, so `score` goes by that."],
        }.get(decisions.scoring, [])
    notes = [
        f"On valid, impressions helped `recommend`, so they have a share of {decisions.blend:.0%} in its order. The "
        "figures for the top 10 leave that out, since a past click can only fall on what was shown then."
        if decisions.blend
        else "On valid, impressions did not clearly help `recommend`, so they do not change its order."
    ]
    if decisions.scoring != "reranker":
        notes.append("The ranker ordered the valid lists better, so impressions give `score` only its probabilities.")
    if metrics.items < 2 * metrics.lists:
        notes.append(
            "Most lists have one item, so GAUC compares a user's impressions of different times. That counts against a "
            "model that follows the user's latest clicks. Go by AUC and log loss."
        )
    return notes


def cells(metrics: OrderMetrics) -> list[str]:
    return ["n/a" if value is None else f"{value:.4f}" for value in metrics.model_dump().values()]


def of_similar(report: Report) -> list[str]:
    items = {"rare": "an item with few events", "popular": "a well-known item"}
    return [
        f"For {items[kind]}, `similar` held what the user took next in {one.hit_rate:.1%} of {one.requests:,} "
        f"requests. Going by shared users alone managed {one.by_users_alone:.1%}."
        for kind, one in report.similar.items()
    ]


def dropped_routes(report: Report) -> str:
    dropped = ", ".join(report.dropped_routes)
    return f"Left out, as they add nothing on this log: {dropped}." if dropped else ""


def cost_of_variety(report: Report) -> str:
    cost = report.headline.variety.ndcg_cost
    return f"The variety rules {'cost' if cost > 0 else 'add'} {abs(cost):.1%} of NDCG@10." if cost else ""


def refit(report: Report) -> str:
    return (
        "The figures come from before the release caught up with its test events." if report.settings["refit"] else ""
    )


def slice_name(group: Slice, cold: str) -> str:
    low, below = group.at_least, group.below
    span = cold if not low else f"{low:,} or more events" if below is None else f"{low:,} to {below - 1:,} events"
    return f"{span} ({group.requests:,} request{'' if group.requests == 1 else 's'})"


def _with_minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
