"""The JSON that comes in and goes out. Requests are checked against these; replies are only described by them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from shortlist.rules.filters import Condition
from shortlist.serving import limits
from shortlist.serving.answers import Explanation, Listing, SampledUser, Source, Trace

TextOrNumber = StrictStr | StrictInt | StrictFloat
Cell = TextOrNumber | StrictBool | list[TextOrNumber] | None
Row = Annotated[dict[str, Cell], Field(max_length=limits.MAX_FIELDS)]
Rows = Annotated[list[Row], Field(max_length=limits.MAX_ROWS)]


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [body]})


class _ForSomeone(BaseModel):
    user_id: TextOrNumber | None = None
    history: list[TextOrNumber] | None = Field(
        None, max_length=limits.MAX_HISTORY, description="In place of `user_id`: a visitor's items, oldest first."
    )
    timestamp: TextOrNumber | None = Field(None, description="ISO 8601 or epoch time. By default, the newest event's.")
    explain: StrictBool = Field(False, description=f"Adds the reasons, for at most {limits.MAX_EXPLAINED} items.")


class _ForAList(BaseModel):
    k: StrictInt = Field(10, ge=1, le=limits.MAX_K)
    exclude: list[TextOrNumber] = Field([], max_length=limits.MAX_EXCLUDED)
    filters: dict[str, Condition] = Field({}, max_length=limits.MAX_FILTERS, description="By item attribute.")


class RecommendRequest(_ForAList, _ForSomeone):
    model_config = _example(user_id="42", k=10)
    offset: StrictInt = Field(0, ge=0, le=limits.MAX_OFFSET)


class ScoreRequest(_ForSomeone):
    model_config = _example(user_id="42", items=["50", "181"])
    items: list[TextOrNumber] = Field(max_length=limits.MAX_CANDIDATES)


class SimilarRequest(_ForAList):
    model_config = _example(item_id="50", k=10)
    item_id: TextOrNumber


class EventsRequest(BaseModel):
    model_config = _example(events=[{"user_id": "42", "item_id": "50", "event_id": "click-1"}])
    events: Rows = Field(
        description="Each has `user_id` and `item_id`, and may have `timestamp`, `rating`, `event_type`, `quantity`, "
        "`event_id` and `request_id`. The log's own column names work too."
    )


class ItemsRequest(BaseModel):
    model_config = _example(items=[{"item_id": "50", "hidden": False}])
    items: Rows = Field(description="Each has `item_id`, and any of `title`, `hidden` and the attributes.")


class UsersRequest(BaseModel):
    model_config = _example(users=[{"user_id": "42"}])
    users: Rows = Field(description="Each has `user_id`, and any of the attributes.")


class Reply(BaseModel):
    release: str
    request_id: str


class Entry(BaseModel):
    item_id: str
    score: float
    title: str | None
    explanation: Explanation | None = None


class ListReply(Reply):
    source: Source
    items: list[Entry]
    trace: Trace | None = None


class ItemsReply(Reply):
    items: list[Listing]


class UsersReply(Reply):
    users: list[SampledUser]


class EventsReply(Reply):
    recorded: int
    duplicates: int
    ignored: list[str] = Field(description="Fields that mean nothing to this release, and were not kept.")


class ChangesReply(Reply):
    changed: int


class ReadyReply(Reply):
    store: Literal["up", "behind", "down"] = Field(
        description="While it is behind, lists lack the latest events. While it is down, they are fallbacks, and "
        "writes are refused. Hidden items stay hidden throughout."
    )


class ErrorReply(Reply):
    detail: str
