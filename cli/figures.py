"""Prints a release's report."""

from typing import Any

from typer import echo

from shortlist.cli.printing import print_table

TOP_FEATURES = 15
KINDS = {"next_click": "the next click", "return_visit": "a return visit", "new_user": "a new user's first click"}
LISTS = {"popularity": "popularity", "recall": "recall alone", "ranker": "ranked", "served": "served, after rules"}
ORDERS = {"recall": "its own recall", "popularity": "popularity"}


def print_report(report: dict[str, Any]) -> None:
    ranker, depth = report["ranker"], report["settings"]["recall"]["candidates"]
    echo(f"\nThe ranker has {ranker['trees']} trees, from {ranker['rows']:,} rows. Features with most gain:")
    gains = list(ranker["gain"].items())[:TOP_FEATURES]
    print_table(["feature", "gain"], ((name, f"{gain:.1%}") for name, gain in gains), numbers=[1])

    headline, recall = report["test"]["next_click"], report["settings"]["recall"]
    weights = recall["weights"], recall["weights"] | recall["return_weights"]
    echo(f"\nRecall at {depth} on test:")
    routes = [
        (name, *(f"{kind.get(name, 1):g}" for kind in weights), f"{own['recall']:.3f}")
        for name, own in headline["routes"].items()
    ]
    fused = ("fused", "", "", f"{headline['funnel']['candidates']:.3f}")
    print_table(["route", "weight in a visit", "at its start", "recall"], [*routes, fused], [1, 2, 3])
    if report["dropped_routes"]:
        echo(f"Left out, as they add nothing on this log: {', '.join(report['dropped_routes'])}.")
    if any(":" in name for name in report["dropped_routes"]):
        echo("To keep a route of your own, give it a weight above 0 in `recall.weights`.")

    for kind, figures in report["test"].items():
        _print_quality(KINDS[kind], figures)
    variety = headline["variety"]
    echo(
        f"\nVariety costs {variety['ndcg_cost']:z.1%} of NDCG, and takes intra-list diversity "
        f"from {variety['diversity_before']:.3f} to {variety['diversity_after']:.3f}."
    )
    if order := ORDERS.get(report["decisions"]["order"]):
        echo(f"On valid the ranker did not beat {order}, so this release recommends in that order.")
    if report["settings"]["refit"]:
        echo("These figures come from before the release caught up with its test events.")


def _print_quality(what: str, figures: dict[str, Any]) -> None:
    auc, gauc = ("n/a" if figures[name] is None else f"{figures[name]:.4f}" for name in ("auc", "gauc"))
    echo(f"\nTest, {what}: {figures['requests']:,} requests. Among the candidates, AUC {auc} and GAUC {gauc}.")
    rows = [
        (
            LISTS[name],
            *(f"{value:.4f}" for value in (own["hit_rate"], own["recall"], own["ndcg"]["mean"])),
            f"{own['ndcg']['low']:.4f} to {own['ndcg']['high']:.4f}",
            f"{own['coverage']:.3f}",
        )
        for name, own in figures["lists"].items()
    ]
    print_table(["at 10", "hit rate", "recall", "NDCG", "95% interval", "coverage"], rows, numbers=range(1, 6))
