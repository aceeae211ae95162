"""What a release's report.json holds: its metrics on the test period, and what it was trained on."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from shortlist.config.model import Decisions
from shortlist.metrics import Interval

RequestKind = Literal["next_click", "return_visit", "new_user", "new_to_you", "cart", "anonymous_cart"]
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
    """The requests whose user, or whose label's item, had so many events."""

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


class Report(BaseModel):
    test: dict[RequestKind, Metrics]
    by_user_events: list[Slice]
    by_item_events: list[Slice]
    ranker: RankerSummary
    similar: dict[Literal["rare", "popular"], SimilarMetrics] = {}  # by how many events the one item had
    reranker: RerankerMetrics | None = None
    decisions: Decisions
    dropped_routes: list[str]
    data: LogSummary
    settings: dict[str, Any]  # as they were written then, whatever settings there are now
    test_set: str  # equal for two releases that were tested on the same requests

    @property
    def headline(self) -> Metrics:
        return self.test["next_click"]

    @property
    def ndcg(self) -> Interval:
        """Of the served lists, for the next click."""
        return self.headline.lists["served"].ndcg
