"""Queries, PostgreSQL and S3, for input and for a batch's output."""

import gzip
import os
import traceback
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_postgresql import dbapi
from pyarrow import fs

import shortlist
from shortlist.config import load_config
from shortlist.config.inputs import Source
from shortlist.errors import InputError
from shortlist.io.output import table_writer
from shortlist.io.tables import read_source
from shortlist.pipelines.ingest.ingest import ingest
from tests import servers
from tests.commands import as_flags, run_shortlist
from tests.logs import make_events, make_items
from tests.servers import PASSWORD, FailingLine
from tests.serving.support import POPULARITY_ONLY, configure, contents

EVENTS, ITEMS = make_events(users=60), make_items()
MANY = "SELECT n AS user_id, n % 50 AS item_id, now() AS timestamp FROM generate_series(1, 200000) AS n"


def address_at(port, password=""):
    return f"postgresql://shop{password}@127.0.0.1:{port}/postgres"


def run_sql(port, *statements):
    with dbapi.connect(address_at(port, f":{PASSWORD}"), autocommit=True) as connection, connection.cursor() as cursor:
        *_, last = (cursor.execute(statement) for statement in statements)
        return last.fetch_df() if statements[-1].startswith("SELECT") else None


@pytest.fixture(scope="module")
def postgres():
    with servers.postgres() as port:
        with (
            dbapi.connect(address_at(port, f":{PASSWORD}"), autocommit=True) as connection,
            connection.cursor() as cursor,
        ):
            for name, frame in (("events", EVENTS), ("items", ITEMS)):
                cursor.adbc_ingest(name, pa.table(frame))
        yield port


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio") / "objects") as port:
        yield port


