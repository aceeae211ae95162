import os
import subprocess
import sys
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from shortlist.arrays import DAY, SECOND
from shortlist.recall.towers import SecondTowers, Towers
from shortlist.recall.towers.batches import Batches, parts_of
from shortlist.recall.towers.inputs import WINDOW, gap_bucket
from shortlist.recall.towers.network import user_tower
from tests.recall.rings import RING, RINGS, TERMS, UNTOUCHED, describe, make_log, query_after, query_at, walk


def batches_of(log):
    return Batches(log, np.ones(len(log.items)), np.ones(3, np.float32), np.random.default_rng(0))


@pytest.fixture(scope="module")
def log():
    return make_log([walk(start, 4 + start % 9) for start in range(UNTOUCHED)])


@pytest.fixture(scope="module")
def folder(log, tmp_path_factory):
    folder = tmp_path_factory.mktemp("towers")
    for name, values in Towers.fit(log, Towers.defaults).items():
        np.save(folder / f"{name}.npy", values)
    return folder


@pytest.fixture(scope="module")
def route(folder):
    return Towers(Towers.defaults, {path.stem: np.load(path, mmap_mode="r") for path in folder.iterdir()})


def test_learns_a_planted_sequence(route):
    walks = [walk(start, 5) for start in range(UNTOUCHED)]
    assert np.mean([route.nominate(query_after(items[:-1]), 1)[0] == items[-1] for items in walks]) > 0.9


def test_nominates_allowed_items_in_the_order_of_their_logits(route):
    query = query_after(walk(3, 5))
    items = route.nominate(query, 1000)
    assert sorted(items) == list(np.flatnonzero(query.allowed))
    assert (np.diff(describe(route, query, items)["logit"]) <= 1e-5).all()


def test_describes_alike_whether_or_not_it_nominated(route):
    asked, unasked = query_after(walk(3, 5)), query_after(walk(3, 5))
    items = route.nominate(asked, 100)
    signals = describe(route, asked, items)
    np.testing.assert_equal(describe(route, unasked, items), signals)
    assert np.exp(signals["log_probability"]).sum() == pytest.approx(1, abs=0.1)


def test_has_nothing_to_say_without_a_history(route):
    query = query_after([])
    assert len(route.nominate(query, 10)) == 0
    assert not np.any(list(describe(route, query, [1, 2]).values()))


@pytest.mark.parametrize("basket", [1, 3])
def test_serving_equals_the_training_forward_pass(route, basket):
    log = make_log([walk(0, 65), walk(RING, 7), walk(2 * RING, 66)], basket)
    position_of = {item: position for position, item in enumerate(log.items)}
    items, batch = batches_of(log).draw()
    rows, _, _ = parts_of(items)
    weights = {name: jnp.asarray(values) for name, values in route.arrays.items()}
    trained = np.asarray(user_tower(weights, weights["item_vectors"][rows], *map(jnp.asarray, batch[:4])))
    compared = set()
    for row, moment in np.argwhere(batch.answers.any(axis=2) & batch.waits.any(axis=2)):
        query = query_at(log, position_of[rows[row, WINDOW + moment]])
        visible = (batch.masks[row, moment] == 0).sum()
        if visible == min(len(query.recent.items), WINDOW):  # a row's edge may cut a basket's history short
            route.nominate(query, 1)
            np.testing.assert_allclose(query.memo["towers"], trained[row, moment], atol=1e-3)
            compared.add(visible)
    assert {3, WINDOW} <= compared


def test_reaches_new_items_through_their_attributes(route):
    unknown_term = RINGS + 5
    terms = np.vstack([np.pad(TERMS, ((0, 0), (0, 1)), constant_values=-1), [[unknown_term, 1], [2, -1]]])
    terms, (second_ring, third_ring) = terms.astype(np.int32), (UNTOUCHED + 1, UNTOUCHED + 2)
    untouched, near, far = describe(route, query_after(walk(RING, 5), terms), range(UNTOUCHED, len(terms)))["logit"]
    assert untouched == pytest.approx(near)
    assert near > far
    for new_item, ring in (second_ring, 1), (third_ring, 2):
        assert np.median(TERMS[route.nominate(query_after([new_item], terms), 11)]) == ring


@pytest.mark.parametrize("repeats", [False, True])
def test_basket_mates_neither_see_nor_rival_each_other(repeats):
    log = make_log([walk(0, 60), walk(RING, 9), walk(2 * RING, 30)], basket=4, repeats=repeats)
    user_of, step_of = np.full((2, len(TERMS)), -1)
    user_of[log.items], step_of[log.items] = log.users, log.steps
    items, batch = batches_of(log).draw()
    rows, _, negatives = parts_of(items)
    negatives = negatives[: len(log.items)]
    moments = np.argwhere(batch.answers.any(axis=2))
    assert len(moments) > 100
    for row, moment in moments:
        target, visible = rows[row, WINDOW + moment], rows[row, batch.masks[row, moment] == 0]
        assert (user_of[visible] == user_of[target]).all()
        assert step_of[visible].max() == step_of[target] - 1
        behind = step_of[target] - step_of[negatives]
        spared = (user_of[negatives] == user_of[target]) & (behind == 0 if repeats else behind >= 0)
        np.testing.assert_array_equal(batch.rivals[row, moment, : len(negatives)], ~spared)


