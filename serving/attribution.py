"""Joins recorded events to the lists that led to them, in DuckDB. Experiments and `status` count from these tables.

lists     request_id, user_id, time, items, arm
events    request_id, user_id, item_id, time, weight, is_shown
shown     request_id, item_id, user_id, time: what the caller says was seen, or else all of a list
clicks    request_id, item_id, time: each item that was taken from a list, once
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from shortlist.arrays import MINUTE, SECOND
from shortlist.columns import ITEM, REQUEST_ID, TIME, USER, WEIGHT
from shortlist.config.inputs import EventsConfig
from shortlist.feature_repo.journal import Journal
from shortlist.io.database import connect
from shortlist.io.event_types import served, shown, weights
from shortlist.io.events import SCHEMA_WITH_CONTEXT
from shortlist.workspace import Workspace

USUAL_WINDOW_MINUTES = 30
ENTRIES_AT_ONCE = 10_000

TABLES = """
    CREATE TABLE lists (request_id TEXT, user_id TEXT, time BIGINT, items TEXT[], arm TEXT);
    CREATE TABLE events (request_id TEXT, user_id TEXT, item_id TEXT, time BIGINT, weight FLOAT, is_shown BOOL);
"""
# An event that is stamped in whole seconds may have come at any moment of that second.
ADD_EVENTS = f"""
    INSERT INTO events SELECT * REPLACE (if(time % {SECOND} = 0, time + {SECOND - 1}, time) AS time) FROM batch
    WHERE weight > 0 OR is_shown
"""
LISTS_OF_THE_CALLER = """
    INSERT INTO lists SELECT request_id, min(user_id), min(time), [], NULL
    FROM events ANTI JOIN lists USING (request_id) WHERE is_shown GROUP BY request_id
"""
NAME_UNNAMED_LISTS = "UPDATE events SET request_id = concat(user_id, ' ', time) WHERE is_shown AND request_id IS NULL"
JOIN = """
    CREATE TABLE reported AS SELECT DISTINCT request_id, item_id FROM events SEMI JOIN lists USING (request_id)
        WHERE is_shown;
    CREATE VIEW shown AS
        SELECT request_id, item_id, user_id, time FROM lists JOIN reported USING (request_id)
        UNION ALL
        SELECT request_id, unnest(items), user_id, time FROM lists ANTI JOIN reported USING (request_id);
    CREATE TABLE unnamed AS FROM events ANTI JOIN lists USING (request_id) WHERE weight > 0;
    CREATE TABLE clicks AS SELECT request_id, item_id, min(time) AS time FROM (
        SELECT request_id, item_id, greatest(events.time, lists.time) AS time
        FROM events JOIN lists USING (request_id) LEFT JOIN reported USING (request_id, item_id)
        WHERE weight > 0 AND (list_contains(items, item_id) OR reported.item_id NOT NULL
            OR (items = [] AND request_id NOT IN (SELECT request_id FROM reported)))  -- nothing tells what it held
        UNION ALL
        SELECT latest.request_id, item_id, unnamed.time
        FROM unnamed ASOF JOIN (FROM shown SEMI JOIN unnamed USING (user_id, item_id)) AS latest
            USING (user_id, item_id, time)
        WHERE unnamed.time - latest.time <= {window}
    ) GROUP BY ALL;
"""


@contextmanager
def attributed(
    workspace: Workspace,
    lists: Iterable[list[Any]],
    events: Iterable[pa.Table],
    config: EventsConfig,
    with_callers_lists: bool = False,
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A positive on a list's item is a click on the list that it names, or else on the latest with that item.

    Args:
        workspace: What outgrows memory goes into its `data/`.
        lists: As `ServedLists.read` gives them.
        events: As `recorded_events` gives them.
        config: Says what an event is worth, and how long after a list it may come.
        with_callers_lists: Whether impressions that name none of `lists` make lists of their own.
    """
    with connect(workspace.data) as database:
        database.execute(TABLES)
        for rows in lists:
            database.register("batch", pa.table(list(zip(*rows, strict=True)), ["id", "user", "time", "items", "arm"]))
            database.execute(
                """INSERT INTO lists SELECT * REPLACE (from_json(items, '["TEXT"]') AS items) FROM batch"""
            )
        for table in events:
            columns = {name: table[name] for name in (REQUEST_ID, USER, ITEM)} | {"time": table[TIME].cast(pa.int64())}
            database.register(
                "batch", pa.table(columns | {WEIGHT: weights(table, config), "is_shown": shown(table, config)})
            )
            database.execute(ADD_EVENTS)
        if with_callers_lists:
            database.execute(f"{NAME_UNNAMED_LISTS}; {LISTS_OF_THE_CALLER}")
        yield database.execute(JOIN.format(window=round((config.window_minutes or USUAL_WINDOW_MINUTES) * MINUTE)))


def recorded_events(journal: Journal, after: int, until: int | None = None) -> Iterator[pa.Table]:
    """Those that callers have sent since a position."""
    for entries in journal.entries(after, journal.position() if until is None else until, ENTRIES_AT_ONCE, ["event"]):
        events = entries.events(SCHEMA_WITH_CONTEXT)
        yield events.filter(~served(events))
