"""`shortlist status`."""

import json

import typer

import shortlist
from shortlist.cli.answers import AsJson
from shortlist.cli.printing import print_table
from shortlist.cli.releases import open_workspace


def status(as_json: AsJson = False) -> None:
    """Say how fresh the served release is. Exits with 1 if it is time to retrain, or events have stopped."""
    from shortlist.io.names import listing, printable
    from shortlist.io.times import duration

    found = shortlist.status(open_workspace().root)
    if as_json:
        typer.echo(json.dumps(found.model_dump() | {"problems": found.problems}))
        raise typer.Exit(bool(found.problems))
    lists = f"{found.lists:,} lists of the last day"
    figures = {
        "click rate": (
            found.click_rate,
            f"of the items in {lists}",
            "no list of the last day was logged. Set `serving.log_lists`, or record impressions",
        ),
        "coverage": (
            found.coverage,
            f"of the items on offer are in {lists if found.lists else f'the top 10 of {found.sampled_users} users'}",
            "there are no lists to go by",
        ),
        "unseen items": (
            found.unseen_item_share,
            f"of the last {found.fresh_events:,} positives are on items that the models have never seen",
            "no positive has been recorded since the release",
        ),
        "drift": (
            found.drifted_gain,
            f"of the ranker's gain is in features that have drifted: {listing(found.drifted_features or (), most=8)}",
            "it takes the writer, its stores, and a release that this version has trained",
        ),
    }
    rows = [
        ["release", f"{found.release}, {duration(found.release_age_seconds)} old"],
        ["newest event", f"{duration(found.newest_event_age_seconds)} old"],
    ]
    if found.experiment:
        rows.append(["experiment", f"{found.experiment} is running. The release above is the one that most users get"])
    for name, (value, meaning, why_not) in figures.items():
        rows.append([name, f"not known: {why_not}" if value is None else f"{value:.1%} {meaning}"])
    print_table(["status", ""], rows)
    typer.echo("\n".join(["", *map(printable, found.problems or ["All is well."])]))
    raise typer.Exit(bool(found.problems))
