"""The report's sentences, for the page and the terminal alike."""

import textwrap
from pathlib import PurePath
from typing import NamedTuple

from shortlist.io.names import printable
from shortlist.metrics import Finding
from shortlist.pipelines.report.terms import BASELINES, HIT_RATE, KINDS, NDCG, RECALL, Term
from shortlist.report import ListName, Metrics, OrderMetrics, Report, RerankerMetrics, Slice
from shortlist.similar import HALF_TRUSTED

FEW_REQUESTS = 200
LONGEST_QUERY = 80
FINDINGS = {"better": "clearly better", "worse": "clearly worse", "unclear": "could be chance"}
SAME = "no difference"


class Margin(NamedTuple):
    """The served lists over a baseline's, on the same requests."""

    finding: Finding
    size: str
    interval: str
    words: str  # the finding, as the reader is told it


def margin(metrics: Metrics, baseline: ListName) -> Margin:
    difference, base = metrics.served_over[baseline], metrics.lists[baseline].ndcg.mean
    size = f"{difference.mean / base:+,.0%}" if base else f"{difference.mean:+.4f}"
    interval = f"{difference.mean:+.4f} ({difference.low:+.4f} to {difference.high:+.4f})"
    words = FINDINGS[difference.finding] if any(difference) else SAME
    return Margin(difference.finding, _with_minus(size), _with_minus(interval), words)


def baselines(metrics: Metrics) -> list[ListName]:
    """For users without a history, the most bought items are just the popular ones again."""
    lists = metrics.lists
    return [name for name in metrics.served_over if name != "most_bought" or lists[name] != lists["popularity"]]


def verdict(report: Report) -> str:
    return {
        "better": "It beats a list of popular items.",
        "worse": "It does worse than a list of popular items.",
        "unclear": "It is not clearly better than a list of popular items.",
    }[margin(report.headline, "popularity").finding]


def data_set(report: Report) -> str:
    events, data = report.settings["events"], report.data
    if events["path"]:
        source = "/".join(PurePath(events["path"]).parts[-2:]).lstrip("/")  # a file's folder often names the data
    else:
        source = f'the query "{textwrap.shorten(events["query"], LONGEST_QUERY)}"'
    return (
        f"The data is {printable(source)}: {data.events:,} events of {data.users:,} users on {data.items:,} items, "
        f"from {data.first[:10]} to {data.last[:10]}."
    )


def the_test(report: Report) -> str:
    by_time = report.settings["split"]["kind"] == "time"
    held_out = "The newest events were" if by_time else "Each user's last choice was"
    return (
        f"{held_out} held out as a test. For {counted(report.headline.requests, 'user')}, Shortlist made a top 10 "
        "just before their last choice, and each such request was judged by what the user then chose."
    )


def lead(report: Report) -> str:
    served, popular = (report.headline.lists[name].ndcg.mean for name in ("served", "popularity"))
    change = f" ({margin(report.headline, 'popularity').size})" if popular else ""
    return f"Shortlist scores {served:.4f} on NDCG@10, against {popular:.4f} for the most popular items{change}."


def measures(metrics: Metrics) -> list[tuple[Term, str, str, str]]:
    """Each measure of the same lists: of the served ones, of popular items, and the relative change."""
    served, popular = metrics.lists["served"], metrics.lists["popularity"]
    rows = [
        (NDCG, served.ndcg.mean, popular.ndcg.mean, ".4f"),
        (HIT_RATE, served.hit_rate, popular.hit_rate, ".1%"),
        (RECALL, served.recall, popular.recall, ".1%"),
    ]
    return [
        (term, format(ours, form), format(base, form), _with_minus(f"{ours / base - 1:+,.0%}") if base else "n/a")
        for term, ours, base, form in rows
    ]


def why_measures_differ(metrics: Metrics) -> str:
    served = metrics.lists["served"]
    several = (
        " Recall@10 is below the hit rate because a user can choose several items at once: finding one of four is a "
        "hit, but a recall of 25%."
    )
    return "Only NDCG@10 rewards a higher place in the list, so the verdict goes by it." + (
        several if served.recall < served.hit_rate else ""
    )


def stages(report: Report) -> str:
    """How a list is made, and whether the second stage is worth having."""
    if (order := report.decisions.order) != "ranker":
        but = " for lists without a cart" if report.test.keys() & {"cart", "anonymous_cart"} else ""
        finding = f"The ranker is not used{but} in this release, which follows the order of {BASELINES[order]} instead."
    else:
        finding = {
            "better": "Here the ranker improves on recall alone.",
            "worse": "Here the ranker does worse than recall alone.",
            "unclear": "Here the ranker is not clearly better than recall alone.",
        }[margin(report.headline, "recall").finding]
    return (
        "Shortlist makes a list in two stages. In the first, called recall, several methods (routes) vote for up to "
        f"{report.settings['recall']['candidates']:,} candidates. In the second, a LightGBM model (the ranker) puts "
        f"those in order. {finding}"
    )


