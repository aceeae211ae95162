"""What every route in the registry must do, and the item-to-item routes against dense textbook formulas."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from shortlist.config.model import RecallConfig
from shortlist.feature_repo.retrieval import Retrieval
from shortlist.feature_repo.store import Store
from shortlist.files import load_arrays, save_arrays
from shortlist.funnel import make_query
from shortlist.pipelines.train import Run
from shortlist.query import History
from shortlist.recall import ridge
from shortlist.recall.fusion import Recall
from shortlist.recall.registry import ROUTES
from shortlist.recall.route import slots
from tests.logs import SMALL, make_events, make_workspace
from tests.runs import prepared_in

USERS = [*(f"u{number}" for number in range(12)), "u199", "stranger"]  # u199 has a profile, but no events
every_route = pytest.mark.parametrize("name", ROUTES)


class World:
    """One log to which every route applies, with its features read through Feast."""

    def __init__(self, folder):
        make_workspace(folder, make_events(users=120, per_user=14))
        run = Run(prepared_in(folder, SMALL | {"events.repeats": True}))
        self.folder, self.config, self.log = folder, run.config, run.fits.sequences(run.timeline.train)
        self._retrieval, self._moment = Retrieval(Store(run.release)), run.timeline.stamp(run.timeline.train)
        self.users = dict(zip(USERS, self._retrieval.users(USERS, self._moment), strict=True))
        self.catalogue = self.load_catalogue()
        self.route = cache(self._route)

    def load_catalogue(self):
        catalogue = self._retrieval.empty_catalogue()
        self._retrieval.load_items(catalogue, moment=self._moment)
        return catalogue

    def queries(self, allowed=None):
        return [make_query(self.config, user, self.catalogue, allowed=allowed) for user in self.users.values()]

    def _route(self, name):
        """Goes by way of the disk, as in a release: the arrays come back read-only."""
        route = ROUTES[name]
        assert route.applies_to(self.log)
        save_arrays(self.folder / name, route.fit(self.log, route.defaults))
        return route(route.defaults, load_arrays(self.folder / name))


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    return World(tmp_path_factory.mktemp("routes"))


def describe(route, query, items):
    out = np.zeros((len(route.signals), len(items)), np.float32)
    route.describe(query, np.array(items, np.int32), out)
    return out


@every_route
@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_nominations_are_distinct_allowed_and_no_more_than_asked(world, name, share):
    allowed = np.random.default_rng(0).random(world.catalogue.size) < share
    sizes = []
    for query in world.queries(allowed):
        before = query.allowed.copy()
        items = world.route(name).nominate(query, 7)
        assert items.dtype == np.int32 and len(set(items)) == len(items) <= 7
        assert before[items].all() and np.array_equal(query.allowed, before)
        sizes.append(len(items))
    assert any(sizes) == (share > 0)


@every_route
def test_an_items_signals_depend_on_no_other_item_and_on_no_earlier_call(world, name):
    route, items = world.route(name), np.arange(world.catalogue.size)
    some = np.random.default_rng(0).permutation(items)[:30]
    for fresh, used in zip(world.queries(), world.queries(), strict=True):
        route.nominate(used, 50)
        signals = describe(route, used, items)
        assert not np.isinf(signals).any()
        np.testing.assert_array_equal(describe(route, fresh, some), signals[:, some])
        assert describe(route, fresh, []).size == 0
        assert not slots(len(items)).any()


@every_route
def test_reasons_are_the_users_own_items(world, name):
    route = world.route(name)
    for query in world.queries():
        for item in route.nominate(query, 3):
            assert set(route.reasons(query, item)) <= set(query.user.history.items)


@every_route
def test_items_that_came_after_the_fit_can_be_in_a_history_and_among_the_candidates(world, name):
    route, catalogue, user = world.route(name), world.load_catalogue(), world.users["u0"]
    catalogue.extend([f"new-{number}" for number in range(5000)])
    new = np.array([catalogue.size - 2, catalogue.size - 1], np.int32)
    catalogue.available[new] = True
    history = user.history._replace(items=np.append(user.history.items[:-1], new[0]))
    query = make_query(world.config, user._replace(history=history), catalogue)
    assert query.allowed[route.nominate(query, 50)].all()
    assert not np.isinf(describe(route, query, new)).any()


@pytest.mark.parametrize("name", [name for name in ROUTES if "towers" not in name])  # these have it in their own file
def test_a_second_fit_gives_the_same_arrays(world, name):
    route = world.route(name)
    np.testing.assert_equal(dict(route.fit(world.log, route.options)), route.arrays)


@pytest.mark.parametrize("name", [name for name in ROUTES if name != "popularity"])
def test_a_personal_route_finds_the_users_genre(world, name):
    own_genre = [
        int(world.catalogue.ids[item][1:]) % 6 == int(user[1:]) % 6
        for user, query in zip(USERS[:-1], world.queries(), strict=False)
        for item in world.route(name).nominate(query, 5)
    ]
    assert np.mean(own_genre) > 0.5  # against one in six by chance


def test_repeats_tell_the_ranker_how_loyal_the_user_is(world):
    route, user = world.route("repeats"), world.users["u0"]
    items, times = np.array([5, 6, 5, 7, 8, 7, 9], np.int32), np.array([1, 1, 2, 2, 2, 3, 4])
    history = History(items, times, np.array([1, 1, 1, 1, 1, 1, 0], np.float32), np.zeros(7, np.float32))
    query = make_query(world.config, user._replace(history=history), world.catalogue)
    signals = dict(zip(route.signals, describe(route, query, [3])[:, 0], strict=True))
    assert (signals["user_repeat_rate"], signals["events_per_step"]) == (2 / 4, 6 / 3)


def test_fusion_sums_weighted_reciprocal_ranks(world):
    weights = {"itemcf": 1, "popularity": 0.3}
    routes = [world.route(name) for name in weights]
    recall = Recall(routes, RecallConfig(routes=tuple(weights), weights=weights, candidates=40, fusion_offset=60))
    for query in world.queries():
        expected = np.zeros(world.catalogue.size)
        for route in routes:
            for rank, item in enumerate(route.nominate(query, 40), start=1):
                expected[item] += weights[route.name] / (60 + rank)
        candidates = recall(query)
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
