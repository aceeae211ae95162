"""What a release's report.json holds: its metrics on the test period, and what it was trained on."""

import html
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PrivateAttr

from shortlist.config.model import Decisions
from shortlist.metrics import Interval

if TYPE_CHECKING:
    import pandas as pd

RequestKind = Literal["next_click", "return_visit", "new_user", "new_item", "new_to_you", "cart", "anonymous_cart"]
ListName = Literal["popularity", "most_bought", "recall", "ranker", "served"]
NamedInterval = Annotated[Interval, PlainSerializer(Interval._asdict)]


class RepeatMetrics(BaseModel):
    """The items that a user has had before, apart from those that are new to them."""

    share_of_list: float
    repeat_recall: float  # the share of the repeated positives that the list held, over requests that have any
    new_recall: float  # likewise, of the new ones


class ListMetrics(BaseModel):
    """Of the top 10."""

    ndcg: NamedInterval
    hit_rate: float
    recall: float
    coverage: float  # the share of the items that made anyone's list
    diversity: float
    repeats: RepeatMetrics | None = None  # only where repeats are on

    def row(self) -> dict[str, float]:
        ndcg = dict(zip(("ndcg", "ndcg_low", "ndcg_high"), self.ndcg, strict=True))
        return ndcg | self.model_dump(exclude={"ndcg", "repeats"}) | dict(self.repeats or {})


class VarietyMetrics(BaseModel):
    ndcg_cost: float  # as a share
    diversity_before: float
    diversity_after: float


class FunnelShares(BaseModel):
    """The share of the labels that survives each stage."""

    available: float
    nominated: float
    candidates: float
    top_10: float


class RouteMetrics(BaseModel):
    recall: float
    alone: float  # the share of the labels that no other route found


class Metrics(BaseModel):
    """Of one kind of request."""

    requests: int
    auc: float | None  # among the candidates; None if they held too few labels
    gauc: float | None
    lists: dict[ListName, ListMetrics]  # with `most_bought` only where repeats are on
    served_over: dict[ListName, NamedInterval]  # the paired difference in NDCG@10
    variety: VarietyMetrics
    funnel: FunnelShares
    routes: dict[str, RouteMetrics]


class Slice(BaseModel):
    """The next clicks whose user, or whose label's item, had so many events."""

    model_config = ConfigDict(populate_by_name=True)

    at_least: int = Field(alias="from")
    below: int | None
    requests: int
    ndcg: dict[ListName, float]


class RankerSummary(BaseModel):
    rows: int
    trees: int
    metric: str
    curves: dict[str, list[float]]  # that metric after each round, on train and on valid
    gain: dict[str, float]  # each feature's share, the largest first


Orderer = Literal["order_shown", "item_rate", "popularity", "score"]


class OrderMetrics(BaseModel):
    """Of one way to order given lists. A measure is None where it does not apply."""

    auc: float | None
    gauc: float | None
    ndcg: float | None = None
    log_loss: float | None = None


class CalibrationBin(BaseModel):
    predicted: float
    observed: float


class PositionEffect(BaseModel):
    """Of the positions from this one to the next that is listed."""

    position: int
    click_rate: float
    odds_ratio: float  # what the position alone does to the odds of a click, beside an average one


class RerankerMetrics(BaseModel):
    """On the test lists: those that were shown, or else each request's positives among random items."""

    are_shown: bool
    lists: int
    items: int
    orders: dict[Orderer, OrderMetrics]
    calibration: list[CalibrationBin] = []  # tenths of the impressions
    positions: list[PositionEffect] = []
    gain: dict[str, float]  # each feature's share, the largest first


class SimilarMetrics(BaseModel):
    """How often `similar` for a user's last item held what they took next, beside going by shared users alone."""

    requests: int
    hit_rate: float
    by_users_alone: float


class Span(BaseModel):
    events: int
    first: str  # in ISO 8601
    last: str


class LogSummary(Span):
    positives: int
    users: int
    items: int
    parts: dict[str, Span]  # train, valid and test
    new_users: int | None = None  # whose first positive lies in test; older releases did not count them
    new_items: int | None = None  # likewise


class Report(BaseModel):
    test: dict[RequestKind, Metrics]
    by_user_events: list[Slice]
    by_item_events: list[Slice]
    ranker: RankerSummary
    similar: dict[Literal["rare", "popular"], SimilarMetrics] = {}  # by how many events the one item had
    reranker: RerankerMetrics | None = None
    decisions: Decisions
    dropped_routes: list[str]
    route_descriptions: dict[str, str] = {}
    feature_meanings: dict[str, str] = {}
    data: LogSummary
    settings: dict[str, Any]  # as they were written then, whatever settings there are now
    test_set: str  # equal for two releases that were tested on the same requests
    _page: Path | None = PrivateAttr(None)

    def with_page(self, page: Path) -> Self:
        self._page = page
        return self

    def _repr_html_(self) -> str | None:
        return inline(self._page) if self._page else None

    def frames(self) -> dict[str, "pd.DataFrame"]:
        """The figures as tables: lists, funnel, routes, features, by_user_events, by_item_events, similar and score."""
        import pandas as pd

        tests, reranker = self.test.items(), self.reranker
        rows: dict[str, list[dict[str, Any]]] = {
            "lists": [
                {"kind": kind, "list": name, "requests": test.requests, **one.row()}
                for kind, test in tests
                for name, one in test.lists.items()
            ],
            "funnel": [{"kind": kind, **dict(test.funnel), "auc": test.auc, "gauc": test.gauc} for kind, test in tests],
            "routes": [
                {"kind": kind, "route": name, **dict(one)} for kind, test in tests for name, one in test.routes.items()
            ],
            "features": [
                {"feature": name, "gain": gain, "meaning": self.feature_meanings.get(name, "")}
                for name, gain in self.ranker.gain.items()
            ],
            "by_user_events": [one.model_dump(exclude={"ndcg"}) | one.ndcg for one in self.by_user_events],
            "by_item_events": [one.model_dump(exclude={"ndcg"}) | one.ndcg for one in self.by_item_events],
            "similar": [{"items": name, **dict(one)} for name, one in self.similar.items()],
            "score": [{"order": name, **dict(one)} for name, one in (reranker.orders if reranker else {}).items()],
        }
        return {name: pd.DataFrame(table) for name, table in rows.items()}

    @property
    def headline(self) -> Metrics:
        return self.test["next_click"]

    @property
    def ndcg(self) -> Interval:
        """Of the served lists, for the next click."""
        return self.headline.lists["served"].ndcg


def inline(page: Path) -> str:
    """For a notebook. In a frame of its own, the page's styles leave the notebook's alone."""
    frame = '<iframe title="Report" sandbox style="width: 100%; height: 45rem; border: 0" srcdoc="{}"></iframe>'
    return frame.format(html.escape(page.read_text("utf-8")))
