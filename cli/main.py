"""The `shortlist` command. Each command imports what it needs when it runs: Feast alone takes seconds."""

import errno
import sys

import typer

from shortlist.cli import answers, evaluate, experiment, init, releases, serve, status, training, writes
from shortlist.errors import ShortlistError

app = typer.Typer(
    help="From a log of who touched what, and when, to a served recommender. Commands act on the current folder.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
IDS_MAY_BE_NEGATIVE = {"ignore_unknown_options": True}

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
    except OSError as error:
        cure = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Correct that"
        sys.exit(f"Error: {error}. {cure}, then run the command again; the served release is as it was.")
