import lightgbm as lgb
import numpy as np
import pytest

from shortlist.ranking.trees import Trees, compile_trees

CATEGORY = 4  # the column


def make_rows(rng, size=3000):
    """Column 0 is never missing. In 1 a missing value acts like a low one, and in 2 like a high one."""
    rows = rng.normal(size=(size, 5)).astype(np.float32)
    rows[:, 3], rows[:, CATEGORY] = rng.integers(-2, 3, size), rng.integers(40, size=size)
    rows[:, 1:][rng.random((size, 4)) < 0.15] = np.nan
    signal = rows[:, 0] + np.nan_to_num(rows[:, 1], nan=-2) + np.nan_to_num(rows[:, 2], nan=2)
    signal += np.isnan(rows[:, 3]) + (rows[:, 3] == 0) + 2 * (rows[:, CATEGORY] % 3 == 0)
    return rows, signal + rng.normal(size=size) > 1


def fit(rows, labels, **parameters):
    parameters = {"objective": "binary", "min_data_in_leaf": 5, "min_data_per_group": 5, "num_threads": 1} | parameters
    return lgb.train(parameters | {"verbose": -1}, lgb.Dataset(rows, labels, categorical_feature=[CATEGORY]), 25)


@pytest.mark.parametrize("leaves", [4, 32, 33, 64])
def test_scores_equal_lightgbms(leaves):
    rng = np.random.default_rng(leaves)
    booster = fit(*make_rows(rng), num_leaves=leaves)
    arrays = compile_trees(booster.dump_model())
    features = arrays["features"][arrays["sources"]]
    assert set(arrays["if_missing"]) == {-np.inf, 0, np.inf} and CATEGORY in features
    assert max(tree["num_leaves"] for tree in booster.dump_model()["tree_info"]) == leaves

    # Fresh rows, with values on and beside every threshold, NaN where training had none, and unknown categories.
    numeric = np.flatnonzero(features != CATEGORY)
    rows, _ = make_rows(rng, 3 * len(numeric) + 500)
    edges = arrays["thresholds"][numeric]
    with np.errstate(over="ignore"):
        beside = np.concatenate([np.nextafter(edges, -np.inf), edges, np.nextafter(edges, np.inf)])
    rows[np.arange(len(beside)), np.tile(features[numeric], 3)] = beside.clip(-1e30, 1e30)
    rows[np.abs(rows) <= 1e-35] = 0  # as LightGBM reads them
    rows[-200:-100, 0] = np.nan
    rows[-100:, CATEGORY] = rng.choice([-1, 40, 63, 5000], 100)

    trees = Trees(arrays, range(booster.num_feature()))
    assert np.array_equal(trees.log_odds(rows.T), booster.predict(rows, raw_score=True))
    for count in (1, 15, 16, 17, 33):
        assert trees(rows[:count].T) == pytest.approx(booster.predict(rows[:count]), abs=1e-12)
    assert len(trees(rows[:0].T)) == 0
    for category in (0, 1, 2, 3, 63, np.nan):  # one for all candidates, as a user's is
        rows[:, CATEGORY] = category
        assert np.array_equal(trees.log_odds(rows[:50].T), booster.predict(rows[:50], raw_score=True))


def test_a_model_without_any_split_scores_all_rows_alike():
    rows, labels = make_rows(np.random.default_rng(0), 100)
    booster = fit(rows, labels, min_data_in_leaf=100, feature_pre_filter=False)
    assert Trees(compile_trees(booster.dump_model()), [])(rows.T) == pytest.approx(np.full(100, labels.mean()))
