import numpy as np
import pytest
from scipy.special import log_softmax

from shortlist.arrays import offsets_of
from shortlist.pipelines.fit.datasets import Targets
from shortlist.ranking.objective import softmax_loss
from shortlist.ranking.samplers import sample_candidates


def make_requests(rng):
    offsets = offsets_of(rng.integers(2, 9, 6))
    labels = rng.random(offsets[-1]) < 0.2
    labels[offsets[:-1]] = True
    return rng.normal(0, 2, offsets[-1]), labels, rng.uniform(0.2, 5, offsets[-1]).astype(np.float32), offsets


def summed_loss(scores, labels, weights, offsets):
    logits = scores + np.log(np.where(labels, 1, weights))
    chances = np.concatenate([log_softmax(request) for request in np.split(logits, offsets[1:-1])])
    return -(weights * chances)[labels].sum()


@pytest.mark.parametrize("seed", range(5))
def test_loss_gradient_and_hessian_match_finite_differences(seed):
    scores, *rest = make_requests(np.random.default_rng(seed))
    loss, gradients, hessians = softmax_loss(scores, *rest)
    here, step = summed_loss(scores, *rest), 1e-3
    up, down = (
        np.array([summed_loss(scores + by, *rest) for by in sign * step * np.eye(len(scores))]) for sign in (1, -1)
    )
    assert loss == pytest.approx(here / rest[1][rest[0]].sum(), rel=1e-5)
    assert gradients == pytest.approx((up - down) / (2 * step), abs=1e-4)
    assert hessians == pytest.approx((up - 2 * here + down) / step**2, abs=1e-4)


def test_the_requests_own_losses_average_to_the_loss():
    scores, labels, weights, offsets = make_requests(np.random.default_rng(0))
    targets, first = Targets(labels, weights, offsets), slice(offsets[1])
    losses, mean_worth = targets.losses(scores), weights[labels].sum() / (len(offsets) - 1)
    assert losses.mean() == pytest.approx(targets.loss(scores)[0], rel=1e-5)
    alone = summed_loss(scores[first], labels[first], weights[first], offsets[:2])
    assert losses[0] == pytest.approx(alone / mean_worth, rel=1e-5)


def test_sampled_negatives_stand_for_all_the_candidates():
    rng, candidates = np.random.default_rng(0), np.arange(200, dtype=np.int32)
    odds = 1 / (candidates + 5)
    samples = [sample_candidates(candidates, np.array([17], np.int32), 24, rng) for _ in range(1000)]
    estimates = [odds[picks] @ np.where(labels, 1, weights) for picks, labels, weights in samples]
    assert np.mean(estimates) == pytest.approx(odds.sum(), rel=0.02)
