"""Attributes that change: in a table with a time column, and in the event rows."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.config import load_config
from shortlist.errors import InputError
from shortlist.release import Backtest
from tests.logs import FILE_ORDER, LEAVE_ONE_OUT, SMALL, START, make_events, make_workspace
from tests.serving.support import configure, ids

SETTINGS = SMALL | {"recall.routes": ["popularity", "attributes"], "replay.requests": 400}
SETTINGS |= {"replay.held_out_requests": 100, "recall.adapt": False}


def make_prices():
    """A row a day, from the log's tenth on. The price tells the item and the week."""
    days, items = np.divmod(np.arange(90 * 240), 240)
    rows = {"item_id": [f"i{n}" for n in items], "date": START + pd.to_timedelta(10 + days, "D")}
    return pd.DataFrame(rows | {"price": items + days // 7 / 100, "stock": (items + days) % 5, "shelf": "top"})


@pytest.fixture
def shop(tmp_path):
    prices, tomorrow = make_prices(), pd.Timestamp.now("UTC") + pd.Timedelta(days=2)
    prices = pd.concat([prices.sample(frac=1, random_state=0), prices[:1].assign(date=tomorrow, price=999)])
    prices.assign(date=prices.date.dt.strftime("%d/%m/%Y")).to_csv(tmp_path / "prices.csv", sep=";", index=False)
    shortlist.init(make_events(), tmp_path / "prices.csv", workspace=tmp_path)
    return tmp_path


def price_of(folder, item):
    return shortlist.Recommender.open(folder).search_items(item, 1)[0].attributes["price"]


def test_a_table_with_times_is_noticed_and_read_as_of_each_request(shop):
    assert (load_config(shop).items.time, load_config(shop).items.time_format) == ("date", "day-first")
    rows = shortlist.training_matrix(shop, SETTINGS).sort_values("time", ignore_index=True)
    asked = rows[["item_id"]].assign(date=rows.time.dt.as_unit("ns"))
    expected = pd.merge_asof(asked, make_prices(), on="date", by="item_id", allow_exact_matches=False).price
    np.testing.assert_allclose(rows["item.price"], expected, rtol=1e-6)
    with pytest.raises(InputError, match="a request has no time under leave-one-out"):
        shortlist.train(shop, SETTINGS | LEAVE_ONE_OUT)


def test_the_latest_of_the_tables_rows_and_the_recorded_changes_is_served(shop, monkeypatch):
    shortlist.train(shop, SETTINGS)
    assert price_of(shop, "i0") == 0.12  # and not tomorrow's
    with monkeypatch.context() as patch:
        patch.setattr("shortlist.feature_repo.journal.now", lambda: (START + pd.Timedelta(days=50)).value // 1000)
        shortlist.Recommender.open(shop).update_items([{"item_id": "i1", "price": 500}])
        shortlist.Recommender.open(shop).hide("i3")
    shortlist.Recommender.open(shop).update_items([{"item_id": "i2", "price": 600}])
    shortlist.train(shop, SETTINGS, force=True)
    assert (price_of(shop, "i1"), price_of(shop, "i2")) == (1.12, 600)
    assert shortlist.Recommender.open(shop).score("u1", ["i3"]) == []
    assert [check for check in shortlist.verify(shop, sample=30) if not check.passed] == []


def test_a_column_for_filters_only_filters_and_reaches_no_model(shop):
    release = shortlist.train(configure(shop, items={"filter_only": ["stock", "shelf"]}), SETTINGS).release
    assert [name for name in release.report.ranker.gain if "stock" in name or "shelf" in name] == []
    assert {column for column, _ in release.schema.items.term_codes} == {"price"}
    filters = {"stock": {"at_most": 0}, "shelf": {"any_of": ["top"]}}
    found = ids(shortlist.Recommender.open(shop).recommend(k=200, filters=filters))
    assert sorted(found) == sorted(f"i{n}" for n in range(240) if (n + 89) % 5 == 0)


@pytest.mark.parametrize("ties", [{}, FILE_ORDER], ids=["together", "file"])
def test_an_attribute_in_the_event_rows_follows_its_latest_earlier_value(tmp_path, ties):
    events = make_events().assign(timestamp=lambda rows: rows.timestamp.dt.floor("6h"))
    hours = (events.timestamp - START) / pd.Timedelta(hours=1)
    events["price"] = hours.where(np.arange(len(events)) % 4 > 0)  # a row without one changes nothing
    events.loc[events.groupby("item_id").timestamp.transform("min") == events.timestamp, "price"] = hours
    folder = configure(make_workspace(tmp_path, events, attributes=False), items={"numbers": ["price"]})
    rows = shortlist.training_matrix(folder, SETTINGS | ties).sort_values("time", ignore_index=True)
    asked = rows[["item_id"]].assign(timestamp=rows.time.dt.floor("s").dt.as_unit("ns"))
    expected = pd.merge_asof(asked, events.dropna(), on="timestamp", by="item_id", allow_exact_matches=False).price
    np.testing.assert_array_equal(rows["item.price"][expected.notna()], expected.dropna())
    assert rows["item.price"][expected.isna()].isna().all()
    shortlist.train(folder, SETTINGS | ties)
    assert price_of(folder, "i7") == events.query("item_id == 'i7'").price.max()


def test_a_ledger_with_a_row_at_each_event_gives_no_answer_away_and_keeps_its_rows_whole(tmp_path):
    taken = make_events()[["item_id", "timestamp"]].drop_duplicates().rename(columns={"timestamp": "date"})
    freed = taken.assign(date=taken.date + pd.Timedelta(seconds=1))
    rows = [taken.assign(reserved=1, stock=5), freed.assign(reserved=0, stock=9), freed.assign(reserved=1, stock=2)]
    understood = shortlist.init(make_events(), pd.concat(rows), workspace=tmp_path)
    assert "has differing rows of one time" in repr(understood)
    found = shortlist.training_matrix(tmp_path, SETTINGS)[["item.reserved", "item.stock"]].dropna().drop_duplicates()
    assert found.to_numpy().tolist() == [[0, 9]]


def test_a_user_who_has_left_a_table_with_times_does_not_stop_the_backtest(tmp_path):
    days, numbers = np.divmod(np.arange(3 * 210), 210)
    users = pd.DataFrame({"user_id": [f"u{n}" for n in numbers], "date": START + pd.to_timedelta(30 * days, "D")})
    events, users = make_events(), users.assign(level=days)
    for name, table in (("events", events[:-400]), ("users", users)):
        table.to_parquet(tmp_path / f"{name}.parquet", index=False)
    shortlist.init(tmp_path / "events.parquet", users=tmp_path / "users.parquet", workspace=tmp_path)
    first = shortlist.train(tmp_path, SETTINGS).release
    events.to_parquet(tmp_path / "events.parquet", index=False)
    users[numbers < 200].to_parquet(tmp_path / "users.parquet", index=False)
    assert shortlist.train(tmp_path, SETTINGS).release.read(Backtest).against == first.id


def test_dates_that_a_spreadsheet_saved_as_numbers_are_noticed_too(tmp_path):
    prices = make_prices()[:2400]
    prices["date"] = (prices.date - pd.Timestamp("1899-12-30", tz="UTC")).dt.days
    items = shortlist.init(make_events(), prices, workspace=tmp_path).config.items
    assert (items.time, items.time_format) == ("date", "excel")
