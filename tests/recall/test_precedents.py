from collections import Counter

import numpy as np
import pytest

from shortlist.recall.precedents import Precedents
from tests.recall.rings import describe, make_log, query_after


def fitted(histories, basket=1, **options):
    options = Precedents.defaults | options
    return Precedents(options, Precedents.fit(make_log([np.array(items) for items in histories], basket), options))


def test_the_way_to_an_item_decides_what_follows_it():
    route = fitted([[1, 2, 9, 30]] * 3 + [[5, 6, 9, 40]] * 9)
    assert route.nominate(query_after([1, 2, 9]), 1).tolist() == [30]
    assert route.nominate(query_after([5, 6, 9]), 1).tolist() == [40]


def test_an_item_that_the_user_has_had_is_passed_over_and_the_next_user_is_no_sequel():
    route = fitted([[9, 30, 31], [50, 51]])
    assert describe(route, query_after([30, 9]), [30, 31, 50])["next"].astype(bool).tolist() == [False, True, False]
    assert route.nominate(query_after([31]), 5).tolist() == []


def test_a_whole_basket_follows_and_no_basket_mate_does():
    shares = describe(fitted([[9, 10, 20, 21, 30, 31]], basket=2), query_after([9]), [10, 20, 21, 30])["next"]
    assert shares[1] == shares[2] > 0 == shares[0] == shares[3]


def test_only_an_items_latest_precedents_are_kept():
    route = fitted([[9, 30], [1, 2, 3, 9, 40], [1, 9, 50]], per_item=2)  # a later step is a later time
    assert set(route.nominate(query_after([9]), 5)) == {40, 50}


@pytest.mark.parametrize("seed", range(5))
def test_the_votes_are_those_of_a_plain_search_through_all_histories(seed):
    random = np.random.default_rng(seed)
    histories = [random.integers(1, 40, random.integers(1, 45)).tolist() for _ in range(30)]
    latest = random.integers(1, 40, 12).tolist()
    familiar = {item: 0.88 ** (len(latest) - 1 - at) for at, item in enumerate(latest) if item != latest[-1]}
    votes = Counter()
    for history in histories:
        for at in np.flatnonzero(np.array(history) == latest[-1]):
            sides = history[:at][::-1][:15], history[at + 1 :][:7]
            likeness = sum(0.85**gap * familiar.get(item, 0) for side in sides for gap, item in enumerate(side))
            for item in [item for item in history[at + 1 :][:19] if item not in latest][:1]:
                votes[item] += (likeness + 0.1) ** 2
    expected = [votes[item] / (votes.total() + 1) for item in range(40)]
    assert describe(fitted(histories), query_after(latest), range(40))["next"] == pytest.approx(expected, rel=1e-4)
