"""Dealing users out, and statistics that hold at every look."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from benchmarks.experiments import Shop, daily_reports, false_winners, foretold_and_found
from shortlist.errors import InputError
from shortlist.experiment import NO_ARM, Arm, Experiment
from shortlist.pipelines.experiments.analysis import Users, analyse
from shortlist.sequential import LIFT_SCALES, Comparison, Totals, critical_value

USERS = [f"u{number}" for number in range(4000)]


def experiment_with(*shares, name="1"):
    arms = [Arm(name=letter, release=letter) for letter in "ABCDE"[: len(shares)]]
    return Experiment(id=name, arms=arms, measure="clicks_per_user", started=0, journal_position=0).with_shares(shares)


def places(experiment):
    return np.array([experiment.place_of(user) for user in USERS])


def test_arms_get_their_shares_and_each_experiment_deals_afresh():
    first, second = (places(experiment_with(60, 10, 5, name=name)) for name in "12")
    assert np.bincount(first + 1) / len(USERS) == pytest.approx([0.25, 0.6, 0.1, 0.05], abs=0.02)
    assert stats.chi2_contingency(stats.contingency.crosstab(first, second).count).pvalue > 0.01


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 70), st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=3))
def test_a_ramp_moves_nobody_back(steps):
    experiment = experiment_with(50, 2, 3)
    for control, *gains in steps:
        before, shares = places(experiment), [control, *np.add(experiment.shares[1:], gains)]
        experiment = Experiment.model_validate_json(experiment.with_shares(shares).model_dump_json())
        assert experiment.shares == shares
        assert set(before[before != places(experiment)]) <= {0, NO_ARM}


def test_a_ramp_in_proportion_moves_nobody_between_arms_and_keeps_counting():
    small = experiment_with(5, 5)
    large = small.with_shares([50, 50])
    assert set(places(small)[places(small) != places(large)]) == {NO_ARM}
    assert small.phase == large.phase < large.with_shares([10, 90]).phase


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ((95, 5), "move its users back"),
        ((50,), "2 arms and 1"),
        ((70, 70), "at most 100"),
        ((0.5, 0.5), "as 90 and 10"),
    ],
)
def test_wrong_shares_are_refused(shares, message):
    with pytest.raises(InputError, match=message):
        experiment_with(90, 10).with_shares(shares)


@pytest.mark.parametrize("error", [0.003, 0.03, 0.3])
def test_at_the_critical_value_the_mixtures_likelihood_ratio_is_20(error):
    seen = critical_value(error, 0.05) * error

    def density(lift):
        return stats.norm.pdf(seen, lift, error) * stats.norm.pdf(lift, 0, LIFT_SCALES).mean()

    mixed, _ = integrate.quad(density, seen - 12 * error, seen + 12 * error, points=[0], epsabs=0)
    assert mixed / stats.norm.pdf(seen, 0, error) == pytest.approx(20, rel=1e-4)


def test_the_spread_of_a_measure_per_list_is_that_of_resampled_users():
    rng = np.random.default_rng(0)
    lists = rng.geometric(0.1, 2000)
    clicks = rng.binomial(lists, rng.beta(0.5, 2, 2000))
    means = [clicks[pick].sum() / lists[pick].sum() for pick in rng.integers(2000, size=(2000, 2000))]
    assert Totals(clicks, lists).spread / 2000 == pytest.approx(np.var(means), rel=0.1)


def test_equal_arms_read_daily_seldom_give_a_winner():
    """An ordinary 95% interval would give one in about 8 of these 30 months."""
    assert false_winners(Shop(1500, 0.3, None, (80, 20)), runs=30) <= 1


def test_a_lift_is_found_about_when_it_was_foretold():
    likely, _, found = np.array([foretold_and_found(Shop(14_000, 0.15, None), seed) for seed in range(15)]).T
    assert 0.6 < np.median(found) / np.median(likely) < 1.4


def test_a_worse_arm_makes_the_control_win():
    assert next(report.winner for report in daily_reports(Shop(3000, 0.5, None), -0.4, 0) if report.winner) == "A"


def test_a_winner_must_beat_every_other_arm():
    def arm(rate):
        return Totals((np.arange(5000) < 5000 * rate).astype(float), np.ones(5000))

    assert Comparison([arm(0.2), arm(0.3), arm(0.31)]).winner is None
    assert Comparison([arm(0.2), arm(0.3), arm(0.4)]).winner == 2
    assert Comparison([arm(0.1), arm(0)]).winner == 0
    assert Comparison([arm(0), arm(0)]).winner is Comparison([arm(1), arm(1)]).winner is None


def test_arms_of_the_wrong_sizes_have_no_winner():
    arms = np.repeat([0, 1], [1000, 800])
    users = Users(arms, np.ones(1800), *[np.arange(1800) % 2 * (1 + 3 * arms)] * 2)
    assert analyse(experiment_with(55, 45), users, users, 1).winner == "B"
    report = analyse(experiment_with(50, 50), users, users, 1)
    assert (report.winner, report.sizes_match) == (None, False) and "do not match" in report.objections[0]
