"""Prints a release's report."""

from typer import echo

from shortlist.cli.printing import print_table
from shortlist.pipelines.report import wording
from shortlist.report import Metrics, Report

TOP_FEATURES = 15


def print_report(report: Report) -> None:
    ranker, variety = report.ranker, report.headline.variety
    echo(f"\nThe ranker has {ranker.trees} trees, from {ranker.rows:,} rows. Features with most gain:")
    gains = list(ranker.gain.items())[:TOP_FEATURES]
    print_table(["feature", "gain"], ((name, f"{gain:.1%}") for name, gain in gains), numbers=[1])
    _print_routes(report)
    for kind, metrics in report.test.items():
        _print_metrics(wording.KINDS[kind].lower(), metrics)
    if reranker := report.reranker:
        echo(f"\nTest, ordering given items: {wording.given_lists(reranker)}.")
        rows = ((wording.ORDERERS[name], *wording.cells(one)) for name, one in reranker.orders.items())
        print_table(["by", "AUC", "GAUC", "NDCG@10", "log loss"], rows, numbers=range(1, 5))
        for note in wording.use_of_reranker(report):
            echo(note)
    echo("\n".join(["", *wording.of_similar(report)]))
    echo(f"Variety takes intra-list diversity from {variety.diversity_before:.3f} to {variety.diversity_after:.3f}.")
    notes = wording.cost_of_variety(report), wording.verdict(report), *wording.cautions(report), wording.refit(report)
    echo("\n".join(filter(None, notes)))


def _print_routes(report: Report) -> None:
    recall = report.settings["recall"]
    weights = recall["weights"], recall["weights"] | recall["return_weights"]
    routes = [
        (name, *(f"{kind.get(name, 1):g}" for kind in weights), f"{route.recall:.3f}")
        for name, route in report.headline.routes.items()
    ]
    echo(f"\nRecall at {recall['candidates']} on test:")
    fused = ("fused", "", "", f"{report.headline.funnel.candidates:.3f}")
    print_table(["route", "weight in a visit", "at its start", "recall"], [*routes, fused], [1, 2, 3])
    if report.dropped_routes:
        echo(wording.dropped_routes(report))
    if any(":" in name for name in report.dropped_routes):
        echo("To keep a route of your own, give it a weight above 0 in `recall.weights`.")


def _print_metrics(what: str, metrics: Metrics) -> None:
    auc, gauc = ("n/a" if value is None else f"{value:.4f}" for value in (metrics.auc, metrics.gauc))
    echo(f"\nTest, {what}: {metrics.requests:,} requests. Among the candidates, AUC {auc} and GAUC {gauc}.")
    rows = [
        (
            wording.LISTS[name].lower(),
            *(f"{value:.4f}" for value in (one.hit_rate, one.recall, one.ndcg.mean)),
            f"{one.ndcg.low:.4f} to {one.ndcg.high:.4f}",
            f"{one.coverage:.3f}",
        )
        for name, one in metrics.lists.items()
    ]
    print_table(["at 10", "hit rate", "recall", "NDCG", "95% interval", "coverage"], rows, numbers=range(1, 6))
    shares = [
        (wording.LISTS[name].lower(), *(f"{share:.1%}" for share in one.repeats.model_dump().values()))
        for name, one in metrics.lists.items()
        if one.repeats
    ]
    if shares:
        print_table(["at 10", "repeats in the list", "repeats found", "new items found"], shares, numbers=range(1, 4))
