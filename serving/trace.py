"""How the funnel came to a list: what it started from, what each route nominated, and what the rules removed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from shortlist.arrays import Codes, Mask
from shortlist.catalogue import UNKNOWN_ITEM
from shortlist.funnel import Funnel
from shortlist.lists import Listed, Rules, make_lists
from shortlist.query import Query
from shortlist.request import MAX_EXPLAINED, SimilarRequest
from shortlist.rules.controls import Controls
from shortlist.rules.filters import passing
from shortlist.rules.variety import Variety
from shortlist.serving.answers import Mention, Removal, Trace
from shortlist.serving.history import ReadableHistory

MENTIONS = 20
# Lifted in turn, since seen or filtered items are so many that they would crowd out a hidden one.
LIFTED_TOGETHER = (("hidden", "blocklist", "excluded"), ("filters",), ("cart", "seen"))


def trace(
    funnel: Funnel,
    query: Query,
    barred: Mapping[str, Sequence[str]],
    variety: Variety,
    listed: Listed,
    history: ReadableHistory,
) -> Trace:
    """`barred` has the ids on the "blocklist", and those that are "hidden" though the catalogue lags behind that."""
    catalogue, candidates = query.catalogue, listed.first.candidates

    def mentions(items: Codes) -> list[Mention]:
        return [Mention(catalogue.ids[item], catalogue.titles[item]) for item in items.tolist()]

    nominations = zip(funnel.recall.routes, candidates.nominations, strict=True)
    ruled_out = _ruled_out(funnel, query, _breaches(funnel, query, barred), variety, listed)
    return Trace(
        history=history.latest(MENTIONS),
        routes={route.name: mentions(items[:MENTIONS]) for route, items in nominations if len(items)},
        candidates=candidates.recalled,
        removed=[*ruled_out, *_passed_over(query, variety, listed)],
        events=query.user.event_count,
        cart=mentions(query.cart.items),
        order="similarity" if isinstance(query.request, SimilarRequest) else funnel.order,
        descriptions={route.name: route.description for route in funnel.recall.routes if route.description},
    )


def _breaches(funnel: Funnel, query: Query, barred: Mapping[str, Sequence[str]]) -> dict[Any, Mask]:
    """The items that each rule bars, of those that act before recall."""
    catalogue, request, history = query.catalogue, query.request, query.user.history

    def among(ids: Sequence[str]) -> Mask:
        return np.bincount(catalogue.codes_of(ids), minlength=catalogue.size) > 0

    seen = request.seen or ("allow" if funnel.model.config.events.repeats else "exclude")
    counts = np.bincount(history.items, history.weights if seen == "only" else None, catalogue.size)
    return {
        "hidden": catalogue.hidden | among(barred["hidden"]),
        "blocklist": among(barred["blocklist"]),
        "excluded": among(request.exclude),
        "cart": among(request.cart),
        "filters": ~passing(catalogue, request.filters, query.real_time),
        "seen": counts == 0 if seen == "only" else (counts > 0) & (seen == "exclude"),
    }


def _ruled_out(
    funnel: Funnel, query: Query, breaches: dict[Any, Mask], variety: Variety, listed: Listed
) -> list[Removal]:
    """The items that would have stood near the top, found by making the list again without some rules."""
    catalogue, allowed, in_force = query.catalogue, query.allowed, dict(breaches)
    on_offer = catalogue.available | catalogue.hidden
    on_offer[UNKNOWN_ITEM] = on_offer[catalogue.codes.get(getattr(query.request, "item_id", ""), 0)] = False
    boosts = query.controls and Controls(None, query.controls.boosts, {}, 0)
    count, found = min(max(len(listed.slots), MENTIONS), MAX_EXPLAINED), list[int]()
    for rules in LIFTED_TOGETHER:
        in_force = {rule: mask for rule, mask in in_force.items() if rule not in rules}
        before, allowed = allowed, on_offer & ~np.any([*in_force.values()], axis=0)
        if (allowed & ~before).any():
            freer = replace(query, allowed=allowed.copy(), memo={}, controls=boosts)
            (again,) = make_lists(funnel, [freer], count, Rules(variety))
            found += [slot.item for slot in again.slots if not before[slot.item]]
    pinned = {slot.item for slot in listed.slots}
    broken = {item: {rule: mask[item] for rule, mask in breaches.items()} for item in found if item not in pinned}
    return [_removal(query, item, rules) for item, rules in broken.items() if any(rules.values())]


def _passed_over(query: Query, variety: Variety, listed: Listed) -> list[Removal]:
    """The items that would have made the list by their scores alone."""
    catalogue, first, count = query.catalogue, listed.first, len(listed.slots)
    items, scores = first.candidates.items[first.is_eligible], first.scores[first.is_eligible]

    def top(rules: Variety) -> list[int]:
        return list(items[rules.arrange(catalogue, items, scores, count)].tolist())

    kept, removed = {slot.item for slot in listed.slots}, []
    fits = query.controls.caps.fit() if query.controls and query.controls.caps else np.ones(catalogue.size, bool)
    without_copies, varied = top(Variety(near_copies=variety.near_copies)), top(variety)
    for item in [item for item in top(Variety()) if item not in kept][:MENTIONS]:
        broken = {
            "max_per": not fits[item],
            "near_copies": item not in without_copies,
            "variety": item not in varied,
            "displaced": True,  # by a pin, a boost, a new item or exploration
        }
        removed.append(_removal(query, item, broken))
    return removed


def _removal(query: Query, item: int, broken: dict[Any, bool]) -> Removal:
    rule = next(rule for rule, holds in broken.items() if holds)
    return Removal(query.catalogue.ids[item], query.catalogue.titles[item], rule)
