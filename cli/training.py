"""`shortlist prepare` and `shortlist train`."""

from typing import Annotated

import typer

from shortlist.cli.releases import note_experiment

NOT_PROMOTED = 3

Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a setting of shortlist.toml.")
]


def prepare(settings: Settings = None) -> None:
    """Ingest, split, and write the train-only feature Parquet."""
    from shortlist.config import load_config, parse_overrides
    from shortlist.workspace import Workspace

    workspace = Workspace()
    config = load_config(workspace.root, parse_overrides(settings or []))

    from shortlist.pipelines.prepare.prepare import prepare, training_lock

    with training_lock(workspace, config):
        release = prepare(workspace, config).release
    typer.echo(
        f"Prepared release {release.id}. Plain Feast now works in feature_repo/; `shortlist train` does the rest."
    )


def train(
    settings: Settings = None,
    force: Annotated[
        bool, typer.Option("--force", help="Serve it even if it seems worse than the served one.")
    ] = False,
    promote: Annotated[bool, typer.Option(help="With --no-promote, what is served stays as it is.")] = True,
) -> None:
    """Prepare, fit, evaluate and release. Exits with 3 if the new release is held back."""
    from shortlist.config import load_config, parse_overrides
    from shortlist.workspace import Workspace

    overrides = parse_overrides(settings or [])
    load_config(Workspace().root, overrides)  # a typing mistake should not wait for Feast to load

    from shortlist.cli.report import print_report
    from shortlist.pipelines.train import train
    from shortlist.serving.objections import as_sentence

    trained = train(".", overrides, force=force, promote=promote)
    print_report(trained.report)
    typer.echo(f"\nThe report, with charts, is {trained.release.report_page}")
    name = trained.release.id
    if not promote:
        doubts = f" It would have been held back: {as_sentence(trained.objections)}" if trained.objections else ""
        typer.echo(f"Release {name} was made, and is not served.{doubts}")
        rival = (
            "`shortlist experiment start served {}`" if Workspace().served() else "`shortlist evaluate {} --lists FILE`"
        )
        typer.echo(f"Next: `shortlist promote {name}`, or {rival.format(name)}.")
        return
    if trained.objections:
        typer.echo(f"\nRelease {name} was made but not promoted: {as_sentence(trained.objections)}", err=True)
        typer.echo(f"To serve it anyway, run `shortlist promote {name} --force`.", err=True)
        raise typer.Exit(NOT_PROMOTED)
    typer.echo(f"Release {name} is now served. Try `shortlist recommend USER`.")
    note_experiment()
