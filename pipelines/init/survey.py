"""What `init` measures on the whole log: its types, ratings and repeats, and what its other columns describe."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shortlist.columns import CONTEXT, EVENT_TYPE, ITEM, RATING, TIME, USER, WEIGHT
from shortlist.config.inputs import EventsConfig
from shortlist.io.cells import BLANKS, NULLS, is_blank, is_bytes, map_cells, text_column
from shortlist.io.database import parquet_relation
from shortlist.io.event_types import is_from_labels, weights
from shortlist.io.events import event_schema
from shortlist.io.names import find_column, words
from shortlist.io.output import table_writer
from shortlist.pipelines.ingest.context import describes_an_item, is_fixed_for_each_item, kind_of
from shortlist.pipelines.ingest.log import LogBatches, read_log
from shortlist.pipelines.ingest.set_aside import SetAside

_SAMPLE_EVENTS = 1_000_000
_OF_THE_EVENT = r"\b(invoice|order|transaction|session|basket|cart|event|request|receipt|time|date)\b"
_PLACEHOLDERS = BLANKS | {"0", "-1", "guest", "anonymous", "unknown"}


class Survey:
    """The cleaned log in a scratch file, and queries on it. A `key` is `item_id` or `user_id`."""

    def __init__(
        self,
        config: EventsConfig,
        workspace: Path,
        others: Sequence[str],
        database: duckdb.DuckDBPyConnection,
        scratch: Path,
    ) -> None:
        """Reads the log once. `others` are the columns that might describe items or users."""
        self._database = database
        self._others = {name: f"other_{position}" for position, name in enumerate(others)}
        self._event_schema = event_schema(config)
        schema = pa.schema(
            [*self._event_schema, (WEIGHT, pa.float32()), *((alias, pa.string()) for alias in self._others.values())]
        )
        self._events, self._file, self.set_aside = 0, scratch / "survey.parquet", SetAside()
        with table_writer(schema, self._file, scratch=True) as write:
            for events, raw in read_log(config, workspace, self.set_aside):
                texts = [_as_text(raw, name) for name in others]
                write(pa.table([*events.columns, weights(events, config), *texts], schema.names))
                self._events += events.num_rows
        parquet_relation(database, self._file).create_view("log")

    def read_again(self) -> LogBatches:
        """As `read_log` gave it, without the parsing."""
        with pq.ParquetFile(self._file) as file:
            for table in map(pa.table, file.iter_batches(500_000)):
                yield (
                    table.select(self._event_schema.names),
                    table.select([*self._others.values()]).rename_columns([*self._others]),
                )

    def event_types(self) -> dict[str, int]:
        """Commonest first."""
        query = f"""
            SELECT {EVENT_TYPE}, count(*) FROM log WHERE {EVENT_TYPE} IS NOT NULL
            GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 200"""
        return {name: count for name, count in self._database.sql(query).fetchall() if not is_from_labels(name)}

    def rating_range(self) -> tuple[float, float, bool] | None:
        """The lowest and highest rating, and whether all are -1, 0 or 1; None without ratings."""
        query = f"SELECT min({RATING}), max({RATING}), bool_and({RATING} IN (-1, 0, 1)) FROM log"
        [(lowest, highest, are_thumbs)] = self._database.sql(query).fetchall()
        return None if lowest is None else (lowest, highest, are_thumbs)

    def repeat_share(self) -> float:
        """Of the days on which a user chose an item, the share on which they had chosen it before."""
        query = f"""
            SELECT coalesce(1 - count(DISTINCT ({USER}, {ITEM})) / nullif(count(*), 0), 0)
            FROM (SELECT DISTINCT {USER}, {ITEM}, epoch_us({TIME}) // 86400000000 FROM log
                  WHERE {WEIGHT} > 0 AND {self._sampled(USER)})"""
        return float(self._database.sql(query).fetchall()[0][0])

    def distinct_times(self) -> int:
        """The number of distinct times, as far as it matters: up to ten."""
        return len(self._database.sql(f"SELECT DISTINCT {TIME} FROM log LIMIT 10").fetchall())

    def placeholders(self, key: str) -> dict[str, int]:
        """Ids such as `NULL` or `guest` that dominate their column, with their events. A rare `NA` is an id."""
        query = f"""
            WITH ids AS (SELECT {key} AS id, count(*) AS events FROM log GROUP BY 1)
            SELECT id, events, (SELECT median(events) FROM ids) FROM ids WHERE list_contains($1, lower(id))
            ORDER BY 1"""
        return {
            name: events
            for name, events, usual in self._database.sql(query, params=[sorted(_PLACEHOLDERS)]).fetchall()
            if events >= max(20, 10 * usual)
            or events >= max(3, self._events / 50, 0 if name.lower() in NULLS else 2.5 * usual)
        }

    def values_of(self, name: str) -> list[str]:
        """Some distinct ones of one of the other columns, lowest first where they are numbers."""
        query = f"SELECT DISTINCT {self._others[name]} AS cell FROM log ORDER BY TRY_CAST(cell AS DOUBLE) LIMIT 100"
        return [cell for (cell,) in self._database.sql(query).fetchall() if not is_blank(cell)]

    def lowest_positive_rating(self) -> float | None:
        [(lowest,)] = self._database.sql(f"SELECT min({RATING}) FROM log WHERE {RATING} > 0").fetchall()
        return None if lowest is None else float(f"{lowest:.7g}")

    def known_ids(self, key: str, ids: pa.Array) -> int:
        """How many different ones of these ids the log has."""
        self._database.register("offered", pa.table({key: ids}))
        query = f"SELECT count(DISTINCT {key}) FROM offered SEMI JOIN log USING ({key})"
        return int(self._database.sql(query).fetchall()[0][0])

    def described_key(self, name: str) -> str | None:
        """item_id or user_id, if that id all but settles the column's value; None if it belongs to the event."""
        if re.search(_OF_THE_EVENT, " ".join(words(name))):
            return None
        kappas = {key: self._kappa(key, self._others[name]) for key in (ITEM, USER)}
        best = max(kappas, key=lambda key: kappas[key])
        return best if kappas[best] >= 0.6 else None

    def context_column(self, name: str, key: str) -> tuple[bool, bool]:
        """Whether it describes an item, and whether it is fixed for each. `key` is its name in an event's JSON."""
        query = f"SELECT {USER}, {ITEM}, epoch_us({TIME}), {CONTEXT} FROM log WHERE {self._sampled(USER)}"
        users, items, times, contexts = self._database.sql(query).to_arrow_table().columns
        cells = map_cells(contexts, lambda text: json.loads(text).get(key), pa.string())
        users, items = (pc.index_in(ids, pc.unique(ids)).to_numpy() for ids in (users, items))
        per_item = describes_an_item(cells, kind_of(name, cells), users, times.to_numpy(), items)
        return per_item, is_fixed_for_each_item(cells, items)

    def one_row_each(self, key: str, names: Sequence[str]) -> pa.Table:
        """A sample of the named columns, with one row for each id."""
        picks = ", ".join(f"min({self._others[name]})" for name in names)
        query = f"SELECT {picks} FROM log GROUP BY {key} ORDER BY hash({key}) LIMIT 50000"
        return self._database.sql(query).to_arrow_table().rename_columns(names)

    def _kappa(self, key: str, alias: str) -> float:
        """Cohen's kappa for two events with one id: 1 if they always agree on the value, 0 if only by chance."""
        query = f"""
            WITH cells AS MATERIALIZED (
                    SELECT {key} AS id, {alias} AS value, count(*)::DOUBLE AS n FROM log
                    WHERE {alias} IS NOT NULL AND {self._sampled(key)} GROUP BY ALL),
                ids AS (
                    SELECT sum(n * (n - 1)) / (sum(n) * (sum(n) - 1)) AS agreement
                    FROM cells GROUP BY id HAVING sum(n) > 1),
                shares AS (SELECT sum(n) / (SELECT sum(n) FROM cells) AS share FROM cells GROUP BY value)
            SELECT (SELECT avg(agreement) FROM ids), (SELECT sum(share * share) FROM shares)"""
        [(agreement, chance)] = self._database.sql(query).fetchall()
        return 0.0 if agreement is None or chance == 1 else float((agreement - chance) / (1 - chance))

    def _sampled(self, key: str) -> str:
        """Whole users or items, so that the order of the rows changes nothing."""
        return f"hash({key}) % {self._events // _SAMPLE_EVENTS + 1} = 0"


def _as_text(table: pa.Table, name: str) -> pa.Array:
    found = find_column(table.column_names, name)
    if found is None or is_bytes(table[found]):
        return pa.nulls(table.num_rows, pa.string())
    return text_column(table[found])
