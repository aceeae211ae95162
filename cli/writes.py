"""`shortlist record`, `update`, `hide`, `restore` and `erase`."""

import os
from pathlib import Path
from typing import Annotated

import typer

import shortlist
from shortlist.cli.releases import restore_backup
from shortlist.errors import InputError


def record(file: Annotated[str, typer.Argument(help="Events, with the log's columns.")]) -> None:
    """Record fresh events. They move the very next answer, and the next `train` uses them."""
    from shortlist.io.names import listing
    from shortlist.pipelines.record import record_file

    receipt = record_file(shortlist.Recommender.open(), file)
    skipped = f" Skipped {receipt.duplicates:,} that were known already." if receipt.duplicates else ""
    typer.echo(f"Recorded {receipt.recorded:,} events.{skipped}")
    if receipt.ignored:
        typer.echo(f"Ignored the columns {listing(receipt.ignored)}: events have no such field.", err=True)


def update(
    items: Annotated[str | None, typer.Option(help="Item ids, with any attributes, `title` and `hidden`.")] = None,
    users: Annotated[str | None, typer.Option(help="User ids, with any attributes.")] = None,
) -> None:
    """Add or change items or profiles from a file, such as a nightly stock list."""
    if not items and not users:
        raise InputError("Give --items FILE, --users FILE, or both.")
    from shortlist.pipelines.record import update_from_file

    recommender = shortlist.Recommender.open()
    if items:
        typer.echo(f"Changed {update_from_file(recommender, 'items', items):,} items.")
    if users:
        typer.echo(f"Changed {update_from_file(recommender, 'users', users):,} profiles.")


def hide(items: list[str]) -> None:
    """Keep items out of every answer, in every release, until they are restored."""
    typer.echo(f"Hid {shortlist.Recommender.open().hide(*items):,} items.")


def restore(targets: Annotated[list[str], typer.Argument(metavar="ITEM... | BACKUP")]) -> None:
    """Put hidden items back on offer; or, given the folder of a backup, take this workspace back to it."""
    from shortlist.config import CONFIG_FILE

    if len(targets) == 1 and os.path.isfile(Path(targets[0], CONFIG_FILE)):  # noqa: PTH113
        restore_backup(Path(targets[0]))
    elif count := shortlist.Recommender.open().restore(*targets):
        typer.echo(f"Restored {count:,} items.")
    else:
        typer.echo("Restored 0 items: what you named is neither a hidden item nor the folder of a backup.")


def erase(user: str) -> None:
    """Remove a user from the journal and every release, and keep them out of later training."""
    out_of_reach = shortlist.Recommender.open().erase(user)
    typer.echo("Erased.")
    for place in out_of_reach:
        typer.echo(f"This did not reach {place}. Delete the user there yourself.")
