import numpy as np
import pytest
from scipy.stats import chisquare

from shortlist.ranking.samplers import PopularitySampler, sample_candidates


@pytest.mark.parametrize("seed", range(20))
def test_negatives_are_as_many_as_asked_and_never_from_the_history_however_long_it_is(seed):
    rng = np.random.default_rng(seed)
    events, available = rng.integers(3, size=30) * rng.integers(1000, size=30), rng.random(30) < 0.8
    draw, order = PopularitySampler(events, available), rng.permutation(np.flatnonzero(available))
    for seen in (0, 5, len(order) - 1):
        negatives = draw(np.tile(order[:seen], 2), 400, rng)
        assert len(negatives) == 400
        assert set(negatives) <= set(order[seen:])


def test_a_user_who_has_every_item_has_no_negatives():
    assert len(PopularitySampler(np.ones(3), np.ones(3, bool))(np.arange(3), 4, np.random.default_rng(0))) == 0


def test_negatives_follow_popularity_to_the_power_of_three_quarters():
    events, history = np.array([5, 1000, 1, 30, 200, 7, 2500, 60]), np.array([1, 5])
    negatives = PopularitySampler(events, np.ones(8, bool))(history, 100_000, np.random.default_rng(0))
    appeal = np.delete(events, history) ** 0.75
    assert chisquare(np.delete(np.bincount(negatives), history), 100_000 * appeal / appeal.sum()).pvalue > 0.01


def test_replayed_rows_hold_the_recalled_positives_and_weigh_all_ranks_alike():
    rng, candidates, labels = np.random.default_rng(0), np.arange(100, 300), np.array([3, 120, 250])
    weights = np.zeros(200)
    for _ in range(2000):
        sample = sample_candidates(candidates, labels, 20, rng)
        assert candidates[sample.picks[sample.labels]].tolist() == [120, 250]
        weights[sample.picks[~sample.labels]] += sample.weights[~sample.labels]
    assert weights[:10].mean() == pytest.approx(weights[-10:].mean(), rel=0.1)


def test_a_positive_that_recall_missed_is_not_slipped_in():
    assert len(sample_candidates(np.arange(50), np.array([99]), 20, np.random.default_rng(0)).picks) == 0


def test_a_request_counts_by_its_hits_up_to_a_full_list_and_then_by_their_root():
    def worth(hits):
        sample = sample_candidates(np.arange(200), np.arange(200 - hits, 400), 24, np.random.default_rng(0))
        return sample.weights[sample.labels].sum()

    assert [worth(hits) / worth(10) for hits in (1, 5, 40, 160)] == pytest.approx([0.1, 0.5, 2, 4])
