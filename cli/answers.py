"""`shortlist recommend`, `score`, `similar` and `batch`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

import shortlist
from shortlist.cli.printing import print_table
from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.serving.answers import Answer

Count = Annotated[int | None, typer.Option("-k", help="How many items; 10 by default.")]
Placement = Annotated[str | None, typer.Option(metavar="NAME", help="Names defaults under [placements].")]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="FIELD=VALUE",
        help="Any field of the request, as a placement has it: seen=exclude, max_per.brand=2.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Explain = Annotated[bool, typer.Option("--explain", help="Add each item's reasons.")]
Context = Annotated[
    list[str] | None, typer.Option("--context", metavar="FIELD=VALUE", help="Describes the request. Repeat for more.")
]

NOTES = {
    "popular": "This user has no positive events, so the list is of popular items.",
    "profile": "This user has no positive events, so the list is of items popular with similar profiles.",
    "external": "The experiment leaves this user's list to your own recommender.",
    "fallback": "The online store is down, so this is the fallback list of popular items.",
}


def recommend(
    user: Annotated[str | None, typer.Argument(help="It can be left out with --cart.")] = None,
    k: Count = None,
    context: Context = None,
    cart: Annotated[
        list[str] | None, typer.Option(metavar="ITEM", help="Asks for what goes with it. Repeat for more.")
    ] = None,
    placement: Placement = None,
    fields: Fields = None,
    as_json: AsJson = False,
    explain: Explain = False,
) -> None:
    """Print a user's best items."""
    from shortlist.request import Request

    asked = {
        "user_id": user,
        "k": k,
        "context": _fields(context),
        "cart": cart,
        "placement": placement,
        "explain": explain or None,
    }
    request = Request.of(**_request_fields(fields, asked))
    _print(shortlist.Recommender.open().answer(request), as_json)


def score(
    user: str, items: list[str], context: Context = None, as_json: AsJson = False, explain: Explain = False
) -> None:
    """Rank your own candidates for a user."""
    _print(shortlist.Recommender.open().score(user, items, context=_fields(context), explain=explain), as_json)


def similar(
    item: str, k: Count = None, placement: Placement = None, fields: Fields = None, as_json: AsJson = False
) -> None:
    """Print substitutes for one item."""
    from shortlist.request import SimilarRequest

    request = SimilarRequest.of(**_request_fields(fields, {"item_id": item, "k": k, "placement": placement}))
    _print(shortlist.Recommender.open().answer(request), as_json)


def batch(
    output: Annotated[
        str,
        typer.Option("--output", "-o", help="A .parquet or .csv file, here or at s3://; or a postgresql:// address."),
    ],
    table: Annotated[str | None, typer.Option(metavar="NAME", help="In PostgreSQL: the table to fill.")] = None,
    users: Annotated[
        str | None, typer.Option(help="A table with user_id, and optionally exclude and cart. By default, everyone.")
    ] = None,
    items: Annotated[str | None, typer.Option(help="A table with item_id: the items to find substitutes for.")] = None,
    all_similar: Annotated[bool, typer.Option("--similar", help="Find substitutes for every item.")] = False,
    k: Count = None,
    placement: Placement = None,
    filters: Annotated[str | None, typer.Option(metavar="JSON", help="As a request has them.")] = None,
    fields: Fields = None,
    source: Annotated[bool, typer.Option("--source", help="Add the column source.")] = False,
    titles: Annotated[bool, typer.Option("--titles", help="Add the column title.")] = False,
) -> None:
    """Write many lists: user_id (or similar_to), item_id, rank, score."""
    try:
        asked = _request_fields(fields, {"k": k, "placement": placement, "filters": filters and json.loads(filters)})
    except json.JSONDecodeError as error:
        raise InputError(
            f"""--filters is not JSON: {error}. Write it as in '{{"genres": {{"any_of": ["Drama"]}}}}'."""
        ) from None

    from shortlist.pipelines.batch import plan_batch

    lists = plan_batch(".", users, items, all_similar, source, titles, asked)
    lists.write(output, table)
    typer.echo(f"Wrote the lists of {len(lists.asked):,} {'items' if items or all_similar else 'users'} to {output}.")


def _request_fields(assignments: list[str] | None, flags: dict[str, Any]) -> dict[str, Any]:
    from shortlist.config import parse_overrides, with_overrides

    given = {name: value for name, value in flags.items() if value is not None}
    return with_overrides(given, parse_overrides(assignments or []))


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
        "reason": [why.reason if why else None for why in reasons],
        "routes": [", ".join(why.routes) if why else None for why in reasons],
        "rules": [", ".join(why.rules) if why else None for why in reasons],
        "because of": [", ".join(why.because_of) if why else None for why in reasons],
    }
    for name, cells in extras.items():
        if any(cells):
            header, rows = [*header, name], [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
    print_table(header, rows, numbers=[0, 2])
    for removal in answer.trace.removed if answer.trace else ():
        if removal.rule in ("hidden", "blocklist"):
            typer.echo(f"Item {removal.item_id!r} would have stood near the top, but for the rule `{removal.rule}`.")
    if answer.source in NOTES:
        typer.echo(NOTES[answer.source])
    if answer.arm:
        typer.echo(f"This user is in the arm {answer.arm} of the running experiment.")
    for view in answer.degraded:
        typer.echo(f"The store of the view {view} is down, so the list lacks its latest values.")
