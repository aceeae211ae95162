import os
import random
from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shortlist.config import load_config
from shortlist.errors import InputError
from shortlist.pipelines.ingest.ingest import ingest
from shortlist.pipelines.init.guess_attributes import guess_attributes
from shortlist.pipelines.init.guess_roles import guess_roles
from shortlist.pipelines.init.initialise import init

START = datetime(2024, 1, 1, tzinfo=UTC)


def shop():
    pick = random.Random(0).randrange
    rows = []
    for order in range(200):
        customer, product = pick(12), pick(8)
        rows.append(
            {
                "InvoiceNo": order,
                "StockCode": f"0{product}",
                "Description": f"Mug, no. {product}",
                "Quantity": -1 if order % 20 == 0 else 2,
                "InvoiceDate": (START + timedelta(hours=7 * order)).replace(tzinfo=None),
                "UnitPrice": product + 0.125,
                "CustomerID": None if order % 4 == 1 else 17000 + customer,
                "Country": ["UK", "FR"][customer % 2],
                "Channel": ["web", "app"][pick(2)],
            }
        )
    return pd.DataFrame(rows)


def ingested(workspace):
    ingest(load_config(workspace), workspace, workspace / "out")
    return [pq.read_table(workspace / f"out/{name}.parquet") for name in ("events", "items", "users")]


@pytest.fixture
def start(tmp_path):
    def start(text, **flags):
        (tmp_path / "log.csv").write_text(text)
        return init(tmp_path / "log.csv", workspace=tmp_path, **flags)

    return start


def test_a_shops_export_is_understood(start, tmp_path):
    understood = start(shop().to_csv(index=False))
    config = load_config(tmp_path)
    assert config == understood.config
    events = config.events
    assert (events.path, events.user, events.item, events.time) == ("log.csv", "CustomerID", "StockCode", "InvoiceDate")
    assert (events.quantity, events.repeats) == ("Quantity", True)
    assert (config.items.title, config.items.attributes, config.users.attributes) == (
        "Description",
        ("UnitPrice",),
        ("Country",),
    )
    assert (understood.counts.events, understood.counts.positives, understood.counts.set_aside) == (150, 140, 50)
    assert (tmp_path / "feature_repo/feature_store.yaml").exists()


def test_a_german_spreadsheet_gives_the_same_tables_as_a_dataframe(start, tmp_path):
    start("Umsatz 2024\n\n" + shop().to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"))
    init(shop(), workspace=tmp_path / "frame")
    assert load_config(tmp_path / "frame").events.path.startswith("data/")
    assert ingested(tmp_path) == ingested(tmp_path / "frame")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["reviewer", "asin", "unixReviewTime", "reviewerName"], ["reviewer", "asin", "unixReviewTime"]),
        (["personId", "contentId", "timestamp", "sessionId"], ["personId", "contentId", "timestamp", "sessionId"]),
        (["Customer ID", "Lineitem sku", "Order Date", "Product Name"], ["Customer ID", "Lineitem sku", "Order Date"]),
        (["context.userId", "properties.sku", "x", "id"], ["context.userId", "properties.sku", "x"]),
    ],
)
def test_columns_are_found_by_name_and_content(names, expected):
    sample = pa.table([["a"], ["b"], [1700000000], ["c"]], names)
    assert list(guess_roles(sample, {}, None).values()) == expected


@pytest.mark.parametrize(
    ("text", "question", "answer"),
    [
        ("who,item,time\na,b,2024-01-01", "'who'.*--user", {"user": "who"}),
        ("buyer_id,member_id,item,time\na,b,c,2024-01-01", "'buyer_id'.*'member_id'.*--user", {"user": "buyer_id"}),
        ("user,item,a,b\nx,y,2024-01-01,2024-01-02", "'a'.*'b'.*--time", {"time": "b"}),
        ("user,item,time\na,b,01/02/2024", "--time-format day-first", {"time_format": "day-first"}),
        ("user,item,time\na,b,45322", "excel", {"time_format": "excel"}),
        ("user;item;time;qty\na;b;2024-01-01;1.200", "--decimal", {"decimal": ","}),
    ],
)
def test_init_asks_and_the_flag_settles_it(start, tmp_path, text, question, answer):
    with pytest.raises(InputError, match=question):
        start(text)
    assert not (tmp_path / "shortlist.toml").exists()
    assert start(text, **answer).counts.events == 1


