import csv
import os
import random
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shortlist.config import parse_config
from shortlist.errors import InputError
from shortlist.io.events import FULL_SCHEMA
from shortlist.pipelines.ingest import profiles
from shortlist.pipelines.ingest.ingest import ingest, input_files

HEADER = "user_id,item_id,timestamp"
GOOD = [f"u{n % 3},{n % 4},2024-01-{n + 1:02}" for n in range(20)]


@pytest.fixture
def workspace(tmp_path):
    """Under a name that DuckDB would take for a glob, a partition and the end of a string."""
    folder = tmp_path / "it's [a]" / "user_id=1"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def run(workspace):
    def run(lines, events=None, **sections):
        (workspace / "log.csv").write_text("\n".join(lines))
        config = parse_config({"events": {"path": "log.csv"} | (events or {}), **sections})
        ingested = ingest(config, workspace, workspace / "out")
        return ingested, *(
            pq.ParquetFile(workspace / f"out/{name}.parquet").read() for name in ("events", "items", "users")
        )

    return run


def test_a_plain_log_keeps_its_order_and_its_repeats(run):
    ingested, events, items, users = run([HEADER, *reversed(GOOD), GOOD[0]])
    assert events.schema == FULL_SCHEMA
    assert [moment.day for moment in events["timestamp"].to_pylist()] == [*range(20, 0, -1), 1]
    assert (ingested.events, ingested.users, ingested.items, ingested.set_aside_file) == (21, 3, 4, None)
    assert (items.column_names, users.column_names) == (["item_id", "title", "known_from"], ["user_id", "known_from"])


def test_a_column_that_the_settings_leave_out_is_not_read(run):
    _, events, _, _ = run([HEADER + ",rating", *(line + ",5" for line in GOOD)])
    assert events["rating"].null_count == 20


def test_bad_rows_are_set_aside_with_line_and_reason(run):
    ingested, *_ = run(["A title", HEADER, "", ",1,2024-01-01", "u,1", *GOOD, "u,1,=soon"])
    listed = [(row["line"], row["reason"]) for row in csv.DictReader(ingested.set_aside_file.read_text().splitlines())]
    assert listed == [("4", "no user"), ("5", "not 3 fields, or a stray quote"), ("26", "not a valid time: '=soon'")]
    assert "3 of 23 rows" in ingested.lines()[1]
    assert str(ingested.set_aside_file) in ingested.lines()[-1]


def test_anonymous_rows_are_ordinary_but_many_malformed_ones_are_not(run):
    assert run([HEADER, *GOOD, *[",1,2024-01-01"] * 100])[0].set_aside == 100
    broken = [HEADER, *GOOD, *["u,1,soon"] * 11]
    with pytest.raises(InputError, match=r"line 22: not a valid time.*time_format"):
        run(broken)
    assert run(broken, {"max_malformed": 0.5})[0].events == 20


@pytest.mark.parametrize(
    ("lines", "settings", "message"),
    [
        ([], {}, "has no rows"),
        ([HEADER], {}, "has no rows"),
        ([HEADER, ",1,2024-01-01"], {}, "cannot use 1 of 1 rows"),
        ([HEADER, *GOOD], {"user": "usr_id"}, "Did you mean 'user_id'"),
        ([HEADER, "1.23457E+15,1,2024-01-01"], {}, "log.csv: Column 'user_id'.*exact"),
        ([HEADER + ",r", "u,1,2024-01-01,3"], {"rating": "r", "min_rating": 4}, "no event is a positive"),
        ([HEADER, *GOOD], {"time_fromat": "days"}, "Did you mean `events.time_format`"),
        ([HEADER, *GOOD], {"encoding": "zip"}, "name of a text encoding"),
    ],
)
def test_refusals(run, lines, settings, message):
    with pytest.raises(InputError, match=message):
        run(lines, settings)


