"""`shortlist init`: looks at a log, writes a workspace for it, and says what it understood."""

import os
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shortlist.config import CONFIG_FILE, parse_config
from shortlist.errors import InputError
from shortlist.feature_repo.repository import write_feature_repo
from shortlist.io.addresses import is_address, postgres_address
from shortlist.io.database import connect
from shortlist.io.event_types import type_weight
from shortlist.io.grouplens import is_grouplens
from shortlist.io.names import quoted
from shortlist.io.output import write_table
from shortlist.io.tables import to_arrow
from shortlist.pipelines.ingest.ingest import build_tables
from shortlist.pipelines.init.complete import complete
from shortlist.pipelines.init.draft import Draft
from shortlist.pipelines.init.understood import Understood

_GROUPLENS_TABLES = {"u.data": ("u.item", "u.user"), "ratings.dat": ("movies.dat", "users.dat")}


def init(
    events: Any = None,
    items: Any = None,
    users: Any = None,
    *,
    workspace: Path | str = ".",
    query: str | None = None,
    items_query: str | None = None,
    users_query: str | None = None,
    user: str | None = None,
    item: str | None = None,
    time: str | None = None,
    rating: str | None = None,
    type: str | None = None,
    quantity: str | None = None,
    basket: str | None = None,
    request_id: str | None = None,
    position: str | None = None,
    label: Sequence[str] | None = None,
    context: Sequence[str] | None = None,
    time_format: str | None = None,
    min_rating: float | None = None,
    max_malformed: float | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    items_encoding: str | None = None,
    users_encoding: str | None = None,
    force: bool = False,
) -> Understood:
    """Makes a workspace for a log. What is not given is worked out from the data.

    Args:
        events: The log: a file, folder or glob, here or at s3://; a postgresql:// address; or a pandas or Arrow
            table, which is saved in `data/`.
        items: A table with one row for each item, or for each item and time, in any of the same forms.
        users: A table with one row for each user, in any of the same forms.
        workspace: The folder that gets `shortlist.toml`, `feature_repo/` and `data/`.
        query: DuckDB's SQL for the log, in place of `events`. With a postgresql:// address, the database runs it.
        items_query: The same for the items. Without `items`, it goes to the log's database, if there is one.
        users_query: The same for the users.
        user: The log's column of user ids.
        item: The log's column of item ids.
        time: The log's column of times.
        rating: The log's column of ratings, or "none" to use none.
        type: The log's column of event types, such as view, cart and buy, or "none" to use none.
        quantity: The log's column of quantities, in which zero or less is a return, or "none" to use none.
        basket: The log's column of orders or sessions, or "none" to take a user's events of one time as a basket.
        request_id: The log's column that joins a click to its list, or "none" to use none.
        position: The log's column of each impression's place in its list, or "none" to use none.
        label: For a log with one row for each shown item, what says that it was taken: columns of flags, or rules
            such as "watch_time >= 0.7 * duration". Each gets the weight that is usual for its name.
        context: The log's columns that describe a request, such as its device, or one item in it, such as a price.
        time_format: How times are written: "day-first", "month-first", "excel", a unit such as "seconds", or a
            `strptime` pattern.
        min_rating: The lowest rating that is a positive, below which an event only counts as seen.
        max_malformed: The share of the log's rows that may be malformed, 0.05 by default.
        decimal: The decimal mark, "." or ",", which settles numbers such as 1.234 and 1,234.
        encoding: The encoding of the text files, if it is not UTF-8.
        items_encoding: The encoding of the item table, if it differs from `encoding`.
        users_encoding: The encoding of the user table, if it differs from `encoding`.
        force: Whether to replace an existing `shortlist.toml`.

    Returns:
        The settings, the log's counts, and how each column was understood.

    Raises:
        InputError: If the input cannot be used, or allows two readings. The message names what settles it.
    """
    workspace = _absolute(workspace)
    if (workspace / CONFIG_FILE).exists() and not force:
        raise InputError(f"{workspace / CONFIG_FILE} exists already. Edit it, or replace it with --force.")
    if events is None and query is None:
        raise InputError("Name the log: a file, a folder, an s3:// or postgresql:// address, or a --query.")
    if isinstance(events, str) and postgres_address(events):
        items, users = (
            events if table is None and sql else table for table, sql in ((items, items_query), (users, users_query))
        )
    if isinstance(events, str | os.PathLike) and (shipped := _grouplens_files(Path(events))):
        events, shipped_items, shipped_users = shipped
        items = shipped_items if items is None else items
        users = shipped_users if users is None else users
    given: dict[str, dict[str, Any]] = {
        "events": {
            "query": query,
            "encoding": encoding,
            "context": [context] if isinstance(context, str) else context or None,
            "labels": {name: type_weight(name, {}) for name in ([label] if isinstance(label, str) else label or ())}
            or None,
            "time_format": time_format,
            "min_rating": min_rating,
            "max_malformed": max_malformed,
        },
        "items": {"query": items_query, "encoding": items_encoding or (None if items_query else encoding)},
        "users": {"query": users_query, "encoding": users_encoding or (None if users_query else encoding)},
    }
    roles = {"user": user, "item": item, "time": time, "rating": rating, "type": type, "quantity": quantity}
    roles |= {"basket": basket, "request_id": request_id, "position": position}
    try:
        with ExitStack() as on_failure:
            sections = {
                name: ({} if source is None else {"path": _locate(source, name, workspace, on_failure)})
                | {key: value for key, value in (given[name] | {"decimal": decimal}).items() if value is not None}
                for name, source in (("events", events), ("items", items), ("users", users))
                if source is not None or given[name]["query"]
            }
            understood = _understand(Draft(workspace, sections), roles)
            (workspace / "data").mkdir(parents=True, exist_ok=True)
            write_feature_repo(workspace)
            (workspace / CONFIG_FILE).write_text(understood.settings_text(), "utf-8")
            on_failure.pop_all()
    except OSError as error:
        raise InputError(
            f"Cannot use {error.filename or workspace}: {error.strerror}. Check the path and its permissions."
        ) from None
    return understood


def _grouplens_files(path: Path) -> tuple[Path, Path | None, Path | None] | None:
    """The ratings, films and users of MovieLens as GroupLens ships it, given the ratings file or its folder."""
    for name, companions in _GROUPLENS_TABLES.items():
        ratings = path / name if path.is_dir() else path
        if ratings.name == name and is_grouplens(ratings):
            films, users = (file if is_grouplens(file) else None for file in map(ratings.with_name, companions))
            return ratings, films, users
    return None


def _understand(draft: Draft, roles: dict[str, str | None]) -> Understood:
    parse_config(draft.sections, "init")  # a mistyped flag is refused before anything is read
    with TemporaryDirectory() as scratch:
        with connect(Path(scratch)) as database:
            survey = complete(draft, roles, database, Path(scratch))
        # A trial run gives the counts, and shows now whatever `train` would stumble over.
        config = parse_config(draft.sections, "init")
        counts = build_tables(config, draft.workspace, survey.read_again(), survey.set_aside, Path(scratch))
    if counts.set_aside:
        draft.warnings.insert(0, "`shortlist train` lists those rows in a file, with line and reason.")
    return Understood(config, counts, draft)


def _locate(source: Any, name: str, workspace: Path, on_failure: ExitStack) -> str:
    """The path for the settings: relative if it is inside the workspace, so that the folder can be moved."""
    if is_address(source):
        return str(source)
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
