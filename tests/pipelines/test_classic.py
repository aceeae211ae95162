"""The classic recipe is the textbook's, to the last setting."""

import re

import numpy as np
import pandas as pd
import pytest

from shortlist.query import RECENT_EVENTS
from tests.logs import GENRES, VARIANTS, make_events, make_items, make_users, make_workspace
from tests.runs import item_ids_of, replayed_in, rows_in


@pytest.fixture(scope="module")
def events():
    events = make_events()
    from_end = events.groupby("user_id").cumcount(ascending=False)
    return events.assign(part=np.select([from_end == 0, from_end == 1], ["test", "valid"], "train"))


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    """The ranker's train and valid rows, with their features by name."""
    run, (train, valid) = replayed_in(make_workspace(tmp_path_factory.mktemp("classic")), VARIANTS["classic"])
    parts = {}
    for part, folders, fold in (("train", train, run.split.examples[0]), ("valid", valid, run.split.stopping)):
        found = rows_in(folders)
        parts[part] = pd.DataFrame(found["matrix"], columns=train.names).assign(
            user_id=run.split.timeline.log.user_ids.take(fold.requests.users[found["requests"]]).to_pylist(),
            item_id=item_ids_of(run.release)[found["items"]],
            label=found["labels"],
        )
    return parts


def pairs(table):
    return sorted(zip(table.user_id, table.item_id, strict=True))


@pytest.mark.parametrize(("part", "history"), [("train", ["train"]), ("valid", ["train", "valid"])])
def test_each_positive_has_exactly_four_negatives_from_outside_the_history(rows, events, part, history):
    positives, negatives = rows[part][rows[part].label], rows[part][~rows[part].label]
    assert pairs(positives) == pairs(events[events.part == part])
    assert negatives.groupby("user_id").size().equals(4 * positives.groupby("user_id").size())
    assert not set(pairs(negatives)) & set(pairs(events[events.part.isin(history)]))


def test_train_negatives_do_not_avoid_held_out_items_which_would_give_them_away(rows, events):
    assert set(pairs(rows["train"])) & set(pairs(events[events.part != "train"]))


@pytest.mark.parametrize("part", ["train", "valid"])
def test_features_are_those_of_one_train_only_snapshot(rows, events, part):
    found, train = rows[part], events[events.part == "train"]
    by_user, by_item = train.groupby("user_id").rating, train.groupby("item_id").rating
    flags = make_items().set_index("item_id").genres.str.get_dummies()
    shares = flags.loc[train.item_id].groupby(train.user_id.to_numpy()).mean()
    expected = {
        "user.age": found.user_id.map(make_users().set_index("user_id").age),
        "user_stats.event_count": found.user_id.map(by_user.size()),
        "user_stats.mean_rating": found.user_id.map(by_user.mean()),
        "item_stats.event_count": found.item_id.map(by_item.size()),
        "item_stats.mean_rating": found.item_id.map(by_item.mean()),
        "item_stats.log_popularity": np.log1p(found.item_id.map(by_item.size())),
    }
    for genre in GENRES:
        flag, share = found.item_id.map(flags[genre]), found.user_id.map(shares[genre])
        expected |= {f"genre.{genre}": flag, f"preference.{genre}": share, f"match.{genre}": flag * share}
    expected["match_sum"] = sum(expected[f"match.{genre}"] for genre in GENRES)
    assert set(found) - set(expected) == {"user.club", "user_id", "item_id", "label"}
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values.fillna(0), rtol=1e-5, err_msg=name)


def test_recall_and_lightgbm_ran_with_the_textbooks_settings(trained_as):
    release = trained_as("classic")
    recall = release.config.recall
    assert recall.weights == {"itemcf": 1, "popularity": 0.3} and set(recall.routes) == set(recall.weights)
    assert recall.options == {"itemcf": {"neighbours": 100, "decay": 1}, "popularity": {"half_life_days": 0}}
    assert (recall.candidates, recall.fusion_offset, RECENT_EVENTS) == (200, 60, 50)

    used = dict(re.findall(r"^\[(\w+): (.*)\]$", release.model_file.read_text(), re.MULTILINE))
    expected = {
        "objective": "binary",
        "metric": "auc",
        "num_iterations": "500",
        "learning_rate": "0.05",
        "seed": "42",
        "num_leaves": "63",
        "min_data_in_leaf": "50",
        "lambda_l2": "0",
        "max_bin": "255",
        "feature_fraction": "0.9",
        "bagging_fraction": "0.9",
        "bagging_freq": "5",
    }
    assert {name: used[name] for name in expected} == expected
    ranker = release.report.ranker
    assert len(ranker.curves["valid"]) == ranker.trees + 30
    assert release.report.decisions.order == "ranker"
