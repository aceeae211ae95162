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
from shortlist.io.output import table_writer
from shortlist.io.tables import naming_file, read_batches, read_file_batches
from shortlist.pipelines.ingest.set_aside import SET_ASIDE_SCHEMA, SetAside
from shortlist.progress import say
from shortlist.serving.recommender import Recommender
from shortlist.serving.writes import ignored_columns


def record_file(recommender: Recommender, path: Path | str) -> Receipt:
    """One write: a few bad rows are set aside, as in training, and many undo it all."""
    config = recommender.config
    report = recommender.workspace.data / f"set-aside-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}.csv"
    ignored: dict[str, None] = {}

    def clean_batches(set_aside: SetAside) -> Iterator[pa.Table]:
        for batch in read_file_batches(path, config.events.encoding):
            with naming_file(batch.file):
                cleaned = clean_events(batch.table, config.events, now=now())
                ignored.update(dict.fromkeys(ignored_columns(batch.table, config.events)))
            set_aside.add(batch, cleaned.rejected)
            yield cleaned.events
        if reasons := set_aside.fatal_reasons([NO_USER], config.events.max_malformed):
            summary, example = set_aside.summary(), set_aside.examples[reasons[0]]
            raise InputError(f"Nothing was recorded: {summary} cannot be used. Correct them; see {example}.")

    with table_writer(SET_ASIDE_SCHEMA, report) as write:
        set_aside = SetAside(write)
        receipts = recommender.record_checked(clean_batches(set_aside))
    if set_aside.counts:
        say(f"Set aside {set_aside.summary()}: see {report}")
    else:
        report.unlink()
    recorded = sum(receipt.recorded for receipt in receipts)
    duplicates = sum(receipt.duplicates for receipt in receipts)
    return Receipt(recorded, duplicates, tuple(ignored))


def update_from_file(recommender: Recommender, kind: Literal["items", "users"], path: Path | str) -> int:
    """Returns how many rows changed something."""
    settings = getattr(recommender.config, kind)
    tables = list(read_batches(path, settings.encoding if settings else None))
    if not tables:
        return 0
    with naming_file(path):
        table = pa.concat_tables(tables, promote_options="permissive")
        return recommender.update_items(table) if kind == "items" else recommender.update_users(table)
