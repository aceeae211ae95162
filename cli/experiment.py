"""`shortlist experiment start`, `ramp`, `report` and `stop`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

import shortlist
from shortlist.cli.answers import AsJson
from shortlist.cli.printing import print_table
from shortlist.cli.releases import open_workspace
from shortlist.errors import InputError

if TYPE_CHECKING:
    from shortlist.experiment import Experiment
    from shortlist.pipelines.experiments.reports import ExperimentReport

app = typer.Typer(help="Run an A/B test.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def start(
    arms: Annotated[
        list[str],
        typer.Argument(
            metavar="A B...",
            help="The control first. Each is a release's id, `served`, or `external` for your own recommender. "
            "NAME= may come before it, and :PLACEMENT after it.",
        ),
    ],
    shares: Annotated[
        str | None, typer.Option(metavar="90,10", help="Each arm's percentage of all users; equal by default.")
    ] = None,
    placement: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only requests for it take part. Repeat for more.")
    ] = None,
    measure: Annotated[
        str, typer.Option(help="What decides: clicks or weighted_events, then _per_user or _per_list.")
    ] = "weighted_events_per_user",
) -> None:
    """Deal the users out among two or more arms."""
    root, percentages = open_workspace().root, _percentages(shares) if shares else None
    experiment = shortlist.start_experiment(
        root, *arms, shares=percentages, placements=placement or (), measure=measure
    )
    _print_arms(experiment)
    typer.echo(f"Experiment {experiment.id} is running. Record events, and read `shortlist experiment report`.")


@app.command()
def ramp(shares: Annotated[list[str], typer.Argument(help="Each arm's percentage of all users, as in 50,50.")]) -> None:
    """Give the arms larger shares. No user moves back."""
    before = (workspace := open_workspace()).experiment()
    experiment = shortlist.ramp_experiment(workspace.root, _percentages(",".join(shares)))
    _print_arms(experiment)
    if before and experiment.phase != before.phase:
        typer.echo(
            f"The proportions have changed, so the report counts anew. The last is in {workspace.experiment_reports}."
        )


@app.command()
def report(
    as_json: AsJson = False,
    lift: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="The lift that it says the time left for; 10 by default.")
    ] = None,
) -> None:
    """Say whether there is a winner, and if not, how much longer it needs."""
    _print_report(shortlist.experiment_report(open_workspace().root, lift), as_json)


@app.command()
def stop(as_json: AsJson = False) -> None:
    """Give everyone the served release again, and keep the last report."""
    _print_report(shortlist.stop_experiment(open_workspace().root), as_json)


def _percentages(text: str) -> list[float]:
    try:
        return [float(part) for part in re.split(r"[,/:%\s]+", text) if part]
    except ValueError:
        raise InputError(f"Shares are percentages, as in 90,10, but got {text!r}.") from None


def _print_arms(experiment: "Experiment") -> None:
    rows = [
        [arm.name, arm.release or "your own lists", arm.placement, f"{share:g}%"]
        for arm, share in zip(experiment.arms, experiment.shares, strict=True)
    ]
    print_table(["arm", "release", "rules of", "share"], rows, numbers=[3])


def _print_report(report: "ExperimentReport", as_json: bool) -> None:
    from shortlist.pipelines.experiments import wording

    if as_json:
        typer.echo(report.model_dump_json())
        return
    typer.echo(wording.scope(report) + "\n")
    print_table(wording.SIZES, map(wording.sizes, report.arms), numbers=range(2, 7))
    for measure in report.arms[0].measures:
        typer.echo()
        rows = (wording.figures(report, arm, measure) for arm in report.arms)
        print_table([wording.named(measure), *wording.FIGURES[1:]], rows, numbers=range(1, 5))
    ending = wording.outlook(report) if report.is_running else "Everyone gets the served release again."
    typer.echo("\n".join(["", wording.verdict(report), *report.objections, *report.cautions, *filter(None, [ending])]))
    served = open_workspace().require_served().id
    for arm in report.arms:
        if arm.name == report.winner and arm.release not in (None, served):
            stop_first = "`shortlist experiment stop` and " * report.is_running
            typer.echo(f"To serve its release, run {stop_first}`shortlist promote {arm.release} --force`.")
    typer.echo(f"As a page, this is {report.page}")
