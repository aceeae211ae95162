import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from shortlist.metrics import auc, bootstrap, grouped_auc, ndcg, recall


def test_two_users_who_are_each_ranked_perfectly_on_different_scales():
    labels, scores = np.array([True, False, True, False]), np.array([0.9, 0.8, 0.3, 0.2])
    assert auc(labels, scores) == 0.75
    assert grouped_auc(labels, scores, np.array([1, 1, 2, 2])) == 1.0


@pytest.mark.parametrize("seed", range(5))
def test_auc_and_gauc_equal_scikit_learns_with_tied_scores_and_one_class_users(seed):
    rng = np.random.default_rng(seed)
    labels, scores, users = rng.random(200) < 0.3, rng.integers(8, size=200) / 8, rng.integers(40, size=200)
    assert auc(labels, scores) == pytest.approx(roc_auc_score(labels, scores))

    groups = [users == user for user in np.unique(users)]
    mixed = [rows for rows in groups if 0 < labels[rows].mean() < 1]
    assert len(mixed) < len(groups)
    each = [roc_auc_score(labels[rows], scores[rows]) for rows in mixed]
    assert grouped_auc(labels, scores, users) == pytest.approx(np.average(each, weights=np.sum(mixed, axis=1)))


@pytest.mark.parametrize("labels", [[], [True, True], [False]])
def test_auc_needs_both_classes(labels):
    assert np.isnan(auc(np.array(labels, bool), np.ones(len(labels))))


@pytest.mark.parametrize("share", [0.03, 0.2, 0.8])
def test_ndcg_equals_scikit_learns(share):
    rng = np.random.default_rng(0)
    relevant, scores = rng.random((50, 40)) < share, rng.random((50, 40))
    relevant[:, 0] = True
    hits = np.take_along_axis(relevant, np.argsort(-scores), axis=1)
    expected = [ndcg_score([hits], [row], k=10) for hits, row in zip(relevant, scores, strict=True)]
    assert ndcg(hits, relevant.sum(axis=1)) == pytest.approx(expected)


def test_a_positive_that_no_list_holds_counts_against_recall_and_ndcg():
    hits, wanted = np.array([[True, False]]), np.array([2])
    assert recall(hits, wanted) == [0.5]
    assert ndcg(hits, wanted) == pytest.approx([1 / (1 + 1 / np.log2(3))])


def test_the_interval_has_the_normal_width_and_copies_of_a_user_do_not_narrow_it():
    values = np.random.default_rng(0).normal(size=400)
    interval = bootstrap(values)
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.1)
    assert bootstrap(np.repeat(values, 9), np.repeat(np.arange(400), 9)) == pytest.approx(interval)