def test_the_date_that_shows_the_order_may_be_in_a_later_part(tmp_path):
    for part, day in enumerate(["01/02/2024, 10:00", "01/13/2024, 10:00"]):
        (tmp_path / f"part{part}.csv").write_text(f"user;item;time\na;b;{day}\n")
    assert init(tmp_path / "part*.csv", workspace=tmp_path).counts.first == datetime(2024, 1, 2, 10, tzinfo=UTC)


def test_dates_in_both_orders_are_refused(start):
    with pytest.raises(InputError, match="both day-first"):
        start("user,item,time\na,b,13/01/2024\na,b,01/13/2024")


def test_date_and_clock_in_two_columns(start):
    assert start("user,item,Date,Time\na,b,2024-01-01,9:30").counts.first == START + timedelta(hours=9.5)


def test_types_get_weights_and_views_on_one_day_are_no_repeats(start):
    rows = [f"a,b,2024-01-01 0{hour}:00,{kind}" for hour, kind in enumerate(["view", "view", "cart", "buy", "refund"])]
    events = start("\n".join(["user,item,time,kind", *rows])).config.events
    assert (events.weights, events.repeats) == ({"view": 1, "cart": 2, "buy": 4, "refund": 0}, False)


def test_thumbs_down_are_no_positives(start):
    assert start("user,item,time,rating\na,b,2024-01-01,1\na,c,2024-01-01,-1").counts.positives == 1


def test_a_short_log_and_a_placeholder_user_are_pointed_out(start):
    rows = [f"{user},b,2024-01-01" for user in ["0"] * 50 + ["a", "b", "c"]]
    screen = " ".join(start("\n".join(["user,item,time", *rows]), item="item").lines())
    assert "The user '0' has 50 events" in screen
    assert "at least three" in screen


def test_attributes_are_sorted_by_kind():
    rows = range(100)
    sample = {
        "name": [f"Item {n}" for n in rows],
        "tags": [f"t{n % 3};t{n % 7}" for n in rows],
        "genres": ["Drama"] * 100,
        "origin": ["Korea, Republic of", "Peru"] * 50,
        "brand_id": [n % 5 for n in rows],
        "price": [f"${n}.50" for n in rows],
        "url": [f"/items/{n}" for n in rows],
        "weight": ["#DIV/0!", "tbc", "1", "2", "3", "4", "5", "6", "7", "8"] * 10,
        "added": ["2024-01-01"] * 100,
        "average_rating": [n / 20 for n in rows],
    }
    found = guess_attributes(pa.table(sample), of_items=True)
    assert found.settings() == {
        "title": "name",
        "categories": ["origin", "brand_id"],
        "multi_valued": ["tags", "genres"],
        "genres": "genres",
        "numbers": ["price", "weight"],
        "separators": {"tags": ";"},
    }
    assert list(found.left_out) == ["url", "added", "average_rating"]


def test_a_tables_id_column_is_found_by_its_values(start):
    items = pd.DataFrame({"shelf": [1, 2], "ref": ["b", "c"]})
    assert start("user,item,time\na,b,2024-01-01", items=items).config.items.id == "ref"


def test_scratch_files_are_not_flushed(start, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", flushed.append)
    start(shop().to_csv(index=False))
    assert not flushed


def test_a_failed_init_keeps_no_copy_of_the_table(tmp_path):
    with pytest.raises(InputError, match="Cannot tell"):
        init(pd.DataFrame({"a": [1]}), workspace=tmp_path)
    assert not list(tmp_path.rglob("*.parquet"))


GROUPLENS = {
    "100k": {
        "u.data": "1\t7\t4\t881250949\n",
        "u.item": '7|"Café" (1995)|01-Jan-1995||url|0|1|1' + "|0" * 16 + "\n",
        "u.user": "1|25|F|10|02460\n",
    },
    "1m": {
        "ratings.dat": "1::7::4::881250949\n",
        "movies.dat": '7::"Café" (1995)::Action|Adventure\n',
        "users.dat": "1::F::25::10::02460\n",
    },
}


@pytest.mark.parametrize("edition", GROUPLENS)
def test_grouplens_files_as_shipped(tmp_path, edition):
    for name, text in GROUPLENS[edition].items():
        (tmp_path / name).write_text(text, "latin-1")
    init(tmp_path, workspace=tmp_path)
    events, items, users = (table.to_pylist()[0] for table in ingested(tmp_path))
    assert (events["user_id"], events["item_id"], events["rating"]) == ("1", "7", 4)
    assert (items["title"], items["genres"], items["year"]) == ('"Café" (1995)', ["Action", "Adventure"], 1995)
    assert (users["gender"], users["age"], users["occupation"]) == ("F", 25, "10")
