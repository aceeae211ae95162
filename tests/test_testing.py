"""The contract tests that plug-in authors import: the examples pass them, and each of their checks can fail."""

import re
import runpy
from itertools import count

import numpy as np
import pytest

from shortlist.attributes import Attributes, Schema
from shortlist.recall.route import best, slots
from shortlist.testing import FeatureGroupContract, RouteContract, SampleData
from tests.commands import CHECKOUT

Bestsellers = runpy.run_path(CHECKOUT / "examples" / "bestsellers.py")["Bestsellers"]
Novelty = runpy.run_path(CHECKOUT / "examples" / "novelty.py")["Novelty"]
calls = count()


class TestBestsellers(RouteContract):
    route = Bestsellers


class TestNovelty(FeatureGroupContract):
    group = Novelty


class Shop(SampleData):
    schema = Schema(items=Attributes(numbers={"price": [10]}))

    def item_profile(self, item):
        return {"price": item / 4}


class Price(Novelty):
    def fill(self, query, candidates, out):
        out[0] = query.catalogue.values[candidates.items, self.schema.items.value_names.index("price")]


class TestAGroupThatReadsOtherColumns(FeatureGroupContract):
    group, data = Price, Shop


def fitting(arrays):
    return {"fit": classmethod(lambda cls, log, options: Bestsellers.fit(log, options) | arrays(log))}


def nominating(change):
    return {"nominate": lambda self, query, count: change(Bestsellers.nominate(self, query, count), query)}


def filling(values):
    return {"fill": lambda self, query, candidates, out: np.copyto(out, values(query, candidates))}


def changing(array):
    array[:] = 0
    return array[:0]


def scores_of(route, items):
    return route.arrays["log_counts"][items]


def ignoring_the_filter(self, query, count):
    items = np.arange(len(self.arrays["log_counts"]), dtype=np.int32)
    return best(items, scores_of(self, items), count)


def needing_a_history(self, query, count):
    return Bestsellers.nominate(self, query, count)[: query.recent.items[0]]


def remembering(self, query, items, out):
    out[:] = "nominated" in query.memo


# The start of a check's name, what is wrong with the plug-in, and what its author is told.
BROKEN_ROUTES = [
    ("signals_are_distinct", {"signals": "log_count"}, "must be a tuple"),
    ("signals_are_distinct", {"signals": ("rank",)}, "the same name"),
    ("signals_are_distinct", {"meanings": {"typo": "A sentence."}}, "not in `signals`"),
    ("arrays_survive", fitting(lambda log: {"total": np.array(5)}), "`total` changes when saved"),
    ("arrays_survive", fitting(lambda log: {"ids": np.array([{}])}), "Object arrays cannot be saved"),
    ("arrays_survive", {"applies_to": classmethod(lambda cls, log: False)}, "does not apply"),
    ("fit_leaves", fitting(lambda log: {"none": changing(log.weights)}), "changed the log"),
    ("a_second_fit", fitting(lambda log: {"noise": np.array([next(calls)])}), "log.seed"),
    ("nominations", nominating(lambda items, query: items.astype(np.int64)), "int32"),
    ("nominations", nominating(lambda items, query: np.tile(items, 2)), "Asked for 1"),
    ("nominations", nominating(lambda items, query: items[:1].repeat(len(items))), "twice"),
    ("nominations", {"nominate": ignoring_the_filter}, "outside `query.allowed`"),
    ("nominations", {"nominate": needing_a_history}, "index 0 is out of bounds"),
    ("something", nominating(lambda items, query: items[:0]), "No request got an item"),
    ("signals_are_written", {"describe": lambda self, query, items, out: scores_of(self, items)}, "wrote nothing"),
    ("signals_are_written", {"describe": lambda self, query, items, out: out.fill(-np.inf)}, "infinite"),
    ("signals_are_written", {"describe": lambda self, query, items, out: out.base.fill(1)}, "outside `out`"),
    ("signals_are_written", {"describe": lambda self, query, items, out: slots(9).fill(1)}, "not zeroed again"),
    ("an_items_signals", {"describe": lambda self, query, items, out: out.fill(len(items))}, "which other items"),
    ("answers", nominating(lambda items, query: np.roll(items, next(calls))), "earlier calls"),
    (
        "answers",
        nominating(lambda items, query: query.memo.setdefault("nominated", items)) | {"describe": remembering},
        "earlier calls",
    ),
    (
        "items_that_came",
        {"describe": lambda self, query, items, out: np.copyto(out, scores_of(self, items))},
        "out of bounds",
    ),
    (
        "preparing",
        {"prepare": lambda self, queries: queries[0].memo.update(nominated=True), "describe": remembering},
        "the other requests",
    ),
    ("reasons", {"reasons": lambda self, query, item: np.array([item])}, "never seen"),
    ("the_query", nominating(lambda items, query: changing(query.allowed).astype(np.int32)), "changed the query"),
]
BROKEN_GROUPS = [
    ("names", {"names": lambda self: ["a", "a"]}, "the same name"),
    ("names", {"meanings": lambda self: {"typo": "A sentence."}}, "`meanings` names"),
    ("names", {"categorical": lambda self: ["typo"]}, "`categorical` names"),
    ("features_are_written", filling(lambda query, candidates: 0), "wrote nothing"),
    ("features_are_written", filling(lambda query, candidates: candidates.fused.max()), "zero-size array"),
    ("features_are_written", filling(lambda query, candidates: query.recent.items[0]), "out of bounds"),
    ("categorical", {"categorical": Novelty.names} | filling(lambda query, candidates: 0.5), "whole number"),
    ("items_that_the_caller", filling(lambda query, candidates: len(candidates.items)), "candidates.recalled"),
    ("features_depend", filling(lambda query, candidates: next(calls)), "earlier calls"),
    ("items_that_came", filling(lambda query, candidates: np.ones(1000)[candidates.items]), "out of bounds"),
    ("the_query", filling(lambda query, candidates: len(changing(candidates.items))), "changed what it was given"),
    ("the_query", filling(lambda query, candidates: len(changing(query.catalogue.genres))), "changed what it was"),
]


def checks_of(contract, start=""):
    return [name for name in vars(contract) if name.startswith(f"test_{start}")]


def assert_fails(contract, plug_in, start, message):
    (check,) = checks_of(contract, start)
    with pytest.raises((AssertionError, IndexError, ValueError), match=re.escape(message)):
        getattr(type("Contract", (contract,), plug_in)(), check)()


@pytest.mark.parametrize(("check", "fault", "message"), BROKEN_ROUTES)
def test_a_broken_route_fails(check, fault, message):
    assert_fails(RouteContract, {"route": type("Broken", (Bestsellers,), fault)}, check, message)


@pytest.mark.parametrize(("check", "fault", "message"), BROKEN_GROUPS)
def test_a_broken_group_fails(check, fault, message):
    assert_fails(FeatureGroupContract, {"group": type("Broken", (Novelty,), fault)}, check, message)


@pytest.mark.parametrize(("contract", "cases"), [(RouteContract, BROKEN_ROUTES), (FeatureGroupContract, BROKEN_GROUPS)])
def test_every_check_has_been_seen_to_fail(contract, cases):
    assert {check for start, _, _ in cases for check in checks_of(contract, start)} == set(checks_of(contract))
