"""`shortlist evaluate`."""

import json
import os
from typing import Annotated

import typer

from shortlist.cli.answers import AsJson
from shortlist.cli.printing import print_table
from shortlist.cli.releases import open_workspace
from shortlist.errors import InputError


def evaluate(
    release: Annotated[str | None, typer.Argument(metavar="[ID]", help="By default, the served release.")] = None,
    lists: Annotated[str | None, typer.Option(help="Your lists to score: user_id, item_id and rank.")] = None,
    export: Annotated[str | None, typer.Option(help="Writes the test requests to this .csv or .parquet.")] = None,
    known: Annotated[str | None, typer.Option(help="Writes the events from before the test, to learn from.")] = None,
    kind: Annotated[str, typer.Option(help="next_click, return_visit, new_user or new_item.")] = "next_click",
    as_json: AsJson = False,
) -> None:
    """Score anyone's lists on a release's test requests, or export those."""
    if not (lists or export or known) or (as_json and not lists):
        raise InputError("Give --lists FILE to score it. `--export FILE --known FILE` writes what to make it from.")
    if len({os.path.realpath(name) for name in (lists, export, known) if name}) < sum(
        map(bool, (lists, export, known))
    ):
        raise InputError("Two of --lists, --export and --known name one file, which would be lost. Give each its own.")
    workspace = open_workspace()
    chosen = workspace.named_or_served(release)

    from shortlist.io.names import printable
    from shortlist.io.output import write_table
    from shortlist.pipelines.evaluate import given_lists, held_out

    if export:
        write_table([table := held_out.requests_table(chosen, kind)], table.schema, export)
        typer.echo(f"Wrote {len(table):,} test requests to {export}.", err=as_json)
    if known:
        write_table((table := held_out.known_table(chosen)).to_batches(100_000), table.schema, known)
        typer.echo(f"Wrote the {len(table):,} events from before the test to {known}.", err=as_json)
    if not lists:
        return
    result = given_lists.evaluate(workspace.root, lists, release=chosen.id, kind=kind)
    if as_json:
        figures = {"table": result.table.to_dict("index"), "difference": result.difference._asdict()}
        typer.echo(json.dumps(vars(result) | figures | {"verdict": result.verdict}))
        return
    rows = [
        [name, f"{ndcg:.4f}", f"{low:.4f} to {high:.4f}", *(f"{value:.4f}" for value in others)]
        for name, ndcg, low, high, *others in result.table.itertuples()
    ]
    print_table(["at 10", "NDCG", "95% interval", "hit rate", "recall", "coverage"], rows, numbers=range(1, 6))
    typer.echo("\n".join(["", result.verdict, *map(printable, result.notes)]))
