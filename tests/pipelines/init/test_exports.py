"""Shapes that exports really have. Each must be read rightly, or be answered with a cure that works."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from shortlist.config import load_config
from shortlist.config.inputs import EventsConfig
from shortlist.errors import InputError
from shortlist.io.event_types import is_impression, type_weight
from shortlist.pipelines.init.initialise import init
from tests.commands import run_shortlist
from tests.pipelines.init.test_initialise import ingested

RNG = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user_id": [f"u{number % 10}" for number in range(60)],
        "item_id": [f"i{(number // 10 + 3 * (number % 10)) % 20}" for number in range(60)],
        "timestamp": pd.Timestamp("2024-03-13 09:30") + pd.to_timedelta(np.arange(60) * 421, "min"),
    }
)
STARS = RNG.permutation(np.arange(60) % 5 + 1)


@pytest.fixture
def understand(tmp_path):
    def understand(frame, items=None, **flags):
        frame.to_csv(tmp_path / "log.csv", index=False)
        return init(tmp_path / "log.csv", items, workspace=tmp_path, force=True, **flags)

    return understand


def events_in(folder):
    events = ingested(folder)[0].to_pandas()[list(LOG)]
    return events.assign(timestamp=events.timestamp.dt.tz_localize(None)).sort_values("timestamp").to_numpy().tolist()


@pytest.mark.parametrize(
    ("changes", "columns"),
    [
        ({"user_id": "NULL", "domain_userid": LOG.user_id}, {"user": "domain_userid"}),
        ({"user_id": LOG.user_id.where(LOG.index < 9), "anonymousId": LOG.user_id}, {"user": "anonymousId"}),
        ({"item_id": None, "app_id": "webshop", "product_id": LOG.item_id}, {"item": "product_id"}),
        ({"timestamp": LOG.timestamp.dt.date, "created_at": LOG.timestamp}, {"time": "created_at"}),
        ({"timestamp": "2024-05-01 03:00:00", "occurred": LOG.timestamp}, {"time": "occurred"}),
        ({"label": STARS}, {"rating": "label", "type": None}),
        ({"Note": STARS / 2 + 2.5}, {"rating": "Note"}),
        ({"weekday": STARS, "shelf": LOG.item_id.str[1:].astype(int) % 5 + 1}, {"rating": None}),
        ({"weight": LOG.item_id.str[1:].astype(int) / 4}, {"rating": None}),
        ({"behavior_type": STARS}, {"rating": None, "type": "behavior_type"}),
        ({"weight": STARS * 10 - 20}, {"rating": "weight", "min_rating": 10}),
    ],
)
def test_content_comes_before_names(understand, tmp_path, changes, columns):
    events = understand(LOG.assign(**changes)).config.events
    assert {role: getattr(events, role) for role in columns} == columns
    assert events_in(tmp_path) == LOG.to_numpy().tolist()


@pytest.mark.parametrize("placeholder", ["NULL", "NA", "\\N", "undefined"])
def test_a_placeholder_that_dominates_is_nobody_and_a_rare_one_is_an_id(understand, placeholder):
    nobody = LOG[:25].assign(user_id=placeholder, item_id="i1")
    understood = understand(pd.concat([LOG, nobody, LOG[:20].assign(item_id=placeholder)]))
    assert (understood.counts.events, understood.config.events.repeats) == (60, False)
    assert understand(pd.concat([LOG, nobody[:1]])).counts.users == 11


def test_it_asks_before_losing_most_rows_and_takes_either_answer(understand):
    sparse = LOG.assign(item_id=LOG.item_id.where(LOG.index % 6 == 0))
    with pytest.raises(InputError, match=r'50 of 60 rows .* as it should be with --item "item_id"'):
        understand(sparse)
    with pytest.raises(InputError, match=r"'item_id' .*mostly empty.*'Lineitem name'"):
        understand(both := sparse.assign(**{"Lineitem name": LOG.item_id}))
    assert [understand(both, item=name).counts.events for name in ("item_id", "Lineitem name")] == [10, 60]


def test_what_is_missing_is_said(understand):
    with pytest.raises(InputError, match="A log needs times"):
        understand(LOG.drop(columns="timestamp"))
    with pytest.raises(InputError, match=r"which column is the item.*'app_id' .*and nothing else"):
        understand(LOG.rename(columns={"item_id": "what"}).assign(app_id="webshop"))
    with pytest.raises(InputError, match="could each be the rating"):
        understand(LOG.assign(food=STARS, service=STARS[::-1]))


@pytest.mark.parametrize(("yes", "no"), [("t", "f"), ("WAHR", "FALSCH"), ("Oui", "Non"), (1.0, 0.0), ("on", "off")])
def test_a_flag_is_one_in_every_spelling(understand, yes, no):
    assert understand(LOG.assign(clicked=np.where(LOG.index < 7, yes, no))).counts.positives == 7


def test_a_duration_that_is_mostly_zero_is_no_label(understand):
    shown = LOG.assign(clicked=LOG.index < 7, comment_stay_time=np.where(LOG.index == 30, 2500, 0))
    assert list(understand(shown).config.events.labels) == ["clicked"]


def test_types_follow_the_names_of_ga4_segment_and_snowplow():
    weights = {
        0: [
            "remove_from_cart",
            "Product Removed",
            "Order Refunded",
            "trns_error",
            "unstar",
            "report",
            "cart_abandoned",
        ],
        1: ["view_item", "select_item", "view_cart", "Product Viewed", "Product Clicked", "list_click", "start_video"],
        2: ["add_to_cart", "add_to_wishlist", "Product Added", "Wishlist Product Added to Cart", "star"],
        3: ["begin_checkout", "add_payment_info", "add_shipping_info", "Checkout Step Viewed", "checkout_step"],
        4: ["purchase", "Order Completed", "transaction"],
    }
    assert {
        weight: [name for name in names if type_weight(name, {}) == weight] for weight, names in weights.items()
    } == weights
    shown = ["view_item_list", "view_promotion", "Product List Viewed", "Promotion Viewed", "list_view", "promo_view"]
    assert all(is_impression(name, EventsConfig(path="")) for name in shown)


def test_an_item_table_with_totals_types_in_its_header_and_two_names(understand, tmp_path):
    ids = [f"i{number}" for number in range(20)]
    items = pd.DataFrame(
        {
            "item_id:token": ids,
            "title": [
                f"You will not believe the sixteen long words that stand in this one headline about {i}" for i in ids
            ],
            "color_name": "red",
            "dish_name": [f"Dish {name}" for name in ids],
            "class:token_seq": ["Hot Vegan", "Cold"] * 10,
            "price:float": 2.5,
        }
    )
    total = pd.DataFrame({"item_id:token": ["Total"], "price:float": [50]})
    assert understand(LOG, pd.concat([items, total])).config.items.title == "dish_name"
    table = ingested(tmp_path)[1]
    assert table["item_id"].to_pylist() == ids and table["class_token_seq"][0].as_py() == ["Hot", "Vegan"]


def test_double_colons_and_bare_hours(tmp_path):
    (tmp_path / "log.dat").write_text(
        "".join(f"{u}::{i}::{t:%Y-%m-%d %H}\n" for u, i, t in LOG.itertuples(index=False))
    )
    init(tmp_path / "log.dat", workspace=tmp_path, user="column_1", item="column_2")
    assert events_in(tmp_path) == LOG.assign(timestamp=LOG.timestamp.dt.floor("h")).to_numpy().tolist()


def _write_sessions(path):
    rows = LOG.assign(ts=LOG.timestamp.astype(str), product=[{"sku": item} for item in LOG.item_id])
    lines = (
        {"user_id": user, "events": some[["product", "ts"]].to_dict("records")}
        for user, some in rows.groupby("user_id")
    )
    path.write_text("\n".join(map(json.dumps, lines)))


def _write_ga4(path):
    more = {"items": [[{"item_id": item, "price": 2.5}] for item in LOG.item_id], "event_params": [[{"key": "a"}]] * 60}
    LOG.drop(columns="item_id").assign(**more).to_parquet(path)


def _write_segment(path):
    properties = [{"products": [{"product_id": item}], "total": 3} for item in LOG.item_id]
    LOG.drop(columns="item_id").assign(properties=properties).to_json(
        path, orient="records", lines=True, date_format="iso"
    )


def _write_json_in_a_cell(path):
    cells = [json.dumps({"video id": item, "it's": {"deep": 1}}) for item in LOG.item_id]
    LOG.drop(columns="item_id").assign(**{"Event Properties": cells}).to_csv(path, sep=";", index=False)


def _write_date_parts(path):
    parts = {name: getattr(LOG.timestamp.dt, name) for name in ("day", "month", "year", "hour", "minute")}
    LOG.drop(columns="timestamp").assign(**parts).to_csv(path, sep="\t", index=False)


SHAPES = {
    "sessions.jsonl": _write_sessions,
    "ga4.parquet": _write_ga4,
    "segment.json": _write_segment,
    "it's $5.csv": _write_json_in_a_cell,
    "parts.tsv": _write_date_parts,
    "array.json": lambda path: LOG.to_json(path, orient="records", date_format="iso"),
    "lists.parquet": lambda path: (
        LOG.assign(items=[[item] for item in LOG.item_id]).drop(columns="item_id").to_parquet(path)
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_the_query_that_init_prints_reads_the_shape(tmp_path, name):
    SHAPES[name](tmp_path / name)
    with pytest.raises(InputError) as caught:
        run_shortlist(tmp_path, "init", name)
    run_shortlist(tmp_path, "init", *shlex.split(re.search("--query .*", str(caught.value))[0]))
    assert load_config(tmp_path).events.path is None and events_in(tmp_path) == LOG.to_numpy().tolist()
