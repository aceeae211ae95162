"""Contract tests for a plug-in. Subclass one in a test file, and pytest runs its checks on your class.

    class TestBestsellers(RouteContract):
        route = Bestsellers

They run on a small made-up log, and need no workspace.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, NamedTuple

import numpy as np

from shortlist.arrays import DAY, HOUR, NO_ITEMS, Array, Codes, Floats, Mask, offsets_of
from shortlist.attributes import Attributes, Schema, Vectors, padded
from shortlist.catalogue import HALF_LIVES, NEVER, UNKNOWN_ITEM, Catalogue, Trend
from shortlist.config.model import Options, RecallConfig
from shortlist.fields import CustomView, Field
from shortlist.files import load_arrays, save_arrays
from shortlist.query import History, Query, User, one_step, recent_positives
from shortlist.ranking.group import FeatureGroup
from shortlist.recall.fusion import Candidates, Recall
from shortlist.recall.itemcf import ItemCF
from shortlist.recall.popularity import Popularity
from shortlist.recall.route import Arrays, Route, Sequences, slots

__all__ = ["FeatureGroupContract", "RouteContract", "SampleData"]

GENRES = ["comedy", "drama", "horror", "music", "science", "western"]
USERS, ITEMS, EVENTS_PER_USER = 120, 150, 14
ASKING_USERS = 12
LATE_ITEMS = 5000  # enough that reading a fitted array at their codes goes far past its end
START = 20_000 * DAY


class SampleData:
    """A made-up log, the same every time. User u mostly takes the items i for which i % 6 == u % 6.

    For a plug-in that reads other attributes, override `schema`, `item_profile` and `user_profile`.

    Attributes:
        schema: The attributes of the item table and of the user table.
        catalogue: The items as a request sees them. The last few have no events.
        log: The events as a route is fitted on them.
    """

    schema = Schema(
        items=Attributes(
            multi_valued={"genres": GENRES},
            categories={"kind": ["a", "b"]},
            numbers={"year": [2000]},
            words=dict.fromkeys([*GENRES, "aa", "bb"], 1.5),
            vectors=Vectors(column="embedding", mean=[2, 2, 0], directions=[[1, 0, 0], [0, 0.6, 0.8]]),
        ),
        users=Attributes(categories={"club": GENRES}, numbers={"age": [40]}),
        views=[
            CustomView(name="offers", entity="item", join_key="item_id", fields=[Field(name="on_offer", kind="flag")]),
            CustomView(name="wishes", entity="user", join_key="user_id", fields=[Field(name="wanted", kind="words")]),
        ],
        context=[Field(name="device", kind="category", values=["phone", "laptop"])],
        has_request_times=True,
    )

    def __init__(self) -> None:
        histories = [self._history(user, EVENTS_PER_USER) for user in range(USERS)]
        events = History(*map(np.concatenate, zip(*histories, strict=True)))
        self.catalogue = Catalogue(self.schema.items, [""], self.schema.item_views)
        self._add_items(ITEMS)
        self._count(events)
        steps = [np.unique(history.times, return_inverse=True)[1] for history in histories]
        context_term_count = self.schema.context_term_count
        self.log = Sequences(
            offsets=offsets_of(np.full(USERS, EVENTS_PER_USER)),
            steps=np.concatenate(steps).astype(np.int32),
            **events._asdict(),
            item_terms=self.catalogue.terms.copy(),
            item_term_count=self.catalogue.term_count,
            user_terms=padded(self.schema.users.known_terms_of(self.user_profile(user)) for user in range(USERS)),
            user_term_count=len(self.schema.users.term_codes),
            repeats=True,
            seed=0,
            context_terms=events.items[:, None] % max(context_term_count, 1),
            context_term_count=context_term_count,
            has_item_flags=self.schema.has_item_flags,
            item_words=self.catalogue.words.copy(),
            word_weights=self.schema.items.word_weights,
            has_item_vectors=bool(self.schema.items.vectors),
            baskets=np.cumsum(np.diff(events.times, prepend=0) != 0).astype(np.int32),
        )

    def item_profile(self, item: int) -> dict[str, Any]:
        """A row of the item table, with None for a missing value. A custom view's field stands as `view:field`.

        Args:
            item: The item's code.
        """
        genre = GENRES[item % len(GENRES)] if item <= ITEMS or item % 2 else "unheard of at the fit"
        genres = [genre, GENRES[0]] if item % 11 == 0 else [genre]
        year = 1980 + item % 40 if item % 13 else None
        content = {"title": f"{genre} film {'ab'[item % 2] * 2}", "embedding": [item % 6, item % 5, item % 2]}
        return {"genres": genres, "kind": "ab"[item % 2], "year": year, "offers:on_offer": item % 9 == 0} | content

    def user_profile(self, user: int) -> dict[str, Any]:
        """A row of the user table, likewise.

        Args:
            user: The user's number.
        """
        age = 20 + user % 50 if user % 5 else None
        return {"club": GENRES[user % len(GENRES)], "age": age, "wishes:wanted": (f"item-{user + 1}", "drama")}

    def queries(self, share: float = 1) -> list[Query]:
        """Requests of the first users, each at their number's place, and then of some unusual ones.

        Those have one event, a long history, only events that are no positives, only a profile, and nothing at all.

        Args:
            share: About how much of the catalogue the requests may be given.
        """
        lengths = [*[EVENTS_PER_USER] * ASKING_USERS, 1, 300, 3, 0]
        histories = [self._history(user, length) for user, length in enumerate(lengths)]
        histories[-2].weights[:] = 0
        users = [self._user(number, history) for number, history in enumerate(histories)]
        allowed = np.random.default_rng(0).random(self.catalogue.size) < share
        return [self._query(user, allowed) for user in (*users, users[-1].without_profile())]

    def query_after_growth(self) -> Query:
        """Adds many items that no fit has seen. The request's user took one of them last, and an unknown id before."""
        self._add_items(LATE_ITEMS)
        history = self._history(0, EVENTS_PER_USER)
        history.items[-2:] = UNKNOWN_ITEM, self.catalogue.size - 1
        return self._query(self._user(0, history), self.catalogue.available)

    def _history(self, user: int, length: int) -> History:
        random, genres = np.random.default_rng(user), len(GENRES)
        genre = np.where(random.random(length) < 0.85, user % genres, random.integers(genres, size=length))
        items = genres * random.integers(1, ITEMS // genres - 1, length) + genre
        times = START + user * HOUR + np.cumsum(random.choice([0, HOUR, HOUR, DAY], length))  # a gap of 0 is a basket
        ratings = random.choice([3, 4, 5, np.nan], length)
        return History(items.astype(np.int32), times, np.ones(length, np.float32), ratings.astype(np.float32))

    def _add_items(self, count: int) -> None:
        codes = range(self.catalogue.size, self.catalogue.size + count)
        self.catalogue.extend([f"item-{code}" for code in codes])
        rows = [{"title": None, "listed": True, "hidden": False} | self.item_profile(code) for code in codes]
        self.catalogue.set_profiles(np.array(codes, np.int32), rows)
        for stored in self.catalogue.views.values():
            cells = {
                one.name: one.column([row.get(stored.view.ref(one)) for row in rows]) for one in stored.view.fields
            }
            stored.put(np.array(codes, np.int32), cells, np.full(count, START))

    def _count(self, events: History) -> None:
        """Fills in what `item_stats` and `item_trend` would say."""
        items = np.unique(events.items)
        stats, trend = [], Trend.blank(len(items))
        for row, item in enumerate(items):
            _, times, _, ratings = events.take(events.items == item)
            rated, days = ~np.isnan(ratings), times / DAY
            mean_rating = ratings[rated].mean() if rated.any() else np.nan
            stats.append([len(times), mean_rating, np.log1p(len(times)), days.mean(), days.std()])
            fading = 0.5 ** ((times.max() - times[:, None]) / HALF_LIVES)
            trend.counts[row], trend.rating_counts[row] = fading.sum(axis=0), fading[rated].sum(axis=0)
            trend.rating_sums[row] = ratings[rated] @ fading[rated]
            trend.first_seen[row], trend.last_seen[row] = times.min(), times.max()
        self.catalogue.set_stats(items, np.array(stats, np.float32))
        self.catalogue.set_trend(items, trend)

    def _user(self, number: int, history: History) -> User:
        profile, ratings = self.user_profile(number), history.ratings[~np.isnan(history.ratings)]
        genres = self.catalogue.genres[history.items[history.weights > 0], None]
        has_genre = (genres >> np.arange(len(self.schema.items.genres), dtype=np.uint64)) & np.uint64(1)
        return User(
            history=history,
            event_count=len(history.items),
            mean_rating=float(ratings.mean()) if len(ratings) else np.nan,
            last_time=int(history.times.max(initial=NEVER)),
            genre_shares=(has_genre.sum(axis=0) / max(len(genres), 1)).astype(np.float32),
            values=np.array(self.schema.users.values_of(profile), np.float32),
            terms=np.array(self.schema.users.known_terms_of(profile), np.int32),
            features={ref: profile.get(ref, blank) for ref, blank in self.schema.blank_user_features.items()},
        )

    def _query(self, user: User, allowed: Mask) -> Query:
        now, recent = max(self.catalogue.newest, user.last_time), recent_positives(user.history, ties_together=True)
        query = Query(user, recent, self.catalogue, now, self.catalogue.available & allowed, real_time=now)
        fields = [field for field in self.schema.context if not field.per_item and len(recent.items) > 1]
        query.set_context(self.schema.context, {field.name: next(iter(field.values), 1) for field in fields})
        query.cart = one_step(np.unique(recent.items[:2]), now)
        return query


class RouteContract:
    """What training and serving rely on in a `Route`.

    Attributes:
        route: The class to check. A subclass must set it.
        options: Laid over the route's defaults, for instance to make a slow fit short.
        data: Makes the log and the requests.
        tolerance: By how much, relatively and absolutely, two computations of one signal may differ.
    """

    route: ClassVar[type[Route]]
    options: ClassVar[Options] = {}
    data: ClassVar[type[SampleData]] = SampleData
    tolerance: ClassVar[float] = 1e-5

    @classmethod
    def fitted(cls) -> Route:
        """The route as a release holds it: saved, and mapped read-only. The fit itself is done only once."""
        return cls.route(cls.route.defaults | cls.options, cls._first_fit().stored)

    def test_signals_are_distinct_and_meanings_belong_to_them(self) -> None:
        signals = self.route.signals
        assert isinstance(signals, tuple), "`signals` must be a tuple of names."
        _check_names([*signals, *(f"{signal}_z" for signal in signals), "rank"])
        assert set(self.route.meanings) <= set(signals), "`meanings` names something that is not in `signals`."

    def test_arrays_survive_saving(self) -> None:
        fit = self._first_fit()
        for name, array in fit.arrays.items():
            np.testing.assert_array_equal(fit.stored[name], array, f"`{name}` changes when saved.", strict=True)

    def test_fit_leaves_the_log_as_it_was(self) -> None:
        np.testing.assert_equal(asdict(self._first_fit().log), asdict(self.data().log), "`fit` changed the log.")

    def test_a_second_fit_gives_the_same_arrays(self) -> None:
        again = self.route.fit(self.data().log, self.route.defaults | self.options)
        np.testing.assert_equal(dict(again), dict(self._first_fit().arrays), "Take all chance from `log.seed`.")

    def test_nominations_are_distinct_allowed_codes_and_no_more_than_asked(self) -> None:
        route, data = self.fitted(), self.data()
        for share in (1, 0.1, 0):
            for count in (1, 7, 2 * ITEMS):
                for query in data.queries(share):
                    _check_nominations(route, query, count)

    def test_something_is_nominated(self) -> None:
        route = self.fitted()
        assert any(len(route.nominate(query, 7)) for query in self.data().queries()), "No request got an item."

    def test_signals_are_written_to_their_rows(self) -> None:
        route, items = self.fitted(), np.arange(ITEMS + 1, dtype=np.int32)
        signals = [_describe(route, query, asked) for query in self.data().queries() for asked in (items, NO_ITEMS)]
        assert not route.signals or any(map(np.any, signals)), "`describe` wrote nothing to `out`."

    def test_an_items_signals_depend_on_no_other_item(self) -> None:
        route, data, items = self.fitted(), self.data(), np.arange(ITEMS + 1, dtype=np.int32)
        some = np.random.default_rng(0).permutation(items)[:30]
        for one, other in zip(data.queries(), data.queries(), strict=True):
            among_all, among_some = _describe(route, one, items)[:, some], _describe(route, other, some)
            _check_close(among_all, among_some, self.tolerance, "A signal depends on which other items were asked.")

    def test_answers_depend_on_no_earlier_call(self) -> None:
        data, used, items = self.data(), self.fitted(), np.arange(ITEMS + 1, dtype=np.int32)
        for query, to_nominate, to_describe in zip(data.queries(), data.queries(), data.queries(), strict=True):
            message = "An answer depends on earlier calls, on the clock or on chance."
            np.testing.assert_array_equal(used.nominate(query, 50), self.fitted().nominate(to_nominate, 50), message)
            expected = _describe(self.fitted(), to_describe, items)
            _check_close(_describe(used, query, items), expected, self.tolerance, message)

    def test_preparing_many_requests_at_once_changes_no_answer(self) -> None:
        route, data, items = self.fitted(), self.data(), np.arange(ITEMS + 1, dtype=np.int32)
        route.prepare(together := list(data.queries()))
        for prepared, alone in zip(together, data.queries(), strict=True):
            message = "An answer depends on the other requests that `prepare` was given."
            np.testing.assert_array_equal(route.nominate(prepared, 50), route.nominate(alone, 50), message)
            np.testing.assert_array_equal(_describe(route, prepared, items), _describe(route, alone, items), message)

    def test_items_that_came_after_the_fit_can_be_in_a_history_and_among_the_candidates(self) -> None:
        route, query = self.fitted(), self.data().query_after_growth()
        _check_nominations(route, query, 50)
        late = np.arange(query.catalogue.size - 3, query.catalogue.size, dtype=np.int32)
        _describe(route, query, late)
        route.reasons(query, int(late[0]))

    def test_reasons_come_from_the_users_history(self) -> None:
        route = self.fitted()
        for query in self.data().queries():
            for item in route.nominate(query, 3).tolist():
                assert set(route.reasons(query, item)) <= set(query.user.history.items), "A reason was never seen."

    def test_the_query_is_left_as_it_was(self) -> None:
        route = self.fitted()
        for query in self.data().queries():
            before = _contents(query)
            items = route.nominate(query, 7)
            _describe(route, query, items)
            for item in items.tolist():
                route.reasons(query, item)
            np.testing.assert_equal(_contents(query), before, "The route changed the query.")

    @classmethod
    def _first_fit(cls) -> "_Fit":
        return _fit(cls.route, cls.data, cls.options)


class FeatureGroupContract:
    """What training and serving rely on in a `FeatureGroup`.

    Attributes:
        group: The class to check. A subclass must set it.
        routes: The routes that find the candidates, and that the group is given.
        data: Makes the log and the requests.
        tolerance: By how much, relatively and absolutely, two computations of one feature may differ.
    """

    group: ClassVar[type[FeatureGroup]]
    routes: ClassVar[tuple[type[Route], ...]] = (Popularity, ItemCF)
    data: ClassVar[type[SampleData]] = SampleData
    tolerance: ClassVar[float] = 1e-5

    def test_names_are_distinct_and_meanings_and_categories_belong_to_them(self) -> None:
        group = self._new_group()
        _check_names(group.names())
        assert set(group.meanings()) <= set(group.names()), "`meanings` names something that is not in `names`."
        assert set(group.categorical()) <= set(group.names()), "`categorical` names something that is not in `names`."

    def test_features_are_written_to_their_rows(self) -> None:
        group = self._new_group()
        matrices = [_fill(group, *request) for share in (1, 0.1, 0) for request in self._requests(share)]
        assert any(map(np.any, matrices)), "`fill` wrote nothing to `out`."

    def test_categorical_features_hold_codes(self) -> None:
        group = self._new_group()
        for request in self._requests():
            codes = np.nan_to_num(_fill(group, *request)[np.isin(group.names(), group.categorical())])
            assert np.all((codes >= 0) & (codes % 1 == 0)), "A category code must be a whole number from 0, or NaN."

    def test_items_that_the_caller_added_change_no_other_column(self) -> None:
        group, recall, data = self._new_group(), self._new_recall(), self.data()
        everything = np.arange(ITEMS, -1, -1, dtype=np.int32)
        for one, other in zip(data.queries(), data.queries(), strict=True):
            few, many = recall([one, other], [everything[::40].copy(), everything])
            columns = [many.items.tolist().index(item) for item in few.items]
            message = "A feature depends on the candidates after the first `candidates.recalled`."
            _check_close(_fill(group, one, few), _fill(group, other, many)[:, columns], self.tolerance, message)

    def test_features_depend_on_no_earlier_call(self) -> None:
        used = self._new_group()
        for request, same_request in zip(self._requests(), self._requests(), strict=True):
            message = "A feature depends on earlier calls, on the clock or on chance."
            _check_close(_fill(used, *request), _fill(self._new_group(), *same_request), self.tolerance, message)

    def test_items_that_came_after_the_fit_can_be_in_a_history_and_among_the_candidates(self) -> None:
        query = self.data().query_after_growth()
        late = np.arange(query.catalogue.size - 3, query.catalogue.size, dtype=np.int32)
        _fill(self._new_group(), query, self._new_recall()([query], [late])[0])

    def test_the_query_and_the_candidates_are_left_as_they_were(self) -> None:
        group = self._new_group()
        for query, candidates in self._requests():
            before = _contents(query), deepcopy(candidates)
            _fill(group, query, candidates)
            np.testing.assert_equal((_contents(query), candidates), before, "`fill` changed what it was given.")

    def _new_recall(self) -> Recall:
        routes = [route(route.defaults, _fit(route, self.data, {}).stored) for route in self.routes]
        return Recall(routes, RecallConfig(routes=tuple(route.name for route in routes), candidates=40))

    def _new_group(self) -> FeatureGroup:
        return self.group(self.data.schema, self._new_recall().routes)

    def _requests(self, share: float = 1) -> Iterator[tuple[Query, Candidates]]:
        recall = self._new_recall()
        return ((query, recall([query])[0]) for query in self.data().queries(share))


class _Fit(NamedTuple):
    log: Sequences  # as the fit left it
    arrays: Arrays
    stored: Arrays


_fits: dict[object, _Fit] = {}


def _fit(route: type[Route], data: type[SampleData], options: Options) -> _Fit:
    key = route, data, *options.items()
    if key not in _fits:
        log = data().log
        assert route.applies_to(log), "The route does not apply to the sample log. Set `data` to one that suits it."
        arrays = route.fit(log, route.defaults | options)
        with TemporaryDirectory() as folder:  # a mapping outlives its file
            save_arrays(Path(folder), arrays)
            _fits[key] = _Fit(log, arrays, load_arrays(Path(folder)))
    return _fits[key]


def _check_names(names: list[str]) -> None:
    assert len(set(names)) == len(names), f"Two features have the same name: {names}."


def _check_nominations(route: Route, query: Query, count: int) -> None:
    allowed = set(np.flatnonzero(query.allowed))
    items = route.nominate(query, count)
    assert isinstance(items, np.ndarray) and items.dtype == np.int32 and items.ndim == 1, "Return an int32 array."
    assert len(items) <= count, f"Asked for {count} items, the route gave {len(items)}."
    assert len(set(items)) == len(items), f"An item was nominated twice: {items}."
    assert set(items) <= allowed, "An item outside `query.allowed` was nominated."


def _check_close(found: Array, expected: Array, tolerance: float, message: str) -> None:
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=message)