def test_a_return_is_answered_by_an_event_of_a_later_visit_and_told_its_wait():
    log = make_log([walk(0, 60), walk(RING, 9), walk(2 * RING, 30)])
    log = replace(log, times=log.steps // 5 * np.int64(DAY) + log.steps * np.int64(SECOND))  # visits of five events
    position_of = np.zeros(len(TERMS), int)
    position_of[log.items] = np.arange(len(log.items))
    items, batch = batches_of(log).draw()
    rows, later, _ = parts_of(position_of[items])
    assert batch.returns.sum() > 50
    for row, moment in np.argwhere(batch.returns):
        last_seen, answer = rows[row, batch.masks[row, moment] == 0].max(), later[row, moment]
        assert log.users[answer] == log.users[last_seen] and log.steps[answer] // 5 > log.steps[last_seen] // 5
        assert np.flatnonzero(batch.waits[row, moment]).tolist() in (
            [],
            [gap_bucket(log.times[answer] - log.times[last_seen])],
        )
        assert not batch.answers[row, moment].any()


def test_under_leave_one_out_nothing_tells_when_the_answer_came(log):
    _, batch = batches_of(replace(log, is_timed=False)).draw()
    assert batch.answers.any() and not batch.waits.any() and not batch.returns.any()


def test_what_follows_at_once_is_told_from_what_follows_a_week_away():
    """Users walk on within a visit, and come back to the next ring."""
    log = make_log([np.append(walk(start, 5), walk((start + RING) % UNTOUCHED, 5)) for start in range(UNTOUCHED)] * 2)
    route = Towers(
        {}, Towers.fit(replace(log, times=log.steps // 5 * np.int64(7 * DAY) + log.steps * np.int64(9 * SECOND)), {})
    )

    def ring_after(start, wait):
        query = query_after(walk(start, 4))
        times = np.arange(3, -1, -1) * 9 * SECOND
        return TERMS[
            route.nominate(replace(query, recent=query.recent._replace(times=times), now=times[0] + wait), 1)[0], 0
        ]

    starts = range(0, UNTOUCHED, 7)
    assert np.mean([ring_after(start, 9 * SECOND) == start // RING for start in starts]) > 0.9
    assert np.mean([ring_after(start, 7 * DAY) == (start // RING + 1) % RINGS for start in starts]) > 0.9


def test_carries_forward_onto_a_grown_catalogue_and_repeats_exactly(log, route):
    new_item, terms = len(TERMS), np.vstack([TERMS, TERMS[:1]])
    histories = np.split(log.items, log.offsets[1:-1]) + [np.append(walk(10, 4), new_item)] * 30
    grown = make_log(histories, terms=terms)
    arrays = Towers.fit(grown, Towers.defaults, route.arrays)
    carried = Towers(Towers.defaults, arrays)
    assert new_item in carried.nominate(query_after(walk(10, 4), terms), 2)
    assert carried.nominate(query_after(walk(RING, 4), terms), 1) == [RING + 4]
    np.testing.assert_equal(Towers.fit(grown, Towers.defaults, route.arrays), arrays)


def test_the_second_towers_are_others_and_share_nothing_within_a_request(log, route):
    second = SecondTowers(route.options, SecondTowers.fit(log, {"effort": 0.1}))
    first = Towers(route.options, Towers.fit(log, {"effort": 0.1}))
    shared, items = query_after(walk(3, 5)), np.arange(20)
    assert not np.allclose(describe(first, shared, items)["logit"], describe(second, shared, items)["logit"])
    np.testing.assert_equal(describe(second, shared, items), describe(second, query_after(walk(3, 5)), items))


def test_a_catalogue_past_the_limit_is_searched_through_an_index_that_agrees_with_the_scan():
    terms = (np.arange(3000) % RINGS).astype(np.int32)[:, None]
    log = make_log([np.arange(start, start + 10) for start in range(0, 2990, 10)], terms=terms)
    arrays = Towers.fit(log, {"effort": 0.1, "exact_items": 2999})
    indexed, scan = Towers({}, arrays), Towers({}, {name: arrays[name] for name in arrays if "index" not in name})
    assert "index" in arrays
    found = [[route.nominate(query_after([item], terms), 200) for route in (scan, indexed)] for item in range(50)]
    assert np.mean([np.isin(*pair) for pair in found]) >= 0.95


def test_needs_a_user_with_two_steps(log):
    assert Towers.applies_to(log)
    assert not Towers.applies_to(replace(log, steps=np.zeros_like(log.steps)))


SERVE = """
import sys
from pathlib import Path
from types import SimpleNamespace
import numpy as np
from shortlist.query import History, Query, recent_positives
from shortlist.recall.towers import SecondTowers, Towers

route = Towers({}, {path.stem: np.load(path, mmap_mode="r") for path in Path(sys.argv[1]).iterdir()})
history = History(np.int32([4, 5]), np.int64([1, 2]), np.float32([1, 1]), np.float32([3, 3]))
query = Query(None, recent_positives(history, True), SimpleNamespace(size=9), 0, np.arange(9) > 5)
route.describe(query, route.nominate(query, 3), np.zeros((len(route.signals), 3), np.float32))
print("towers" in query.memo, "jax" in sys.modules)
"""


def test_serving_imports_no_jax(folder):
    result = subprocess.run([sys.executable, "-c", SERVE, folder], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["True", "False"]


FIT = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import shortlist.pipelines
from shortlist.recall.towers import Towers
from tests.recall.rings import UNTOUCHED, make_log, walk

arrays = Towers.fit(make_log([walk(start, 9) for start in range(UNTOUCHED)]), {"effort": 0.01})
print(hashlib.sha256(arrays["item_vectors"]).hexdigest())
"""


def test_a_fit_is_the_same_on_one_core_as_on_all():
    clean = {name: value for name, value in os.environ.items() if name != "PJRT_NPROC"}
    runs = [
        subprocess.Popen([sys.executable, "-c", FIT, cores], stdout=subprocess.PIPE, env=clean) for cores in ("1", "99")
    ]
    on_one, on_all = (run.communicate()[0] for run in runs)
    assert on_one == on_all and len(on_one) > 64
