"""The JSON of writes, which is checked against these, and of replies, which is only described by them."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from shortlist.serving.answers import Explanation, ListedRelease, Listing, SampledUser, Source, Trace
from shortlist.serving.health import StoreState

MAX_BODY_BYTES, MAX_ROWS, MAX_FIELDS = 2**20, 5000, 100

TextOrNumber = StrictStr | StrictInt | StrictFloat
Cell = TextOrNumber | StrictBool | list[TextOrNumber] | None
Fields = Annotated[dict[str, Cell], Field(max_length=MAX_FIELDS)]
Event = Annotated[dict[str, Cell | Fields], Field(max_length=MAX_FIELDS)]
Table = Annotated[list[Fields], Field(max_length=MAX_ROWS)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class EventsRequest(Body):
    events: list[Event] = Field(
        max_length=MAX_ROWS,
        description="Each has `user_id` and `item_id`, and may have `timestamp`, `rating`, `event_type`, `quantity`, "
        "`event_id`, `request_id`, `position`, the columns of `events.labels`, "
        "and the fields of `events.context`, alone or under `context`. The log's own column names work too.",
    )


class ItemsRequest(Body):
    items: Table = Field(description="Each has `item_id`, and any of `title`, `hidden` and the attributes.")


class UsersRequest(Body):
    users: Table = Field(description="Each has `user_id`, and any of the attributes.")


class Reply(BaseModel):
    release: str
    request_id: str


class Entry(BaseModel):
    item_id: str
    score: float
    probability: float | None = Field(
        description="Of a click if the item is shown. Null without impressions to learn from."
    )
    title: str | None
    explanation: Explanation | None = None


class ListReply(Reply):
    source: Source
    items: list[Entry]
    trace: Trace | None = None
    arm: str | None = Field(
        None, description="In an experiment. If the source is `external`, show your own recommender's list."
    )
    degraded: list[str] = Field(
        [], description="Custom views whose store is down. The list has their last item values, and not the user's."
    )


class ItemsReply(Reply):
    items: list[Listing]


class UsersReply(Reply):
    users: list[SampledUser]


class ReleasesReply(Reply):
    releases: list[ListedRelease]


class PlacementsReply(Reply):
    placements: dict[str, dict[str, Any]]


class EventsReply(Reply):
    recorded: int
    duplicates: int
    ignored: list[str] = Field(description="Fields that mean nothing to this release, and were not kept.")


class ChangesReply(Reply):
    changed: int


class ErasureReply(Reply):
    out_of_reach: list[str] = Field(description="Where your custom views may still hold the user. Delete them there.")


class ReadyReply(Reply):
    store: StoreState = Field(
        description="While it is behind, lists lack the latest events. While it is down, they are fallbacks, and "
        "writes are refused. Hidden items stay hidden throughout."
    )


class ErrorReply(Reply):
    detail: str