def _describe(route: Route, query: Query, items: Codes) -> Floats:
    return _written(lambda out: route.describe(query, items, out), len(route.signals), len(items))


def _fill(group: FeatureGroup, query: Query, candidates: Candidates) -> Floats:
    return _written(lambda out: group.fill(query, candidates, out), len(group.names()), len(candidates.items))


def _written(write: Callable[[Floats], None], rows: int, columns: int) -> Floats:
    """What `write` makes of some zeros. Kernels check no bounds, so a spare row on each side catches what strays."""
    matrix = np.zeros((rows + 2, columns), np.float32)
    write(matrix[1:-1])
    left_behind = slots(0).any()
    slots(0)[:] = 0  # or every later test would fail too
    assert not left_behind, "The work array `slots` was not zeroed again."
    assert not matrix[[0, -1]].any(), "Something was written outside `out`."
    assert not np.isinf(matrix).any(), "A value is infinite. Write NaN for one that is missing."
    return matrix[1:-1]


def _contents(query: Query) -> dict[str, Any]:
    """A copy of all that later stages read from a query."""
    items = {name: value for name, value in vars(query.catalogue).items() if isinstance(value, np.ndarray)}
    return deepcopy({"user": query.user, "recent": query.recent, "now": query.now, "allowed": query.allowed} | items)