def test_a_mistyped_event_type_is_pointed_out(run):
    ingested, *_ = run([HEADER + ",t", *(line + ",buy" for line in GOOD)], {"type": "t", "weights": {"bye": 9}})
    assert "'buy = 4'" in ingested.notes[0]
    assert "'bye'" in ingested.notes[1]


def test_an_item_table_joins_across_types_and_is_typed_by_kind(run, workspace):
    table = {"id": [1.0, 2.0, 2.0], "Brand": [7, None, 8], "Tags": ["a|b", None, "c"], "Price €": ["2,5", "ask", "1"]}
    pq.write_table(pa.table(table), workspace / "items.parquet")
    settings = {
        "path": "items.parquet",
        "id": "id",
        "categories": ["Brand"],
        "multi_valued": ["Tags"],
        "numbers": ["Price €"],
    }
    ingested, _, items, _ = run([HEADER, *GOOD], items=settings)
    assert items.drop_columns(["title", "known_from"]).to_pydict() == {
        "item_id": ["1", "2"],
        "brand": ["7", None],
        "tags": [["a", "b"], None],
        "price": [2.5, None],
    }
    assert all(part in " ".join(ingested.lines()) for part in ("'ask'", "2 of the log's 4", "same id: 1"))
    config = parse_config({"events": {"path": "log.csv"}, "items": settings})
    assert input_files(config, workspace) == [workspace / "log.csv", workspace / "items.parquet"]


def test_repeated_ids_in_a_table_are_ordinary_but_many_malformed_rows_are_not(run, workspace):
    table = ["item_id,title", *["1,Mug"] * 50]
    (workspace / "items.csv").write_text("\n".join([*table, *["2,Cup,blue"] * 10]))
    assert run([HEADER, *GOOD], items={"path": "items.csv"})[0].set_aside == 59
    (workspace / "items.csv").write_text("\n".join([*table, *["2,Cup,blue"] * 11]))
    with pytest.raises(InputError, match=r"items\.csv: cannot use 60 of 61 rows.*line 52: not 2 fields"):
        run([HEADER, *GOOD], items={"path": "items.csv"})


def test_the_files_that_are_kept_are_flushed(run, workspace, monkeypatch):
    flushed = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.add(os.fstat(descriptor).st_ino))
    run([HEADER + ",name", ",1,2024-01-01,Mug", *(line + ",Mug" for line in GOOD)], items={"title": "name"})
    folder = workspace / "out"
    assert flushed == {path.stat().st_ino for path in (folder, *folder.iterdir())}


def test_a_table_that_matches_nothing_is_refused(run, workspace):
    (workspace / "items.csv").write_text("item_id,title\n001,Mug\n")
    with pytest.raises(InputError, match="none of its ids"):
        run([HEADER, *GOOD], items={"path": "items.csv"})


@pytest.mark.parametrize("seed", range(3))
def test_attributes_in_event_rows_are_the_first_in_time_in_any_order(run, seed):
    rows = [
        "u,1,2024-01-02,,3,b|c",
        "v,1,2024-01-02,,2,z",
        "u,1,2024-01-09,Mug,1,a",
        "u,1,2024-01-01,,,",
        "u,2,2024-01-01,,,",
    ]
    random.Random(seed).shuffle(rows)
    settings = {"title": "name", "numbers": ["price"], "multi_valued": ["select"]}
    _, _, items, _ = run([HEADER + ",name,price,select", *rows], items=settings)
    first = datetime(2024, 1, 2, tzinfo=UTC)
    assert items.to_pylist() == [
        {"item_id": "1", "title": "Mug", "known_from": first, "select": ["b", "c"], "price": 3}
    ]


def test_too_many_categories_are_refused(run, monkeypatch):
    monkeypatch.setattr(profiles, "MAX_CATEGORIES", 3)
    with pytest.raises(InputError, match="'item_id' has 4 distinct values"):
        run([HEADER, *GOOD], items={"categories": ["item_id"]})
