"""What callers get back."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from shortlist.config.model import Order

Source = Literal["history", "profile", "popular", "fallback", "similar", "cart", "external"]


def new_request_id() -> str:
    return os.urandom(12).hex()


@dataclass(frozen=True, slots=True)
class Explanation:
    reason: str  # one plain sentence, such as "Popular this week"
    reason_routes: list[str]  # the one or two routes that the sentence speaks of
    because_of: list[str]  # the items of the user or the cart that led those routes to it
    routes: dict[str, int]  # the item's rank in each route that nominated it, from 1
    recall_rank: int | None
    ranker_rank: int
    contributions: dict[str, float]  # the features that moved its log-odds most
    meanings: dict[str, str]  # of those features
    rules: list[str]  # what moved it after that: "pinned", "new item", "explored", or "boosted by 2"


class Recommendation(NamedTuple):
    item_id: str
    score: float  # the model's own, between 0 and 1, whatever the rules did to the order. It is not calibrated
    title: str | None = None
    explanation: Explanation | None = None
    probability: float | None = None  # of a click if it is shown; None without impressions to learn that from


@dataclass(frozen=True, slots=True)
class Mention:
    item_id: str
    title: str | None


@dataclass(frozen=True, slots=True)
class PastEvent:
    item_id: str
    title: str | None
    timestamp: str | None  # ISO 8601; None for a visitor's
    positive: bool  # or else it only makes the item seen, as a return does
    event_type: str | None  # as far as the event's weight tells it: "purchase", or "cart or like"
    rating: float | None


@dataclass(frozen=True, slots=True)
class Removal:
    item_id: str
    title: str | None
    rule: Literal[
        "seen", "blocklist", "hidden", "excluded", "filters", "cart", "max_per", "near_copies", "variety", "displaced"
    ]


@dataclass(frozen=True, slots=True)
class Trace:
    """How the funnel came to a list."""

    history: list[PastEvent]  # the latest events, newest first
    routes: dict[str, list[Mention]]  # the first of each route's nominations
    candidates: int
    removed: list[Removal]
    events: int  # in the whole history
    cart: list[Mention]  # its known items
    order: Order | Literal["similarity"]  # what ordered the candidates
    descriptions: dict[str, str]  # what each route finds


class Answer(list[Recommendation]):
    """A list of recommendations that knows where it came from."""

    def __init__(
        self, items: Iterable[Recommendation], release: str, source: Source, trace: Trace | None = None
    ) -> None:
        super().__init__(items)
        self.release = release
        self.source = source  # "popular" for an unknown user, "fallback" while the online store is down
        self.trace = trace
        self.degraded: list[str] = []  # the custom views whose store is down
        self.chances: list[float] | None = None  # under exploration: each item's, of getting its slot
        self.request_id = new_request_id()
        self.arm: str | None = None  # in an experiment. If the source is "external", show a list of your own

    def as_dict(self) -> dict[str, Any]:
        items = [
            {"item_id": item_id, "score": score, "probability": probability, "title": title}
            | ({"explanation": asdict(explanation)} if explanation else {})
            for item_id, score, title, explanation, probability in self
        ]
        reply: dict[str, Any] = {
            "release": self.release,
            "request_id": self.request_id,
            "source": self.source,
            "items": items,
        }
        reply |= {"arm": self.arm} if self.arm else {}
        reply |= {"degraded": self.degraded} if self.degraded else {}
        return reply | {"trace": asdict(self.trace)} if self.trace else reply


@dataclass(frozen=True, slots=True)
class Listing:
    item_id: str
    title: str | None
    attributes: dict[str, str | float | list[str] | None]


@dataclass(frozen=True, slots=True)
class SampledUser:
    user_id: str
    events: int
    attributes: dict[str, str | float | list[str] | None]


@dataclass(frozen=True, slots=True)
class ContextField:
    name: str
    kind: str
    values: list[str]  # the commonest, of a category
    per_item: bool


@dataclass(frozen=True, slots=True)
class ListedRelease:
    id: str
    served: bool
    order: Order  # what orders its candidates
    context: list[ContextField]  # the fields that a request's `context` may have
