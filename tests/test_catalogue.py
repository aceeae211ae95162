import numpy as np
import pytest

from shortlist.arrays import DAY, HOUR
from shortlist.attributes import Attributes
from shortlist.catalogue import ALL_TIME, HALF_LIVES, LEADERS, NEVER, Catalogue, Trend
from shortlist.feature_repo.views.item_trend import advance_trend
from shortlist.query import History


def record(catalogue, state, items, time, weights):
    items, size = np.array(items, np.int32), len(items)
    events = History(items, np.full(size, time), np.array(weights, np.float32), np.full(size, np.nan, np.float32))
    none_replaced = events._replace(times=np.full(size, NEVER))
    catalogue.set_trend(items, advance_trend(state, events, none_replaced, np.ones(size, bool)))


def catalogue_of(size):
    return Catalogue(Attributes(), [str(code) for code in range(size)])


@pytest.mark.parametrize("size", [30, LEADERS - 5, LEADERS, 2 * LEADERS])
def test_hottest_equals_a_full_sort_while_events_and_items_arrive(size):
    rng, catalogue, state, time = np.random.default_rng(size), catalogue_of(size), Trend.blank(size + 60), 0
    for step in range(60):
        # Ties, late events, and silences in which a count fades to zero. A weight of zero only counts as seen.
        time += rng.choice([0, HOUR, -HOUR, 90 * DAY])
        count = rng.choice([1, 20, size])
        catalogue.extend([f"new-{step}"])
        record(catalogue, state, rng.integers(catalogue.size, size=count), time, rng.integers(2, size=count))
        for column in range(ALL_TIME):
            allowed = rng.random(catalogue.size) < rng.choice([0.02, 0.5, 1])
            asked = rng.choice([10, 200, LEADERS])
            order = np.argsort(-catalogue.heat[:, column], kind="stable")
            assert np.array_equal(catalogue.hottest(column, allowed, asked), order[allowed[order]][:asked])


def test_a_leader_whose_count_fades_to_nothing_makes_way_for_an_outsider():
    size = LEADERS + 2
    catalogue, state = catalogue_of(size), Trend.blank(size)
    record(catalogue, state, range(size), 0, np.ones(size))
    allowed = np.isin(np.arange(size), [5, size - 1])
    assert catalogue.hottest(0, allowed, 1) == [5]
    record(catalogue, state, [5], 90 * DAY, [0])
    assert catalogue.hottest(0, allowed, 1) == [size - 1]


def test_heat_is_the_faded_count_in_whatever_order_the_events_came():
    rng, catalogue, state = np.random.default_rng(0), catalogue_of(4), Trend.blank(4)
    items, times, weights = rng.integers(4, size=50), rng.integers(3 * DAY, size=50), rng.integers(1, 4, 50)
    for item, time, weight in zip(items, times, weights, strict=True):
        record(catalogue, state, [item], time, [weight])
    for column, half_life in enumerate(HALF_LIVES):
        faded = np.bincount(items, weights * 0.5 ** ((times.max() - times) / half_life))
        assert 2 ** (catalogue.heat[:, column] - catalogue.newest / half_life) == pytest.approx(faded)
