"""One plain sentence on why an item is in a list, from the routes that did most to put it there."""

from collections.abc import Mapping
from typing import NamedTuple

from shortlist.catalogue import COLD, SLOWEST_TREND
from shortlist.funnel import Funnel
from shortlist.query import Query
from shortlist.recall.fusion import Candidates
from shortlist.recall.popularity import Popularity
from shortlist.recall.repeats import Repeats
from shortlist.recall.route import Route, checked_codes
from shortlist.rules.slots import Slot
from shortlist.serving.history import ReadableHistory

MOST_CITED, MOST_NAMED = 3, 2  # items in `because_of`, and in the whole sentence
RUNNER_UP = 0.5  # a second route is named if it did this much of what the first did
OF_POPULARITY = ("trend.heat_", "trend.log_count_")  # the route has no signals of its own
BY_RULE = {
    "pinned": "Pinned to this position",
    "new item": "Fills a slot that is kept for new items",
    "explored": "Drawn at random from the candidates, to explore",
}


class Reason(NamedTuple):
    text: str
    routes: tuple[str, ...] = ()
    items: tuple[int, ...] = ()


class Reasons:
    """Of one request's items. Hold the catalogue's lock."""

    def __init__(self, funnel: Funnel, query: Query, candidates: Candidates, history: ReadableHistory) -> None:
        self._funnel, self._query, self._candidates, self._history = funnel, query, candidates, history
        self._disliked = set(history.disliked().tolist()) - set(query.cart.items.tolist())

    def of(self, slot: Slot, place: int, credits: Mapping[str, float]) -> Reason:
        """`place` is the item's among the candidates, and `credits` what each feature added to its log-odds."""
        if slot.rule in BY_RULE:
            return Reason(BY_RULE[slot.rule])
        if self._funnel.order == "most_bought" and (habit := self._history.habit(slot.item)):
            return Reason(habit)
        if not (routes := self._deciding_routes(place, credits)):
            is_recalled = place < self._candidates.recalled
            return Reason("New, and like the user's items" if is_recalled else "Not among recall's first candidates")
        first, *others = (self._by_route(route, slot.item, MOST_NAMED // len(routes)) for route in routes)
        if not others or others[0].text == first.text:
            return first
        text, routes_named, items = others[0]
        cited = tuple(dict.fromkeys(first.items[:1] + items + first.items))[:MOST_CITED]
        return Reason(f"{first.text}; {text[0].lower()}{text[1:]}", first.routes + routes_named, cited)

    def _deciding_routes(self, place: int, credits: Mapping[str, float]) -> list[Route]:
        """Of those that nominated the item, the one or two that raised its score most.

        A route gets the credit for its own features, and for fusion's in proportion to its vote. Where no route
        gains by that, as without a ranker, the votes decide.
        """
        funnel = self._funnel
        votes = funnel.recall.votes_for(self._query, self._candidates, place)
        if funnel.order in ("popularity", "most_bought"):
            return [route for route in votes if route.name == Popularity.name]

        def credit(*prefixes: str) -> float:
            return sum(value for name, value in credits.items() if name.startswith(prefixes))

        fusion, total = max(credit("fusion."), 0), sum(votes.values())
        say = {
            route: fusion * vote / total + credit(f"{route.name}.", *OF_POPULARITY * (route.name == Popularity.name))
            for route, vote in votes.items()
        }
        say = say if any(amount > 0 for amount in say.values()) else votes
        leaders = sorted(say, key=say.__getitem__, reverse=True)[:2]
        return [route for route in leaders if say[route] >= RUNNER_UP * say[leaders[0]]]

    def _by_route(self, route: Route, item: int, named: int) -> Reason:
        query, catalogue = self._query, self._query.catalogue
        if route.name == Repeats.name and (habit := self._history.habit(item)):
            return Reason(habit, (route.name,))
        if route.name == Popularity.name and catalogue.heat[item, SLOWEST_TREND] <= COLD:
            return Reason("Fills the list, though nobody has chosen it yet", (route.name,))
        found = dict.fromkeys(checked_codes(route, route.reasons(query, item), query).tolist())
        cited = [code for code in found if code != item and code not in self._disliked][:MOST_CITED]
        names = " and ".join(f"“{catalogue.titles[code] or catalogue.ids[code]}”" for code in cited[:named])
        wording = route.why or route.description or f"Found by the route {route.name}"
        return Reason(wording.replace("{items}", names or "the user's history"), (route.name,), tuple(cited))
