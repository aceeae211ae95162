"""`shortlist init`: looks at a log, writes a workspace for it, and says what it understood."""

import os
import uuid
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shortlist.config import CONFIG_FILE, Config, parse_config
from shortlist.errors import InputError
from shortlist.feature_repo.template import write_feature_repo
from shortlist.io.database import connect
from shortlist.io.grouplens import grouplens_files
from shortlist.io.names import printable, quoted
from shortlist.io.output import write_table
from shortlist.io.tables import to_arrow
from shortlist.pipelines.ingest.ingest import Ingested, build_tables
from shortlist.pipelines.init.draft import Draft
from shortlist.pipelines.init.settings_file import settings_text


@dataclass(frozen=True)
class Understood:
    config: Config
    counts: Ingested
    draft: Draft

    def lines(self) -> list[str]:
        lines = []
        for section, settings in self.draft.sections.items():
            lines.append(f"{section.capitalize()}: {settings.get('path') or self.draft.comments[section]}")
            for name, value in settings.items():
                if name != "path":
                    comment = self.draft.comments.get(f"{section}.{name}")
                    lines.append(f"  {name:<13}{_shown(value)}" + (f"  ({comment})" if comment else ""))
            by_reason: dict[str, list[str]] = {}
            for column, reason in self.draft.left_out.get(section, {}).items():
                by_reason.setdefault(reason, []).append(column)
            lines += [f"  {'not used':<13}{_shown(columns)}  ({reason})" for reason, columns in by_reason.items()]
        return [printable(line) for line in (*lines, "", *self.counts.lines(), *self.draft.warnings)]

    def __repr__(self) -> str:
        return "\n".join(self.lines())


def init(
    events: Any,
    items: Any = None,
    users: Any = None,
    *,
    workspace: Path | str = ".",
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    rating: str | None = None,
    type: str | None = None,
    quantity: str | None = None,
    time_format: str | None = None,
    min_rating: float | None = None,
    max_malformed: float | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    items_encoding: str | None = None,
    users_encoding: str | None = None,
    force: bool = False,
) -> Understood:
    """Makes a workspace. Each table is a file, folder or glob, or a pandas or Arrow table, which is saved in `data/`.

    `user` to `quantity` name columns of the log, where they cannot be worked out. The rest become settings.
    """
    workspace = _absolute(workspace)
    if (workspace / CONFIG_FILE).exists() and not force:
        raise InputError(f"{workspace / CONFIG_FILE} exists already. Edit it, or replace it with --force.")
    if isinstance(events, str | os.PathLike) and (shipped := grouplens_files(Path(events))):
        events, items, users = (
            shipped[0],
            shipped[1] if items is None else items,
            shipped[2] if users is None else users,
        )
    given: dict[str, dict[str, Any]] = {
        "events": {
            "encoding": encoding,
            "time_format": time_format,
            "min_rating": min_rating,
            "max_malformed": max_malformed,
        },
        "items": {"encoding": items_encoding or encoding},
        "users": {"encoding": users_encoding or encoding},
    }
    roles = {"user": user, "item": item, "time": time, "rating": rating, "type": type, "quantity": quantity}
    try:
        with ExitStack() as on_failure:
            sections = {
                name: {"path": _locate(source, name, workspace, on_failure)}
                | {key: value for key, value in (given[name] | {"decimal": decimal}).items() if value is not None}
                for name, source in (("events", events), ("items", items), ("users", users))
                if source is not None or name == "events"
            }
            understood = _understand(Draft(workspace, sections), roles)
            (workspace / "data").mkdir(parents=True, exist_ok=True)
            write_feature_repo(workspace)
            (workspace / CONFIG_FILE).write_text(settings_text(sections, understood.draft.comments), "utf-8")
            on_failure.pop_all()
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename or workspace}: {error.strerror}. Check the path and its permissions."
        ) from None
    return understood


def _understand(draft: Draft, roles: dict[str, str | None]) -> Understood:
    parse_config(draft.sections, "init")  # a mistyped flag is refused before anything is read
    with TemporaryDirectory() as scratch:
        with connect(Path(scratch)) as database:
            survey = draft.complete(roles, database, Path(scratch))
        # A trial run gives the counts, and shows now whatever `train` would stumble over.
        config = parse_config(draft.sections, "init")
        counts = build_tables(config, draft.workspace, survey.read_again(), survey.set_aside, Path(scratch))
    if counts.set_aside:
        draft.warnings.insert(0, "`shortlist train` lists those rows in a file, with line and reason.")
    return Understood(config, counts, draft)


def _locate(source: Any, name: str, workspace: Path, on_failure: ExitStack) -> str:
    """The path for the settings: relative if it is inside the workspace, so that the folder can be moved."""
    if isinstance(source, str | os.PathLike):
        path = _absolute(source)
        if workspace.is_relative_to(path):
            raise InputError(
                f"{path} holds the workspace itself. Name the files, as in '*.csv', or a folder of their own."
            )
        if any("\ud800" <= char <= "\udfff" for char in str(path)):
            raise InputError(f"The name {quoted(path)} is not UTF-8, so {CONFIG_FILE} cannot hold it. Rename the file.")
    else:
        table = to_arrow(source)
        path = workspace / "data" / f"{name}-{uuid.uuid4().hex[:8]}.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_table([table], table.schema, path)
        on_failure.callback(path.unlink)
    return (path.relative_to(workspace) if path.is_relative_to(workspace) else path).as_posix()


def _absolute(path: str | os.PathLike[str]) -> Path:
    """Links are not followed: a link inside the workspace is part of it."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} = {inner}" for key, inner in value.items())
    return (
        ", ".join(value) if isinstance(value, list) else str(value).lower() if isinstance(value, bool) else str(value)
    )