def cautions(report: Report) -> list[str]:
    """What a reader should know before acting on the verdict."""
    notes, order = [], report.decisions.order
    if order != "ranker":
        by = "" if order == "recall" else " by a clear margin"
        notes.append(
            f"On the validation data, which comes before the test, the ranker did not beat {BASELINES[order]}{by}."
        )
    if report.decisions.blend:
        notes.append("A click model also has a share in the order that users get, and the top 10's figures omit it.")
    if (count := report.headline.requests) < FEW_REQUESTS:
        notes.append(f"The headline rests on only {counted(count, 'request')}, so its figures are rough.")
    for kind, metrics in report.test.items():
        for baseline in baselines(metrics):
            is_said_elsewhere = baseline == "recall" or (kind, baseline) == ("next_click", "popularity")
            if not is_said_elsewhere and margin(metrics, baseline).finding == "worse":
                notes.append(f"For {KINDS[kind].name.lower()}, {BASELINES[baseline]} do better than Shortlist's lists.")
    return notes


def cold_start(report: Report) -> list[str]:
    """How many users and items were new in the test, and how many of them its figures rest on."""
    data, test = report.data, report.test
    if data.new_users is None or data.new_items is None:
        return []
    if report.settings["split"]["kind"] != "time":
        users = "Leave-one-out trains on every user's first choice, so only a split by time can test new users."
    elif "new_user" in test:
        users = f"{counted(data.new_users, 'user')} made their first choice in the test period."
        users += _sampled(test["new_user"].requests, data.new_users, "")
    else:
        users = "No user made their first choice in the test period, so new users could not be tested."
    if "new_item" not in test:
        return [users, "No item was first chosen in the test data, so new items could not be tested."]
    items = f"The test data holds the first choice of {counted(data.new_items, 'item')}."
    items += _sampled(test["new_item"].requests, data.new_items, ", with at most one for each user")
    if missing := 1 - test["new_item"].funnel.available:
        items += (
            f" In {missing:.0%} of these requests no list could have held the item, as happens when the item table "
            "does not list it yet."
        )
    if not test["new_item"].lists["served"].hit_rate:
        items += " No new item made the top 10 at its first request."
    return [users, items]


def given_lists(metrics: RerankerMetrics) -> str:
    """What the reranker was tested on."""
    if not metrics.are_shown:
        return f"{metrics.lists:,} requests, each with the items that the user chose among random ones"
    return f"the last {metrics.lists:,} lists that users were shown, with {metrics.items:,} items shown (impressions)"


def use_of_reranker(report: Report) -> list[str]:
    decisions, metrics = report.decisions, report.reranker
    if not metrics:
        return []
    if not metrics.are_shown:
        return {
            "reranker": [
                "On the validation data, `score` did better with a model of its own than with the ranker, so its "
                "scores are not those of `recommend`."
            ],
            "popularity": ["On the validation data nothing did better than popularity, so `score` goes by that."],
        }.get(decisions.scoring, [])
    notes = [
        f"On the validation data, a click model learnt from impressions helped `recommend`, so it has a share of "
        f"{decisions.blend:.0%} in the order that users get. The figures for the top 10 leave that out, since "
        "a past click can only fall on what was shown then."
        if decisions.blend
        else "On the validation data, a click model learnt from impressions did not clearly help `recommend`, so it "
        "does not change the top 10."
    ]
    if decisions.scoring != "reranker":
        notes.append(
            "The ranker ordered the validation lists better, so `score` takes only its probabilities from the click "
            "model."
        )
    if metrics.items < 2 * metrics.lists:
        notes.append(
            "Most lists have one item, so GAUC compares a user's impressions of different times. That counts against a "
            "model that follows the user's latest clicks. Go by AUC and log loss."
        )
    return notes


def cells(metrics: OrderMetrics) -> list[str]:
    return ["n/a" if value is None else f"{value:.4f}" for value in metrics.model_dump().values()]


def of_similar(report: Report) -> list[str]:
    items = {"rare": f"fewer than {HALF_TRUSTED}", "popular": f"{HALF_TRUSTED} or more"}
    return [
        f"Where a user's last item had been chosen {items[kind]} times, the 10 most similar items held their next "
        f"choice in {one.hit_rate:.1%} of {counted(one.requests, 'request')}. Going only by the users that two items "
        f"share gave {one.by_users_alone:.1%}."
        for kind, one in report.similar.items()
    ]


def dropped_routes(report: Report) -> str:
    dropped = ", ".join(report.dropped_routes)
    return f"Left out, as they add nothing on this data: {dropped}." if dropped else ""


def cost_of_variety(report: Report) -> str:
    cost = report.headline.variety.ndcg_cost
    return (
        f"The variety rules, with `rules.near_copies`, {'lower' if cost > 0 else 'raise'} NDCG@10 by {abs(cost):.1%}."
        if cost
        else ""
    )


def refit(report: Report) -> str:
    said = "After these figures were measured, the release learnt from the test events too, so that it is up to date."
    return said if report.settings["refit"] else ""


def slice_name(group: Slice, unit: str) -> str:
    low, below = group.at_least, group.below
    span = f"{low:,} or more" if below is None else f"{low:,} to {below - 1:,}" if below > low + 1 else f"{low:,}"
    return f"{span} {unit} ({counted(group.requests, 'request')})"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _sampled(requests: int, total: int, limit: str) -> str:
    return f" The test has a sample of {requests:,} of them{limit}." if requests < total else ""


def _with_minus(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")
