"""`shortlist init`."""

from typing import Annotated

import typer

_COLUMNS, _READING = "Columns, where they cannot be worked out", "Reading"


def _column(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=what, metavar="COLUMN", rich_help_panel=_COLUMNS)
    return option


def _reading(what: str, metavar: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(help=what, metavar=metavar, rich_help_panel=_READING)
    return option


def init_command(
    call: typer.Context,
    events: Annotated[
        str | None,
        typer.Argument(
            help="The log: CSV, Parquet or JSON Lines; a folder; a quoted glob; s3://... or postgresql://..."
        ),
    ] = None,
    query: Annotated[
        str | None,
        _reading("DuckDB's SQL for the log, in place of a file. A postgresql:// address runs it itself.", "SQL"),
    ] = None,
    items_query: Annotated[str | None, _reading("The same for the items.", "SQL")] = None,
    users_query: Annotated[str | None, _reading("The same for the users.", "SQL")] = None,
    items: Annotated[str | None, typer.Option(help="A table with one row for each item.", metavar="FILE")] = None,
    users: Annotated[str | None, typer.Option(help="A table with one row for each user.", metavar="FILE")] = None,
    min_rating: Annotated[float | None, typer.Option(help="A lower rating only counts as seen.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing shortlist.toml.")] = False,
    user: Annotated[str | None, _column("Who.")] = None,
    item: Annotated[str | None, _column("What.")] = None,
    time: Annotated[str | None, _column("When.")] = None,
    rating: Annotated[str | None, _column("The rating, or none.")] = None,
    type: Annotated[str | None, _column("The kind of event (view, cart, buy), or none.")] = None,
    quantity: Annotated[str | None, _column("How many, with returns below zero; or none.")] = None,
    basket: Annotated[str | None, _column("The order or the session, or none.")] = None,
    request_id: Annotated[str | None, _column("Joins a click to the list that it came from, or none.")] = None,
    position: Annotated[str | None, _column("An impression's place in its list, or none.")] = None,
    label: Annotated[
        list[str] | None,
        _column("Says that a shown item was taken. Or a rule: 'watched >= 0.7 * length'. Repeat for more."),
    ] = None,
    context: Annotated[
        list[str] | None, _column("Describes the request, as a device does, or one item in it. Repeat for more.")
    ] = None,
    time_format: Annotated[
        str | None, _reading("day-first, month-first, seconds, days, excel, or a pattern such as %y%m%d.", "FORMAT")
    ] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: . or ,", "MARK")] = None,
    encoding: Annotated[str | None, _reading("Of the text files, if it is not UTF-8.", "NAME")] = None,
    items_encoding: Annotated[str | None, _reading("Of the item table, if it differs.", "NAME")] = None,
    users_encoding: Annotated[str | None, _reading("Of the user table, if it differs.", "NAME")] = None,
    max_malformed: Annotated[
        float | None, _reading("The share of malformed rows to allow; 0.05 by default.", "SHARE")
    ] = None,
) -> None:
    """Make this folder a workspace for a log, and print how each column was understood."""
    from shortlist.pipelines.init.initialise import init

    understood = init(**call.params)  # each of the above is the parameter of the same name
    typer.echo("\n".join(understood.lines()))
    typer.echo("\nWrote shortlist.toml. Correct it where the above is wrong, then run `shortlist train`.")
