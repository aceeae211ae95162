"""`shortlist verify` and `shortlist compare`."""

from typing import Annotated

import typer

import shortlist
from shortlist.cli.printing import print_table
from shortlist.cli.releases import open_workspace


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
