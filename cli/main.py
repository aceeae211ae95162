"""The `shortlist` command. Each command imports what it needs when it runs: Feast alone takes seconds."""

import errno
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from shortlist.cli import answers, evaluate, experiment, init, releases, serve, status, training, writes
from shortlist.errors import ShortlistError, lacking_library

app = typer.Typer(
    help="From a log of who touched what, and when, to a served recommender. Commands act on the current folder.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
IDS_MAY_BE_NEGATIVE = {"ignore_unknown_options": True}


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"shortlist {version('shortlist')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


app.command("init")(init.init_command)
app.command()(training.prepare)
app.command()(training.train)
app.command(context_settings=IDS_MAY_BE_NEGATIVE)(answers.recommend)
app.command(context_settings=IDS_MAY_BE_NEGATIVE)(answers.score)
app.command(context_settings=IDS_MAY_BE_NEGATIVE)(answers.similar)
app.command()(answers.batch)
app.command()(writes.record)
app.command()(writes.update)
app.command(context_settings=IDS_MAY_BE_NEGATIVE)(writes.hide)
app.command(context_settings=IDS_MAY_BE_NEGATIVE)(writes.restore)
app.command(context_settings=IDS_MAY_BE_NEGATIVE)(writes.erase)
app.command()(serve.serve)
app.command()(status.status)
app.add_typer(experiment.app, name="experiment")
app.command()(evaluate.evaluate)
app.command()(releases.verify)
app.command()(releases.compare)
app.command()(releases.releases)
app.command()(releases.promote)
app.command()(releases.rollback)
app.command()(releases.prune)
app.command()(releases.upgrade)
app.command()(releases.backup)


def main() -> None:
    try:
        app()
    except ShortlistError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {lacking_library(error.name)}")
    except OSError as error:
        if "libgomp" in str(error) or "libomp" in str(error):
            sys.exit("Error: LightGBM needs OpenMP. Install libgomp1 on Debian or Ubuntu, or libomp with Homebrew.")
        cure = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Correct that"
        sys.exit(f"Error: {error}. {cure}, then run the command again; the served release is as it was.")
