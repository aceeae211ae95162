"""Files of fresh events, and of changes to items and profiles."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import pyarrow as pa

from shortlist.clock import now
from shortlist.errors import InputError
from shortlist.feature_repo.journal import Receipt
from shortlist.io.events import NO_USER, clean_events
from shortlist.io.files import table_files
from shortlist.io.output import table_writer
from shortlist.io.tables import naming_file, read_batches, read_rows
from shortlist.pipelines.ingest.set_aside import SET_ASIDE_SCHEMA, SetAside
from shortlist.progress import say
from shortlist.serving.recommender import Recommender
from shortlist.serving.writes import ignored_columns


def record_file(recommender: Recommender, path: Path) -> Receipt:
    """One write: a few bad rows are set aside, as in training, and many undo it all."""
    config = recommender.config
    report = recommender.workspace.data / f"set-aside-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.csv"
    ignored: dict[str, None] = {}

    def batches(account: SetAside) -> Iterator[pa.Table]:
        for rows in read_rows(table_files(path), config.events.encoding):
            with naming_file(rows.file):
                cleaned = clean_events(rows.table, config.events, now=now())
                ignored.update(dict.fromkeys(ignored_columns(rows.table, config.events)))
            account.add(rows, cleaned.rejected)
            yield cleaned.events
        faults = [reason for reason in account.counts if reason != NO_USER]
        if account.too_many(faults, config.events.max_malformed) or account.counts.total() == account.rows_read > 0:
            example = account.examples[(faults or [NO_USER])[0]]
            raise InputError(f"Nothing was recorded: {account.summary()} cannot be used. Correct them; see {example}.")

    with table_writer(SET_ASIDE_SCHEMA, report) as write:
        account = SetAside(write)
        receipts = recommender.record_checked(batches(account))
    if account.counts:
        say(f"Set aside {account.summary()}: see {report}")
    else:
        report.unlink()
    return Receipt(sum(one.recorded for one in receipts), sum(one.duplicates for one in receipts), tuple(ignored))


def update_from_file(recommender: Recommender, kind: Literal["items", "users"], path: Path) -> int:
    settings = getattr(recommender.config, kind)
    tables = list(read_batches(path, settings.encoding if settings else None))
    if not tables:
        return 0
    with naming_file(path):
        table = pa.concat_tables(tables, promote_options="permissive")
        return recommender.update_items(table) if kind == "items" else recommender.update_users(table)
