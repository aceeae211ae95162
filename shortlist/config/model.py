"""Settings that shape a release: the split, recall and the ranker."""

from collections.abc import Collection
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from shortlist.config.section import Section


def _in_utc(when: datetime | date) -> datetime:
    moment = when if isinstance(when, datetime) else datetime(when.year, when.month, when.day, tzinfo=UTC)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
Order = Literal["ranker", "recall", "most_bought", "popularity"]
# How `score` orders: as `recommend` would, by the reranker alone, by popularity, or as `recommend` would with the
# reranker placing the items that recall did not find.
Scoring = Literal["funnel", "reranker", "popularity", "both"]
Options = dict[str, float]
Weights = dict[str, Annotated[float, Field(ge=0)]]


def _with_extras(settings: Any, name: str) -> Any:
    """Appends `extra_<name>` to `<name>`, so that adding one entry does not mean retyping the recipe's list."""
    lists = [settings.get(key) for key in (name, f"extra_{name}")] if isinstance(settings, dict) else [None]
    if not all(isinstance(entries, list | tuple) for entries in lists):
        return settings
    return settings | {name: [*settings[name], *settings[f"extra_{name}"]]}


class Decisions(BaseModel):
    """What was settled on the valid period, once the ranker was fitted."""

    order: Order = "ranker"
    variety: float = 0
    max_genre_run: int = 0
    blend: float = 0  # the reranker's share of the log-odds by which `recommend` orders
    scoring: Scoring = "funnel"
    weights: dict[str, float] = {}  # of the features that the reranker adds to its trees
    calibration: tuple[float, float] | None = None  # the slope and intercept from the reranker's log-odds to a click's


class SplitConfig(Section):
    kind: Literal["time", "leave-one-out"] = "time"
    ties: Literal["together", "file"] = "together"
    valid_from: Moment | None = None
    test_from: Moment | None = None

    @property
    def ties_together(self) -> bool:
        return self.ties == "together"

    @property
    def uses_request_time(self) -> bool:
        return self.kind == "time"

    @model_validator(mode="after")
    def _valid_comes_first(self) -> Self:
        if self.valid_from and self.test_from and self.valid_from >= self.test_from:
            raise ValueError("valid_from must be earlier than test_from")
        return self


class ReplayConfig(Section):
    windows: int = Field(3, ge=1, le=10)
    requests: int = Field(60_000, ge=1)
    requests_per_user: int = Field(24, ge=1)
    held_out_requests: int = Field(8000, ge=1)
    negatives: int = Field(20, ge=1)
    carts: int = Field(9000, ge=0)
    impressions: int = Field(600_000, ge=1000)


class RecallConfig(Section):
    routes: tuple[str, ...] = Field(min_length=1)
    extra_routes: tuple[str, ...] = Field((), exclude=True)
    options: dict[str, Options] = Field(default_factory=dict)  # by route; what is set here is not searched
    weights: Weights = Field(default_factory=dict)  # by route; likewise
    return_weights: Weights = Field(default_factory=dict)  # in place of `weights`, for the first request of a visit
    adapt: bool = True
    candidates: int = Field(200, ge=10, le=2000)
    newcomers: int = Field(0, ge=0, le=100)  # candidates that each route by content may give to items without events
    fusion_offset: float = Field(60, gt=0)

    def weights_for(self, starts_visit: bool) -> Weights:
        return self.weights | self.return_weights if starts_visit else self.weights

    def without(self, routes: Collection[str]) -> Self:
        return self.model_copy(update={"routes": tuple(name for name in self.routes if name not in routes)})

    @model_validator(mode="before")
    @classmethod
    def _add_extra_routes(cls, settings: Any) -> Any:
        return _with_extras(settings, "routes")


class RankerConfig(Section):
    sampler: Literal["replay", "popularity"] = "replay"
    features: tuple[str, ...] = Field(min_length=1)
    extra_features: tuple[str, ...] = Field((), exclude=True)
    objective: Literal["softmax", "binary"] = "softmax"
    rounds: int = Field(250, ge=1)
    early_stop: int = Field(20, ge=1)
    learning_rate: float = Field(0.12, gt=0, le=1)
    leaves: int = Field(32, ge=2, le=64)
    rows_per_leaf: int = Field(100, ge=1)
    feature_fraction: float = Field(0.3, gt=0, le=1)
    bagging_fraction: float = Field(1, gt=0, le=1)
    bagging_every: int = Field(0, ge=0)
    bins: int = Field(63, ge=2, le=255)
    l2: float = Field(100, ge=0)

    @property
    def metric(self) -> str:
        """What stops training early."""
        return "auc" if self.objective == "binary" else "softmax_loss"

    @model_validator(mode="before")
    @classmethod
    def _add_extra_features(cls, settings: Any) -> Any:
        return _with_extras(settings, "features")
