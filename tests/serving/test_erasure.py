import contextlib
import sqlite3

import numpy as np
import pyarrow.parquet as pq
import pytest
from feast import FeatureStore

import shortlist
from shortlist.errors import ReleaseError
from shortlist.feature_repo.stores.online import Layout
from shortlist.pipelines.record import record_file
from shortlist.serving.promotion import rollback
from shortlist.workspace import TRAIN_LOCK, Workspace
from tests.logs import START, make_events, make_users
from tests.serving import processes
from tests.serving.support import END, POPULARITY_ONLY, configure, copy, event, files_that_name, history


def test_an_erased_user_is_in_no_file_and_no_release(two_releases):
    recommender = shortlist.Recommender.open(configure(two_releases, serving={"log_lists": True}))
    for user in ("walker17", "u12"):
        recommender.recommend(user)
    assert {"recorded.parquet", "journal.db"} <= {
        name.removesuffix("-wal") for name in files_that_name("walker17", two_releases)
    }
    for user in ("walker17", "u12"):
        recommender.erase(user)
    assert files_that_name("walker17", two_releases) == []
    for _ in range(2):
        assert [recommender.recommend(user).source for user in ("walker17", "u12")] == ["popular"] * 2
        assert "u12" not in [user.user_id for user in recommender.sample_users(200)]
        assert recommender.recommend("u13").source == "history"
        if recommender.release != Workspace(two_releases).promotions()[0]:
            rollback(Workspace(two_releases))
            assert recommender.refresh()


def test_the_next_training_leaves_an_erased_user_out_though_the_export_has_them(a_day_later):
    assert "u9" in pq.read_table(a_day_later / "events.parquet")["user_id"].to_pylist()
    assert shortlist.Recommender.open(a_day_later).recommend("u9").source == "popular"
    assert files_that_name("u9", a_day_later, ".parquet") == []


def test_an_erased_user_may_start_again_but_their_past_stays_out(recommender):
    recommender.erase("u1")
    assert recommender.record([event("u1", "i1"), {"user_id": "u1", "item_id": "i2"}])[:2] == (1, 1)
    assert history(recommender, "u1") == ["i2"]


def test_a_damaged_release_is_named_and_the_others_are_still_erased(a_day_later, tmp_path):
    workspace = Workspace(copy(a_day_later, tmp_path / "copy"))
    old, new = workspace.releases()
    (old.log / "events.parquet").write_bytes(b"cut")
    with pytest.raises(ReleaseError, match=f"not from {old.id}"):
        shortlist.Recommender.open(workspace.root).erase("u12")
    assert "u12" not in pq.read_table(new.log / "events.parquet")["user_id"].to_pylist()


@pytest.mark.parametrize("erased", ["after the kill", "during the training"])
def test_a_killed_training_keeps_no_erased_user(workspace, erased):
    recommender, home = shortlist.Recommender.open(workspace), Workspace(workspace)
    recommender.record([event("a-private-person", f"i{number}", number) for number in range(9)])
    assert processes.run(processes.train_until_killed, workspace, POPULARITY_ONLY) == -9
    assert any(name.endswith(".part") for name in files_that_name("a-private-person", workspace))
    with home.lock(TRAIN_LOCK) if erased == "during the training" else contextlib.nullcontext():
        recommender.erase("a-private-person")
    if erased == "during the training":
        assert len(home.releases()) == 2
        recommender.manager.tend()
    assert files_that_name("a-private-person", workspace) == []
    assert home.releases() == [home.served()] == [home.prepared()]


def test_an_erasure_fails_while_a_reader_keeps_the_user_in_the_journals_log(workspace):
    recommender = shortlist.Recommender.open(workspace)
    recommender.record([event("a-private-person", "i1")])
    with contextlib.closing(sqlite3.connect(workspace / "data" / "journal.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM entries").fetchall()
        with pytest.raises(ReleaseError, match=r"Another program is reading .*journal.db.* erase again"):
            recommender.erase("a-private-person")
    recommender.erase("a-private-person")
    assert files_that_name("a-private-person", workspace) == []


def test_no_byte_is_left_of_any_of_many_users_whose_rows_lay_mixed(workspace):
    recommender, rng = (
        shortlist.Recommender.open(configure(workspace, serving={"log_lists": True})),
        np.random.default_rng(0),
    )
    users = [f"person-{number:02}-x" for number in range(12)]
    for start in range(0, 3000, 100):
        some = enumerate(rng.choice(users, 100).tolist(), start)
        recommender.record([event(user, "i1", at, event_id=f"{user}/{rng.random()}") for at, user in some])
        for user in users:
            recommender.recommend(user)
    for user in users:
        recommender.erase(user)
        assert files_that_name(user, workspace) == []


def test_the_tables_that_init_saved_and_the_rows_set_aside_lose_the_user_too(tmp_path):
    events, users = make_events(users=40), make_users(40)
    for table in (events, users):
        table["user_id"] = table.user_id.replace("u7", "a-private-person")
    shortlist.init(events.rename(columns={"user_id": "Customer"}), None, users, workspace=tmp_path)
    shortlist.train(tmp_path, POPULARITY_ONLY)
    (tmp_path / "shifted.csv").write_text("Customer,item_id,timestamp\nu1,i1,2024-05-01\ni2,5,a-private-person\n")
    recommender = shortlist.Recommender.open(tmp_path)
    record_file(recommender, tmp_path / "shifted.csv")
    assert files_that_name("a-private-person", tmp_path, ".csv")
    recommender.erase("a-private-person")
    assert files_that_name("a-private-person", tmp_path) == []
    (saved,) = (tmp_path / "data").glob("events-*.parquet")
    assert set(pq.read_table(saved)["Customer"].to_pylist()) == set(events.user_id) - {"a-private-person"}


def test_a_materialize_that_has_read_the_user_cannot_write_them_back(recommender, home, monkeypatch):
    encode, erased = Layout.encode, []

    def erase_in_between(layout, *columns):
        if not erased:
            erased.append(True)
            recommender.erase("u1")
        return encode(layout, *columns)

    monkeypatch.setattr(Layout, "encode", erase_in_between)
    FeatureStore(str(home / "feature_repo")).materialize(START, END, ["user_history"])
    assert erased and history(recommender, "u1") == [] != history(recommender, "u2")
