"""Renders a release's report as one HTML file that needs nothing else."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from shortlist.arrays import Array
from shortlist.pipelines.report import charts, terms, wording
from shortlist.release import Release
from shortlist.report import Report
from shortlist.workspace import Workspace


def read_report(workspace: str | Path = ".", release: str | None = None) -> Report:
    """A release's report. A notebook shows its page, and `frames()` gives its figures as DataFrames.

    Args:
        workspace: The folder with shortlist.toml.
        release: The id of a release; by default, the served one.
    """
    return Workspace(workspace).named_or_served(release).report


def write_report(release: Release, report: Report, gains: Array) -> None:
    """As JSON and as a page. `gains` has the NDCG@10 of each test request."""
    release.write(report)
    release.report_page.write_text(render(report, release.id), "utf-8")
    np.save(release.gains_file, gains)


def render(report: Report, release_id: str) -> str:
    return (
        templates()
        .get_template("report.html")
        .render(
            dict(report),
            report=report,
            release=release_id,
            terms=terms,
            wording=wording,
            charts=charts.charts(report),
            colours=charts.COLOURS | {"main": charts.MAIN, "second": charts.SECOND},
            flat_settings={name: as_json(value) for name, value in flattened(report.settings)},
        )
    )


@cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["f"] = format
    return environment


def flattened(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names, as `--set` takes them. What is not set is left out."""
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}.")
        elif value is not None and value != []:
            yield prefix + name, value


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
