"""`shortlist recommend`, `score`, `similar` and `batch`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import shortlist
from shortlist.cli.printing import print_table
from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.serving.answers import Answer

Count = Annotated[int, typer.Option("-k", help="How many items.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Explain = Annotated[bool, typer.Option("--explain", help="Add each item's reasons.")]
Context = Annotated[
    list[str] | None, typer.Option("--context", metavar="FIELD=VALUE", help="Describes the request. Repeat for more.")
]

NOTES = {
    "popular": "This user has no positive events, so the list is of popular items.",
    "profile": "This user has no positive events, so the list is of items popular with similar profiles.",
    "fallback": "The online store is down, so this is the fallback list of popular items.",
}


def recommend(
    user: str, k: Count = 10, context: Context = None, as_json: AsJson = False, explain: Explain = False
) -> None:
    """Print a user's best items."""
    _print(shortlist.Recommender.open().recommend(user, k, context=_fields(context), explain=explain), as_json)


def score(
    user: str, items: list[str], context: Context = None, as_json: AsJson = False, explain: Explain = False
) -> None:
    """Rank your own candidates for a user."""
    _print(shortlist.Recommender.open().score(user, items, context=_fields(context), explain=explain), as_json)


def similar(item: str, k: Count = 10, as_json: AsJson = False) -> None:
    """Print the items most like one item."""
    _print(shortlist.Recommender.open().similar(item, k), as_json)


def batch(
    output: Annotated[Path, typer.Option("--output", "-o", help="A .parquet or .csv file.")],
    users: Annotated[Path | None, typer.Option(help="A table with a user_id column. By default, everyone.")] = None,
    k: Count = 10,
) -> None:
    """Write many users' best items: user_id, item_id, rank, score."""
    from shortlist.pipelines.batch import batch

    typer.echo(f"Wrote the lists of {batch('.', output, users, k):,} users to {output}.")


def _fields(assignments: list[str] | None) -> dict[str, str]:
    if bare := [text for text in assignments or () if "=" not in text]:
        raise InputError(f"--context takes FIELD=VALUE, as in --context device=phone, but got {bare[0]!r}.")
    return dict(text.split("=", 1) for text in assignments or ())


def _print(answer: "Answer", as_json: bool) -> None:
    if as_json:
        typer.echo(json.dumps(answer.as_dict()))
        return
    header, reasons = ["", "item", "score"], [entry.explanation for entry in answer]
    rows = [[rank, entry.item_id, f"{entry.score:.4f}"] for rank, entry in enumerate(answer, start=1)]
    extras: dict[str, list[str | None]] = {
        "probability": [None if entry.probability is None else f"{entry.probability:.1%}" for entry in answer],
        "title": [entry.title for entry in answer],
        "routes": [", ".join(why.routes) if why else None for why in reasons],
        "because of": [", ".join(why.because_of) if why else None for why in reasons],
    }
    for name, cells in extras.items():
        if any(cells):
            header, rows = [*header, name], [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    print_table(header, rows, numbers=[0, 2])
    if answer.source in NOTES:
        typer.echo(NOTES[answer.source])
    for view in answer.degraded:
        typer.echo(f"The store of the view {view} is down, so the list lacks its latest values.")
