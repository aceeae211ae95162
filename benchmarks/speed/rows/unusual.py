"""Less usual requests, each beside an ordinary `recommend`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed.bench import SEED, Bench, warm_recommender
from benchmarks.speed.table import Row, longer
from benchmarks.speed.timing import Calls, side_by_side
from shortlist.catalogue import Catalogue
from shortlist.columns import ITEM, TIME, USER
from shortlist.rules.filters import Condition, passing
from shortlist.serving.answers import Answer

CALLS, EXPLAIN_CALLS, EVENT_CALLS = 300, 60, 100
HEAVY_EVENTS = 100_000
PASSING_SHARE = 0.01
VALUES_TRIED = 200  # of each attribute, in search of a filter


def heavy_user(bench: Bench) -> Iterator[Row]:
    recommender, user = warm_recommender(bench.copy()), "benchmark-heavy"
    moments = pd.date_range(bench.events[TIME].min(), bench.events[TIME].max(), HEAVY_EVENTS, unit="us")
    recommender.record(bench.fresh_events(HEAVY_EVENTS).assign(**{USER: user, TIME: moments}))
    work = f"A user with {HEAVY_EVENTS:,} events"
    yield _beside_ordinary(bench, work, recommender.recommend, [user] * bench.scaled(CALLS))
    events = bench.fresh_rows(bench.scaled(EVENT_CALLS))
    heavy, usual = side_by_side(
        Calls(recommender.record, [[event | {USER: user}] for event in events]),
        Calls(recommender.record, [[event] for event in events]),
    )
    yield longer("One more event of that user, median", heavy.median, "anyone else's", usual.median)


def cold_user(bench: Bench) -> Iterator[Row]:
    strangers = [f"benchmark-cold-{at}" for at in range(bench.scaled(CALLS))]
    yield _beside_ordinary(bench, "A cold user", bench.recommender.recommend, strangers)


def narrow_filter(bench: Bench) -> Iterator[Row]:
    catalogue = bench.recommender.manager.current.catalogue
    shares = [(passing(catalogue, filters)[catalogue.available].mean(), filters) for filters in _filters(catalogue)]
    if not any(share for share, _ in shares):
        yield Row("A narrow filter", "skipped: the items have no attributes")
        return
    share, filters = min((pair for pair in shares if pair[0]), key=lambda pair: abs(np.log(pair[0] / PASSING_SHARE)))
    filtered, users = partial(bench.recommender.recommend, filters=filters), bench.users[: bench.scaled(CALLS)]
    yield _beside_ordinary(bench, f"A filter that passes {share:.1%} of items", filtered, users)


def explain(bench: Bench) -> Iterator[Row]:
    explained = partial(bench.recommender.recommend, explain=True)
    yield _beside_ordinary(bench, "`explain`", explained, bench.users[: bench.scaled(EXPLAIN_CALLS)])


def similar(bench: Bench) -> Iterator[Row]:
    items = list(bench.events[ITEM].sample(bench.scaled(CALLS), replace=True, random_state=SEED))
    yield _beside_ordinary(bench, "`similar`", bench.recommender.similar, items)


def cart(bench: Bench) -> Iterator[Row]:
    """Each user's last four items, with a cap and a boost if the items have a category."""
    carts = bench.events.groupby(USER).tail(4).groupby(USER)[ITEM].agg(list).to_dict()
    attributes, rules = bench.recommender.manager.current.catalogue.attributes, dict[str, Any]()
    for column, values in list((attributes.multi_valued | attributes.categories).items())[:1]:
        rules = {"max_per": {column: 3}, "boost": {"by": 2, "filters": {column: {"any_of": values[:1]}}}}

    def ask(user: str) -> Answer:
        return bench.recommender.recommend(user, cart=carts[user], **rules)

    work = "A cart, a cap and a boost" if rules else "A cart"
    yield _beside_ordinary(bench, work, ask, bench.users[: bench.scaled(CALLS)])


def _filters(catalogue: Catalogue) -> Iterator[dict[str, Condition]]:
    attributes = catalogue.attributes
    for column, values in (attributes.multi_valued | attributes.categories).items():
        yield from ({column: Condition(any_of=(value,))} for value in values[:VALUES_TRIED])
    for at, column in enumerate(attributes.numbers):
        yield {column: Condition(at_most=float(np.nanquantile(catalogue.values[:, at], PASSING_SHARE)))}


def _beside_ordinary(bench: Bench, work: str, ask: Callable[[str], Answer], ids: Sequence[str]) -> Row:
    if not (answer := ask(ids[0])) or answer.source == "fallback":
        raise RuntimeError(f"{work} got no real answer, so there is nothing to time.")
    unusual, usual = side_by_side(
        Calls(ask, ids), Calls(bench.recommender.recommend, bench.users[: bench.scaled(CALLS)])
    )
    return longer(f"{work}, median", unusual.median, "plain `recommend`", usual.median)
