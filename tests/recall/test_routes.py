"""What every route in the registry must do, and the item-to-item routes against dense textbook formulas."""

from dataclasses import replace

import numpy as np
import pytest

from shortlist.config.model import RecallConfig
from shortlist.query import History
from shortlist.recall import ridge
from shortlist.recall.fusion import Recall
from shortlist.recall.registry import ROUTES
from shortlist.testing import RouteContract, SampleData
from tests.recall.rings import describe

# Unlike a plug-in, a built-in route must repeat its values to the last bit.
CONTRACTS = {name: type(name, (RouteContract,), {"route": route, "tolerance": 0}) for name, route in ROUTES.items()}


@pytest.fixture(scope="module")
def world():
    return SampleData()


def fitted(name):
    return CONTRACTS[name].fitted()


@pytest.mark.parametrize("check", [name for name in vars(RouteContract) if name.startswith("test_")])
@pytest.mark.parametrize("name", ROUTES)
def test_every_route_keeps_the_contract(name, check):
    getattr(CONTRACTS[name](), check)()


@pytest.mark.parametrize("name", ROUTES)
def test_a_narrow_filter_still_leaves_something_to_nominate(world, name):
    assert any(len(fitted(name).nominate(query, 7)) for query in world.queries(0.1))


@pytest.mark.parametrize("name", [name for name in ROUTES if name not in ("popularity", "context", "flagged")])
def test_a_personal_route_finds_the_users_genre(world, name):
    in_their_genre = [
        item % 6 == user % 6 for user, query in enumerate(world.queries()) for item in fitted(name).nominate(query, 5)
    ]
    assert np.mean(in_their_genre) > 0.5  # against one in six by chance


def test_the_context_and_a_flag_each_nominate_their_own_items(world):
    """The first device took the even items, and every ninth item is on offer."""
    query = world.queries()[0]
    assert set(fitted("context").nominate(query, 30) % 2) == {0}
    assert sorted(fitted("flagged").nominate(query, 30)) == list(range(9, 151, 9))


def test_repeats_tell_the_ranker_how_loyal_the_user_is(world):
    items, times = np.array([5, 6, 5, 7, 8, 7, 9], np.int32), np.array([1, 1, 2, 2, 2, 3, 4])
    history = History(items, times, np.array([1, 1, 1, 1, 1, 1, 0], np.float32), np.zeros(7, np.float32))
    query = world.queries()[0]
    signals = describe(fitted("repeats"), replace(query, user=query.user._replace(history=history)), [3])
    assert (signals["user_repeat_rate"], signals["events_per_step"]) == (2 / 4, 6 / 3)


def test_fusion_sums_weighted_reciprocal_ranks(world):
    weights = {"itemcf": 1, "popularity": 0.3}
    routes = [fitted(name) for name in weights]
    recall = Recall(routes, RecallConfig(routes=tuple(weights), weights=weights, candidates=40, fusion_offset=60))
    for query in world.queries():
        expected = np.zeros(world.catalogue.size)
        for route in routes:
            for rank, item in enumerate(route.nominate(query, 40), start=1):
                expected[item] += weights[route.name] / (60 + rank)
        (candidates,) = recall([query])
        assert candidates.fused == pytest.approx(expected[candidates.items])
        assert candidates.fused == pytest.approx(np.sort(expected)[::-1][:40])


def fitted_matrix(name, log, **options):
    route = ROUTES[name]
    arrays = route.fit(log, route.defaults | {"neighbours": log.item_count} | options)
    matrix = np.zeros((log.item_count, log.item_count))
    matrix[np.repeat(np.arange(log.item_count), np.diff(arrays["offsets"])), arrays["items"]] = arrays["weights"]
    return matrix


def ownership(log):
    owns = np.zeros((len(log.offsets) - 1, log.item_count))
    owns[log.users, log.items] = 1
    return owns


def test_itemcf_is_the_cosine_with_busy_users_weighted_down_cut_to_the_nearest(world):
    owns = ownership(world.log)
    norms = np.sqrt(owns.sum(axis=0).clip(1))
    expected = owns.T @ (owns / np.log1p(owns.sum(axis=1, keepdims=True))) / np.outer(norms, norms)
    np.fill_diagonal(expected, 0)
    np.testing.assert_allclose(fitted_matrix("itemcf", world.log), expected, atol=1e-6)
    nearest = np.sort(fitted_matrix("itemcf", world.log, neighbours=5))
    np.testing.assert_allclose(nearest[:, -5:], np.sort(expected)[:, -5:], atol=1e-6)
    assert not nearest[:, :-5].any()


def test_ease_is_each_item_regressed_on_all_the_others(world):
    owns, found = ownership(world.log), fitted_matrix("ease", world.log, penalty=10)
    assert not found.diagonal().any()
    for item in range(1, world.log.item_count, 20):
        others = np.delete(owns, item, axis=1)
        expected = np.linalg.solve(others.T @ others + 10 * np.eye(others.shape[1]), others.T @ owns[:, item])
        np.testing.assert_allclose(np.delete(found[:, item], item), expected, atol=1e-5)


def test_ridge_is_the_regression_from_every_moments_decayed_history_to_the_next_items(world):
    log, inputs, targets = world.log, [], []
    for user in range(len(log.offsets) - 1):
        items, steps = log.items[log.users == user], log.steps[log.users == user]
        weights = 1 / np.sqrt(np.bincount(steps))[steps]
        for now in range(steps.max()):
            ahead = [ridge.TARGETS[gap] if 0 <= gap < len(ridge.TARGETS) else 0 for gap in steps - now - 1]
            inputs.append(np.bincount(items, weights * (steps <= now) * 0.8 ** (now - steps), log.item_count))
            targets.append(np.bincount(items, weights * ahead, log.item_count))
    inputs, targets = np.array(inputs), np.array(targets)
    expected = np.linalg.solve(inputs.T @ inputs + 10 * np.eye(log.item_count), inputs.T @ targets)
    # The route tapers pairs by a third of a percent for each event between them.
    found = fitted_matrix("ridge", log, decay=0.8, penalty=10)
    assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
    assert not fitted_matrix("ridge", replace(log, repeats=False)).diagonal().any()
