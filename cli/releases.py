"""`shortlist releases`, `promote`, `rollback`, `prune`, `upgrade`, `backup`, `verify` and `compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import shortlist
from shortlist.cli.printing import print_table
from shortlist.errors import ReleaseError

if TYPE_CHECKING:
    from shortlist.workspace import Workspace


def open_workspace() -> "Workspace":
    from shortlist.config import load_config
    from shortlist.workspace import Workspace

    load_config(Path.cwd())  # it says so if this folder is no workspace
    return Workspace()


def note_experiment() -> None:
    if open_workspace().experiment():
        typer.echo("The running experiment keeps its arms, so only those who take no part in it get this release.")


def releases() -> None:
    """List the releases, oldest first."""
    workspace = open_workspace()
    rows: list[list[object]] = []
    for release in workspace.releases():
        state = "served" if release == workspace.served() else "" if release.is_sealed else "unfinished"
        state = ", ".join(filter(None, [state, "in experiment" * (release.id in workspace.in_experiment())]))
        try:
            config, ndcg = release.config, release.report.ndcg.mean
            rows.append(
                [release.id, state, config.recipe, config.split.kind, f"{release.basis.events:,}", f"{ndcg:.4f}"]
            )
        except (ReleaseError, OSError):
            rows.append([release.id, f"{state} damaged".strip() if release.is_sealed else state])
    print_table(["release", "state", "recipe", "split", "events", "test NDCG@10"], rows, numbers=[4, 5])


def promote(
    release: Annotated[str, typer.Argument(metavar="ID")],
    force: Annotated[bool, typer.Option("--force", help="Even if it seems worse than the served one.")] = False,
) -> None:
    """Serve a release. A running server warms it and then switches."""
    workspace = open_workspace()
    chosen = workspace.release(release)

    from shortlist.serving.promotion import promote

    promote(workspace, chosen, force)
    typer.echo(f"Release {chosen.id} is now served.")
    note_experiment()


def rollback() -> None:
    """Go back to the release that was served before."""
    workspace = open_workspace()

    from shortlist.serving.promotion import rollback

    typer.echo(f"Release {rollback(workspace).id} is served again.")
    note_experiment()


def prune(keep: Annotated[int, typer.Option(min=0, help="How many of the newest to keep.")] = 2) -> None:
    """Delete old releases. The served one, the one before it and those of an experiment always stay."""
    workspace = open_workspace()

    from shortlist.serving.promotion import prune

    typer.echo(f"Deleted {len(prune(workspace, keep))} releases.")


def upgrade() -> None:
    """Rebuild the releases that this version of Shortlist cannot open, each from its own log and settings."""
    replaced = shortlist.upgrade(open_workspace().root)
    for old, new in replaced.items():
        typer.echo(f"Release {new} has taken the place of {old}.")
    if not replaced:
        typer.echo("No release needs an upgrade.")


def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder, or an earlier backup to bring up to date.")],
) -> None:
    """Copy this workspace, even while it serves and trains. `shortlist restore FOLDER` brings it back."""
    shortlist.backup(open_workspace().root, folder)
    typer.echo(f"Backed up to {folder}.")


def restore_backup(folder: Path) -> None:
    restored = shortlist.restore(".", folder)
    typer.echo(f"Restored {folder}." + (f" Release {restored.release} is served." if restored.release else ""))
    if restored.erasures:
        typer.echo(f"Erased again the {restored.erasures:,} users who were erased since the backup.")
    if restored.replaced_journal:
        typer.echo(f"Other writes since the backup are undone. They remain in {restored.replaced_journal}.")


def verify(
    release: Annotated[str | None, typer.Argument(metavar="[ID]", help="By default, the served release.")] = None,
    sample: Annotated[int, typer.Option(min=1, help="How many users, and how many replayed requests.")] = 1000,
) -> None:
    """Check a release for damage, skew and leakage. Exits with 1 if a check fails."""
    from shortlist.io.names import printable

    checks = shortlist.verify(open_workspace().root, release, sample=sample)
    for check in checks:
        state = "ok" if check.passed else "FAILED" if check.ran else "skipped"
        typer.echo(f"{state:8}{check.name}: {check.scope}")
        for fault in check.faults:
            typer.echo(f"{'':10}{printable(fault)}")
    if not all(check.passed for check in checks):
        typer.echo("\nDo not rely on this release. Correct the cause, then run `shortlist train`.", err=True)
        raise typer.Exit(1)


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A release's id.")],
    second: Annotated[str, typer.Argument(metavar="B", help="Another's.")],
) -> None:
    """Set two releases side by side, and say whether B is better than A."""
    workspace = open_workspace()
    releases = workspace.release(first), workspace.release(second)

    from shortlist.pipelines.report.comparison import compare

    comparison = compare(*releases)
    print_table(["on test", first, second], comparison.metrics, numbers=[1, 2])
    if comparison.settings:
        typer.echo()
        print_table(["setting", first, second], comparison.settings)
    typer.echo(f"\n{comparison.verdict}")
