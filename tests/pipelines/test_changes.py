"""A change to an item or a profile holds from its own moment, in training as it did in serving."""

import numpy as np
import pandas as pd
import pytest

import shortlist
from shortlist.feature_repo import journal
from shortlist.pipelines.replay.shards import shards_of
from shortlist.pipelines.run import Run
from tests.logs import LEAVE_ONE_OUT, SMALL, START, make_events, make_items
from tests.runs import prepared_in
from tests.serving.support import POPULARITY_ONLY, copy, ids

MOMENT = START + pd.Timedelta(days=80, milliseconds=500)


@pytest.fixture(scope="module")
def changed(trained, tmp_path_factory):
    """The changes are made in the middle of train. The next export of the items has the new year too."""
    folder = copy(trained, tmp_path_factory.mktemp("changed") / "workspace")
    recommender = shortlist.Recommender.open(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "now", lambda: MOMENT.value // 1000)
        recommender.update_items(
            [{"item_id": "i7", "year": 999, "genres": ["western"]}, {"item_id": "added", "genres": "drama"}]
        )
        recommender.update_users([{"user_id": f"u{number}", "age": 111} for number in range(1, 11)])
        recommender.hide("i8")
    items = make_items()
    items.assign(year=items.year.mask(items.item_id == "i7", 999)).to_parquet(folder / "items.parquet")
    return folder


def test_training_rows_have_the_values_and_the_hidden_items_of_their_own_time(changed):
    rows = shortlist.training_matrix(changed, SMALL)
    before, after = rows[rows.time < MOMENT], rows[rows.time >= MOMENT]
    assert [set(part["item.year"][part.item_id == "i7"]) for part in (before, after)] == [{1987}, {999}]
    users = [f"u{number}" for number in range(1, 11)]
    assert [111 in set(part["user.age"][part.user_id.isin(users)]) for part in (before, after)] == [False, True]
    assert ["i8" in set(part.item_id) for part in (before, after)] == [True, False]


def test_what_is_on_offer_and_a_users_genre_shares_go_by_the_items_as_they_were_then(changed):
    run, events, compared = Run.start(prepared_in(changed, SMALL)), make_events(), set()
    genres = make_items().set_index("item_id").genres.str.get_dummies()[run.schema.items.genres]
    later = genres.copy()
    later.loc["i7"] = (later.columns == "western").astype(int)
    for fold in run.split.examples:
        (shard,) = shards_of(run.release, run.config, run.split.timeline.log, fold.requests, workers=1)
        for at, query, *_ in shard.replay():
            on_offer = query.catalogue.available[query.catalogue.codes_of(["i8", "added"])]
            assert on_offer.tolist() == [query.now < MOMENT.value // 1000, query.now > MOMENT.value // 1000]
            past = events[events.user_id == shard.user_ids[at]][: query.user.event_count]
            if "i7" in set(past.item_id):
                compared.add(is_later := past.timestamp.max() > MOMENT)
                expected = (later if is_later else genres).loc[past.item_id].mean()
                np.testing.assert_allclose(query.user.genre_shares, expected, rtol=1e-6)
    assert compared == {False, True}


@pytest.mark.parametrize("split", [{}, LEAVE_ONE_OUT], ids=["time", "leave-one-out"])
def test_the_release_serves_the_latest_values_also_those_from_after_the_log(changed, tmp_path, split):
    folder = copy(changed, tmp_path / "copy")
    shortlist.Recommender.open(folder).update_items([{"item_id": "i9", "year": 555}])
    shortlist.train(folder, POPULARITY_ONLY | split, force=True)
    recommender = shortlist.Recommender.open(folder)
    assert sorted(ids(recommender.recommend("stranger", filters={"year": {"at_most": 1000}}))) == ["i7", "i9"]
    assert set(ids(recommender.recommend("stranger", 1000))) == {*make_items().item_id, "added"} - {"i8"}
    assert [check for check in shortlist.verify(folder, sample=200) if not check.passed] == []
    assert 555 not in set(
        shortlist.training_matrix(folder, POPULARITY_ONLY | split | {"ranker.features": ["profiles"]})["item.year"]
    )
