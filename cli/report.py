"""Prints a release's report."""

import textwrap

from typer import echo

from shortlist.cli.printing import print_table
from shortlist.pipelines.report import terms, wording
from shortlist.report import Metrics, Report

TOP_FEATURES, WIDTH = 15, 100


def print_report(report: Report) -> None:
    _print_headline(report)
    for kind, metrics in report.test.items():
        _print_metrics(terms.KINDS[kind], metrics)
    _print_paragraph(*wording.cold_start(report))
    _print_routes(report)
    _print_features(report)
    if reranker := report.reranker:
        _print_paragraph(f"`score` orders items that you bring. It was tested on {wording.given_lists(reranker)}.")
        rows = ((terms.ORDERERS[name], *wording.cells(one)) for name, one in reranker.orders.items())
        print_table(["by", "AUC", "GAUC", "NDCG@10", "log loss"], rows, numbers=range(1, 5))
        _print_paragraph(*wording.use_of_reranker(report))
    _print_paragraph(*wording.of_similar(report))
    if (variety := report.headline.variety).diversity_after != variety.diversity_before:
        _print_paragraph(
            f"The diversity of a list's genres, from 0 to 1, is {variety.diversity_before:.3f} before the variety "
            f"rules and {variety.diversity_after:.3f} after them.",
            wording.cost_of_variety(report),
        )
    _print_paragraph(wording.refit(report))
    # Once more, since the headline has scrolled out of view by now.
    _print_paragraph(wording.verdict(report), wording.lead(report), *wording.cautions(report))


def _print_paragraph(*sentences: str) -> None:
    if text := " ".join(filter(None, sentences)):
        echo("\n" + textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False))


def _print_terms(*some: terms.Term) -> None:
    for name, meaning in some:
        echo(textwrap.fill(f"{name}: {meaning}", WIDTH, initial_indent="  ", subsequent_indent="    "))


def _print_headline(report: Report) -> None:
    headline = report.headline
    _print_paragraph(wording.verdict(report), wording.lead(report))
    _print_paragraph(wording.data_set(report), wording.the_test(report))
    measures = wording.measures(headline)
    rows = ((term.name, *figures) for term, *figures in measures)
    print_table(["measure", "Shortlist", "popular items", "change"], rows, numbers=[1, 2, 3])
    _print_terms(*(term for term, *_ in measures))
    _print_paragraph(wording.why_measures_differ(headline))
    _print_paragraph(wording.stages(report), "The tables below compare these lists:")
    _print_terms(*(terms.LISTS[name] for name in headline.lists))
    _print_paragraph(
        "Coverage is the share of all items that made anyone's top 10. AUC is how often the ranker puts a chosen item "
        "above another candidate, and GAUC is the same within each request."
    )


def _print_features(report: Report) -> None:
    ranker, meanings = report.ranker, report.feature_meanings
    _print_paragraph(
        f"The ranker has {wording.counted(ranker.trees, 'tree')}, learnt from {ranker.rows:,} rows. These features "
        "have the largest shares of its gain, which is how much the trees improved their fit by using them:"
    )
    rows = [(name, f"{gain:.1%}", meanings.get(name, "")) for name, gain in ranker.gain.items()]
    print_table(["feature", "gain", "meaning"], rows[:TOP_FEATURES], numbers=[1])


def _print_routes(report: Report) -> None:
    recall = report.settings["recall"]
    weights = recall["weights"], recall["weights"] | recall["return_weights"]
    finds = report.route_descriptions
    routes = [
        (name, *(f"{kind.get(name, 1):g}" for kind in weights), f"{route.recall:.3f}", finds.get(name, ""))
        for name, route in report.headline.routes.items()
    ]
    _print_paragraph(
        f"Recall at {recall['candidates']} is the share of the chosen items among a route's candidates. A route's "
        "votes have one weight during a user's visit, and another at its start."
    )
    fused = ("all routes", "", "", f"{report.headline.funnel.candidates:.3f}", "The candidates that the votes pick")
    print_table(["route", "weight", "at start", "recall", "finds"], [*routes, fused], [1, 2, 3])
    if report.dropped_routes:
        echo(wording.dropped_routes(report))
    if any(":" in name for name in report.dropped_routes):
        echo("To keep a route of your own, give it a weight above 0 in `recall.weights`.")


def _print_metrics(kind: terms.Term, metrics: Metrics) -> None:
    auc, gauc = ("n/a" if value is None else f"{value:.4f}" for value in (metrics.auc, metrics.gauc))
    _print_paragraph(f"{kind.name} ({wording.counted(metrics.requests, 'request')}). {kind.meaning}")
    echo(f"Among the candidates, AUC {auc} and GAUC {gauc}.")
    rows = [
        (
            terms.LISTS[name].name.lower(),
            *(f"{value:.4f}" for value in (one.hit_rate, one.recall, one.ndcg.mean)),
            f"{one.ndcg.low:.4f} to {one.ndcg.high:.4f}",
            f"{one.coverage:.3f}",
        )
        for name, one in metrics.lists.items()
    ]
    print_table(["at 10", "hit rate", "recall", "NDCG", "95% interval", "coverage"], rows, numbers=range(1, 6))
    shares = [
        (terms.LISTS[name].name.lower(), *(f"{share:.1%}" for share in one.repeats.model_dump().values()))
        for name, one in metrics.lists.items()
        if one.repeats
    ]
    if shares:
        print_table(["at 10", "repeats in the list", "repeats found", "others found"], shares, numbers=range(1, 4))