@pytest.fixture
def bucket(minio, monkeypatch):
    """A client of the test's own, for the bucket `shop`."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint := f"http://127.0.0.1:{minio}")
    client = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)
    client.create_dir("shop")
    client.delete_dir_contents("shop")
    return fs.SubTreeFileSystem("shop", client)


@pytest.fixture(autouse=True)
def secrets(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AWS_", "PG"))]:
        monkeypatch.delenv(name)
    given = {"PGPASSWORD": PASSWORD, "AWS_ACCESS_KEY_ID": "shop", "AWS_SECRET_ACCESS_KEY": PASSWORD}
    for name, value in (given | {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)


def upload(bucket, name, content):
    with bucket.open_output_stream(name, compression=None) as stream:
        stream.write(content)


def ingested(folder):
    ingest(load_config(folder), folder, folder / "out")
    events, items = (pq.read_table(folder / f"out/{name}.parquet").to_pandas() for name in ("events", "items"))
    return events.sort_values(["user_id", "item_id"]).to_csv(index=False), items.sort_values("item_id").to_csv(
        index=False
    )


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    shortlist.init(EVENTS, ITEMS, workspace=(folder := tmp_path_factory.mktemp("expected")))
    return ingested(folder)


def rows_of(folder=None, **source):
    return pa.concat_tables(batch.table for batch in read_source(Source(**source), folder))


def refusal(work, message):
    with pytest.raises(InputError, match=message) as caught:
        work()
    assert not any(piece in "".join(traceback.format_exception(caught.value)) for piece in PASSWORD.split("-"))


def test_a_query_joins_and_filters_files_beside_the_workspace_and_a_backup_takes_them(tmp_path, expected):
    (home := tmp_path / "home").mkdir()
    EVENTS.drop(columns="user_id").assign(visit=EVENTS.index).to_parquet(home / "clicks.parquet")
    pd.DataFrame({"visit": EVENTS.index, "user_id": EVENTS.user_id}).to_csv(home / "visits.csv", index=False)
    pd.concat([ITEMS, ITEMS.assign(item_id="withdrawn")]).to_parquet(home / "items.parquet", index=False)
    query = "SELECT * EXCLUDE (visit)\nFROM 'clicks.parquet' JOIN read_csv('visits.csv') USING (visit);"
    run_shortlist(home, "init", "--query", query, "--items-query", "FROM 'items.parquet' WHERE item_id != 'withdrawn'")
    shortlist.backup(home, tmp_path / "backup")
    assert ingested(tmp_path / "backup") == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"query": "SELEC 1"}, "query failed.*syntax error"),
        ({"query": "FROM 'nowhere.csv'"}, "query failed.*nowhere.csv"),
        ({"query": "SELECT (CASE WHEN n < 300000 THEN '1' ELSE 'x' END)::INT FROM range(400000) t(n)"}, "query failed"),
        ({"query": "COPY (SELECT 1) TO 'written.csv'"}, "one SELECT"),
        ({"query": "FROM sqlite_scan('shop.db', 'events')"}, "none is downloaded"),
        ({"query": "SELECT 1", "path": "log.csv"}, "names its own files"),
        ({"path": "snowflake://account/shop"}, "cannot reach snowflake://"),
        ({"path": "$NOT_SET"}, "NOT_SET is not set"),
    ],
)
def test_a_source_that_cannot_be_read_is_told_why(tmp_path, source, message):
    refusal(lambda: rows_of(tmp_path, **source), message)


@pytest.mark.parametrize(
    "spelling",
    ["postgresql://shop:{}@127.0.0.1/shop", "postgres://127.0.0.1/shop?password={}", "s3://shop:{}@shop/log.csv"],
)
def test_a_secret_in_an_address_is_refused_without_being_repeated(tmp_path, workspace, spelling):
    address = spelling.format(PASSWORD)
    refusal(lambda: shortlist.init(address, workspace=tmp_path / "new"), "holds a secret.*PGPASSWORD")
    refusal(lambda: load_config(workspace, {"events.path": address}), "holds a secret")
    refusal(lambda: run_shortlist(workspace, "batch", "-o", address, "--table", "lists"), "holds a secret")


def test_a_nightly_training_reads_postgresql_and_keeps_its_password_nowhere(
    postgres, tmp_path, expected, monkeypatch, capfd
):
    monkeypatch.delenv("PGPASSWORD")
    monkeypatch.setenv("DATABASE_URL", address_at(postgres, f":{PASSWORD}").replace("://", "+psycopg://"))
    run_sql(postgres, "CREATE TABLE growing AS SELECT * FROM events")
    shortlist.init(
        "$DATABASE_URL", workspace=tmp_path, query="SELECT * FROM growing;", items_query="SELECT * FROM items"
    )
    assert ingested(tmp_path) == expected
    run_shortlist(tmp_path, "prepare", *as_flags(POPULARITY_ONLY))
    run_sql(postgres, "INSERT INTO growing SELECT 'late', item_id, timestamp, rating FROM events LIMIT 7")
    assert shortlist.train(tmp_path, POPULARITY_ONLY).report.data.events == len(EVENTS) + 7
    assert not any(
        PASSWORD.encode() in text for text in [*contents(tmp_path).values(), str(capfd.readouterr()).encode()]
    )


def test_postgresqls_own_types_arrive_as_callers_spell_them(postgres):
    user = str(uuid.uuid4())
    run_sql(postgres, "CREATE TYPE action AS ENUM ('view', 'buy')")
    query = f"""SELECT '{user}'::uuid AS "Who", 17850::numeric AS item, 'buy'::action AS kind, ARRAY['a', 'b'] AS tags,
                       '2024-03-01 09:00+02'::timestamptz AS time, '{{"a": 1}}'::jsonb AS more -- a comment"""
    (row,) = rows_of(path=address_at(postgres), query=query).to_pylist()
    assert list(row.values()) == [user, "17850", "buy", ["a", "b"], pd.Timestamp("2024-03-01 07:00Z"), '{"a": 1}']


def test_postgresqls_faults_name_the_cure_and_no_password(postgres, monkeypatch):
    address = address_at(postgres)
    refusal(lambda: rows_of(path=address), "the tables .*'public.events'.*SELECT . FROM public")
    refusal(lambda: rows_of(path=address, query="SELECT * FROM evnts"), 'relation "evnts" does not exist')
    refusal(lambda: rows_of(path=address, query="SELECT * FROM events, items"), "two columns called 'item_id'")
    refusal(lambda: rows_of(path=address, query="SELECT * FROM events FOR UPDATE"), "read-only")
    for password in (f"{PASSWORD}x", f"{PASSWORD}%zz", PASSWORD.replace("-", "/"), PASSWORD.replace("-", " ")):
        # A slash makes libpq take the user's name for the host, so that name stays on this machine.
        monkeypatch.setenv("DATABASE_URL", address_at(postgres, f":{password}").replace("shop:", "127.0.0.1:"))
        refusal(lambda: rows_of(path="$DATABASE_URL", query="SELECT 1"), "Cannot use .DATABASE_URL")


def test_a_database_that_drops_the_line_fails_the_run(postgres, workspace):
    served = shortlist.Recommender.open(workspace).release
    with FailingLine(postgres, bytes_left=3_000_000) as line:
        configure(
            workspace, events={"path": address_at(line.port), "query": f"SELECT *, 1 AS rating FROM ({MANY}) AS e"}
        )
        refusal(lambda: shortlist.train(workspace, force=True), "Cannot use postgresql://.*stays up")
    assert shortlist.Recommender.open(workspace).release == served


def test_a_batch_replaces_its_table_whole_or_not_at_all(postgres, trained):
    address, lists = address_at(postgres), shortlist.batch(trained, k=2)
    for count in (3, 2):
        run_shortlist(trained, "batch", "-o", address, "--table", "public.Lists", "-k", count)
    with (
        pytest.raises(ZeroDivisionError),
        table_writer(pa.table(lists).schema.remove_metadata(), address, table="Lists") as write,
    ):
        write(pa.table(lists[:5]))
        raise ZeroDivisionError
    pd.testing.assert_frame_equal(run_sql(postgres, 'SELECT * FROM "Lists"'), lists)
    refusal(lambda: run_shortlist(trained, "batch", "-o", address, "--table", "events"), "left alone")
    refusal(lambda: run_shortlist(trained, "batch", "-o", address), "--table")
    assert len(run_sql(postgres, "SELECT * FROM events")) == len(EVENTS)


def test_objects_read_as_files_do(bucket, tmp_path, expected):
    for number, half in ((2, EVENTS[:500]), (10, EVENTS[500:])):
        upload(bucket, f"log/part-{number}.csv.gz", gzip.compress(half.to_csv(index=False, sep=";").encode()))
    upload(bucket, "log/_SUCCESS", b"")
    upload(bucket, "items.parquet", ITEMS.to_parquet(index=False))
    sources = [
        {"events": "s3://shop/log/"},
        {"events": "s3://shop/*/part-*.gz"},
        {"query": "FROM read_csv('s3://shop/log/*.gz')"},
    ]
    for number, source in enumerate(sources):
        shortlist.init(items="s3://shop/items.parquet", workspace=tmp_path / str(number), **source)
        assert ingested(tmp_path / str(number)) == expected
    refusal(lambda: rows_of(path="s3://shop/nothing/"), "There is no CSV")


def test_wrong_keys_are_told(bucket, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "stranger")
    refusal(lambda: rows_of(path="s3://shop/log.csv"), "ACCESS_DENIED.*AWS_ACCESS_KEY_ID")


@pytest.mark.parametrize("source", [{"path": "s3://shop/log.csv"}, {"query": "FROM 's3://shop/log.csv'"}])
def test_storage_that_drops_the_line_never_passes_for_a_short_export(bucket, minio, monkeypatch, tmp_path, source):
    upload(bucket, "log.csv", b"user_id,item_id,timestamp\n" + b"u1,i1,1700000000\n" * 1_200_000)
    with FailingLine(minio, bytes_left=18_000_000) as line:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{line.port}")
        refusal(lambda: rows_of(tmp_path, **source), "cannot be read|query failed")


def test_an_object_that_is_replaced_meanwhile_is_refused(bucket):
    upload(bucket, "log.csv", b"user_id,item_id\nu1,i1\n")
    next(batches := read_source(Source(path="s3://shop/log.csv"), None))
    upload(bucket, "log.csv", b"user_id,item_id\nu1,i1\nu2,i2\n")
    refusal(lambda: list(batches), "replaced while")


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_batch_replaces_its_object_whole_or_not_at_all(bucket, trained, suffix):
    upload(bucket, "users.csv", b"user_id\nu1\nu2\n")
    run_shortlist(trained, "batch", "--users", "s3://shop/users.csv", "-o", address := f"s3://shop/lists{suffix}")
    lists = pa.table(shortlist.batch(trained, ["u1", "u2"]))
    with pytest.raises(ZeroDivisionError), table_writer(lists.schema, address) as write:
        write(lists[:5])
        raise ZeroDivisionError
    assert rows_of(path=address)["item_id"] == lists["item_id"]
    assert {info.path for info in bucket.get_file_info(fs.FileSelector(""))} == {"users.csv", f"lists{suffix}"}
