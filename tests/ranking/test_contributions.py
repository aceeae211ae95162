import lightgbm as lgb
import numpy as np
import pytest

from shortlist.ranking.contributions import Contributions

ROWS = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)
LABELS = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2] > 0


def fitted(**parameters):
    return lgb.train({"objective": "binary", "verbose": -1} | parameters, lgb.Dataset(ROWS, LABELS), 15)


@pytest.mark.parametrize("parameters", [{"num_leaves": 12}, {"min_data_in_leaf": 1000}], ids=["deep", "no-splits"])
def test_credits_add_up_to_the_log_odds_less_their_average(parameters):
    booster = fitted(**parameters)
    log_odds = booster.predict(ROWS, raw_score=True)
    credits = Contributions(booster.model_to_string())(ROWS)
    np.testing.assert_allclose(credits.sum(axis=1), log_odds - log_odds.mean(), atol=1e-9)


def test_with_one_split_a_tree_they_are_lightgbms_shap_values():
    booster = fitted(num_leaves=2)
    expected = booster.predict(ROWS, pred_contrib=True)[:, :-1]
    assert expected.any()
    np.testing.assert_allclose(Contributions(booster.model_to_string())(ROWS), expected, atol=1e-9)
