"""What a caller asks for. It is checked here, once, whether it comes from Python or over HTTP."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from shortlist import clock
from shortlist.columns import ITEM, TIME
from shortlist.config import suggestion
from shortlist.config.inputs import MAX_CONTEXT
from shortlist.errors import InputError
from shortlist.fields import Field as ContextField
from shortlist.io.ids import id_text
from shortlist.io.names import printable, quoted, slug
from shortlist.io.tables import to_arrow
from shortlist.io.times import time_column
from shortlist.rules.filters import Condition

MAX_K, MAX_OFFSET, MAX_EXPLAINED = 1000, 5000, 100
MAX_HISTORY, MAX_CANDIDATES, MAX_EXCLUDED, MAX_FILTERS = 1000, 2000, 10_000, 20
MAX_CART, MAX_PINS, MAX_NEW_ITEMS, MAX_CAPS, MAX_BOOSTS = 100, 20, 20, 5, 10
MAX_CONTEXT_LENGTH = 200  # characters in one value
FILTER_HINT = 'Write each as in {"genres": {"any_of": ["Drama"]}}, with any_of, all_of, none_of, at_least or at_most'
_UNION_BRANCHES = ("str", "int", "float", "bool", "list[")  # pydantic puts these into a fault's place

_known_id = lru_cache(maxsize=2**16)(id_text)  # the same ids are named again and again


def _id(value: Any) -> str:
    try:
        return _known_id(value) if type(value) is str else id_text(value)
    except InputError as error:
        raise ValueError(str(error).removesuffix(".")) from None  # pydantic then adds the place


def _plain_number(value: Any) -> Any:
    return value.item() if isinstance(value, np.integer) else value


def _microseconds(timestamp: Any) -> int:
    time = None
    if not isinstance(timestamp, Mapping | list | bool):
        (time,) = time_column(to_arrow([{TIME: timestamp}])[TIME], now=clock.now()).cast(pa.int64()).to_pylist()
    if time is None:
        raise InputError(f"`timestamp` must be a datetime, ISO 8601 text or epoch time, not {quoted(timestamp)}.")
    return int(time)


def _context_value(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is not None and not isinstance(value, str | int | float):
        raise ValueError("give text, a number, true or false")
    if (isinstance(value, int) and abs(value) > 2**63) or len(str(value)) > MAX_CONTEXT_LENGTH:
        raise ValueError(f"give at most {MAX_CONTEXT_LENGTH} characters, or a 64-bit number")
    return value


def _context_entry(entry: Any) -> Any:
    """One value for the request, or one for each of some items."""
    if not isinstance(entry, Mapping):
        return _context_value(entry)
    if len(entry) > MAX_CANDIDATES:
        raise ValueError(f"give values for at most {MAX_CANDIDATES:,} items")
    return {_id(item): _context_value(value) for item, value in entry.items()}


Id = Annotated[str, BeforeValidator(_id, json_schema_input_type=str | float)]
Candidate = Annotated[str, BeforeValidator(_id, json_schema_input_type=str | float | dict[str, Any])]
Microseconds = Annotated[int, BeforeValidator(_microseconds, json_schema_input_type=str | float)]
Attribute = Annotated[str, AfterValidator(lambda name: slug(printable(name)))]
Scalar = str | float | bool | None
ContextEntry = Annotated[Any, BeforeValidator(_context_entry, json_schema_input_type=Scalar | dict[str, Scalar])]
Count = Annotated[int, Field(strict=True, ge=1, le=MAX_K), BeforeValidator(_plain_number)]
Offset = Annotated[int, Field(strict=True, ge=0, le=MAX_OFFSET), BeforeValidator(_plain_number)]


Position = Annotated[int, Field(strict=True, ge=1, le=MAX_K + MAX_OFFSET), BeforeValidator(_plain_number)]
Filters = Annotated[dict[Attribute, Condition], Field(max_length=MAX_FILTERS)]
Seen = Literal["exclude", "only", "allow"]


class Boost(BaseModel):
    """Multiplies the odds of the items that pass `filters` by `by`.

    With `number`, the item with that attribute's highest value gets the whole factor, and the lowest none of it.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    by: float = Field(ge=0.001, le=1000)
    filters: Filters = Field(default_factory=dict)
    number: Attribute | None = None

    @model_validator(mode="after")
    def _tells_items_apart(self) -> Self:
        if not (self.filters or self.number):
            raise ValueError("give `filters`, `number` or both, or every item gets the same boost")
        return self


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, Mapping | Boost) else value


def _by_position(pins: Any) -> Any:
    """A plain list fills the first positions."""
    if not isinstance(pins, list | tuple):
        return pins
    if len(pins) > MAX_PINS:
        raise ValueError(f"give at most {MAX_PINS} items")
    return {item: position for position, item in enumerate(dict.fromkeys(map(_id, pins)), start=1)}


Boosts = Annotated[list[Boost], BeforeValidator(_as_list, json_schema_input_type=Boost | list[Boost])]
Pins = Annotated[
    dict[Id, Position], BeforeValidator(_by_position, json_schema_input_type=list[str | float] | dict[str, int])
]


def _describe_body(schema: dict[str, Any], kind: type["Request"]) -> None:
    schema["properties"] = {name: field for name, field in schema["properties"].items() if name not in kind.unused}


class Request(BaseModel):
    """The best items for a user or a visitor."""

    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=_describe_body)
    unused: ClassVar[frozenset[str]] = frozenset()  # the fields that mean nothing to this kind of request

    user_id: Id | None = None
    history: list[Id] | None = Field(
        default=None, max_length=MAX_HISTORY, description="In place of `user_id`: a visitor's items, oldest first."
    )
    visitor_id: Id | None = Field(
        default=None, description="In place of `user_id`: keeps a visitor in one arm of an experiment."
    )
    timestamp: Microseconds | None = Field(
        default=None, description="ISO 8601 or epoch time. By default, the newest event's."
    )
    context: dict[Attribute, ContextEntry] = Field(
        default_factory=dict,
        max_length=MAX_CONTEXT,
        description="Any of the fields of `events.context`. One that describes an item takes a value for each item id.",
    )
    k: Count = 10
    offset: Offset = 0
    exclude: list[Id] = Field(default_factory=list, max_length=MAX_EXCLUDED)
    filters: Filters = Field(default_factory=dict, description="By item attribute.")
    cart: list[Id] = Field(
        default_factory=list, max_length=MAX_CART, description="Asks for what goes with these items."
    )
    seen: Seen | None = Field(
        default=None, description="What to do with the user's own items. By default, as `events.repeats` says."
    )
    max_per: dict[Attribute, Count] = Field(
        default_factory=dict, max_length=MAX_CAPS, description="The most items with one value of an attribute."
    )
    boost: Boosts = Field(default_factory=list, max_length=MAX_BOOSTS)
    pin: Pins = Field(
        default_factory=dict,
        max_length=MAX_PINS,
        description="Items for the first positions, or a position from 1 for each.",
    )
    new_items: Annotated[int, Field(strict=True, ge=0, le=MAX_NEW_ITEMS), BeforeValidator(_plain_number)] = Field(
        default=0, description="How many of the first `k` slots go to new items."
    )
    placement: str | None = Field(
        default=None, max_length=MAX_CONTEXT_LENGTH, description="Names defaults for these fields in shortlist.toml."
    )
    release: str | None = Field(
        default=None,
        max_length=MAX_CONTEXT_LENGTH,
        description="The id of a release to ask in place of the served one. The list is not logged, and takes no part "
        "in an experiment.",
    )
    explain: bool = Field(default=False, description=f"Adds the reasons, for at most {MAX_EXPLAINED} items.")

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """From a Python caller's arguments, of which None means the default. A fault is an `InputError`."""
        try:
            return cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            raise InputError(describe_fault(error.errors()[0])) from None

    @property
    def size(self) -> int:
        """The most items that the answer can have."""
        return self.k

    @property
    def person(self) -> str | None:
        """The id of the user or the visitor."""
        return self.visitor_id if self.user_id is None else self.user_id

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        self.check()
        return self

    def check(self) -> None:
        """Raises `InputError` where two fields contradict each other."""
        if self.unused and (given := self.unused & self.model_fields_set):
            raise InputError(f"`{min(given)}`: there is no such field in this kind of request.")
        if self.user_id is not None and self.history is not None:
            raise InputError("Give `user_id` or `history`, not both. Record a known user's events instead.")
        if self.user_id is not None and self.visitor_id is not None:
            raise InputError("Give `user_id` or `visitor_id`, not both. Once a visitor signs in, give `user_id` alone.")
        if len(set(self.pin.values())) < len(self.pin):
            raise InputError("`pin` gives two items one position. Give each its own.")
        if self.new_items and self.seen == "only":
            raise InputError('`new_items` cannot act with `seen` = "only". Leave one of them out.')
        if self.explain and self.size > MAX_EXPLAINED:
            raise InputError(f"`explain` covers at most {MAX_EXPLAINED} items, not {self.size:,}. Ask for fewer.")


class ScoreRequest(Request):
    """The caller's own candidates, ranked for a user or a visitor."""

    unused = frozenset({"k", "offset", "exclude", "filters", "seen", "max_per", "boost", "pin", "new_items"})

    items: list[Candidate] = Field(
        max_length=MAX_CANDIDATES,
        description="Each is an id, or an object with `item_id` and its fields of the context.",
    )

    @model_validator(mode="before")
    @classmethod
    def _move_values_to_the_context(cls, body: Any) -> Any:
        items = body.get("items") if isinstance(body, dict) else None
        if not isinstance(items, list | tuple) or len(items) > MAX_CANDIDATES or dict not in map(type, items):
            return body
        values: dict[str, dict[str, Any]] = {}
        for at, entry in enumerate(items):
            if isinstance(entry, dict):
                if ITEM not in entry:
                    raise InputError(f"`items.{at}` has no `{ITEM}`. Give it one.")
                for name in entry.keys() - {ITEM}:
                    values.setdefault(name, {})[id_text(entry[ITEM])] = entry[name]
        context = body.get("context", {})
        if isinstance(context, Mapping) and (twice := values.keys() & context.keys()):
            raise InputError(f"{quoted(min(twice))} stands in `context` and in `items`. Give it in one place.")
        ids = [entry[ITEM] if isinstance(entry, dict) else entry for entry in items]
        return body | {"items": ids, "context": {**context, **values} if isinstance(context, Mapping) else context}

    @property
    def size(self) -> int:
        return len(self.items)


class SimilarRequest(Request):
    """The items most like one item."""

    unused = frozenset({"user_id", "visitor_id", "history", "timestamp", "context", "cart", "seen", "new_items"})

    item_id: Id


def check_context(declared: Sequence[ContextField], context: Mapping[str, Any]) -> None:
    """A request may leave any field out, but may not bring one that the release has never heard of."""
    known = {field.name: field for field in declared}
    for name, entry in context.items():
        if name not in known:
            hint = suggestion(name, known) if known else "List it under `events.context` in shortlist.toml, and train."
            raise InputError(f"`context.{name}`: this release has no such field. {hint}")
        if entry is not None and known[name].per_item != isinstance(entry, dict):
            as_mapping = 'describes an item, so give it for each, as in {"ITEM_ID": VALUE} or in the items of `score`'
            fault = as_mapping if known[name].per_item else "describes the request, so give one value under `context`"
            raise InputError(f"`context.{name}` {fault}.")


def describe_fault(fault: Mapping[str, Any]) -> str:
    """One of pydantic's errors as a sentence that names the place."""
    place, message = list(map(str, fault["loc"])), fault["msg"]
    if fault["type"] == "extra_forbidden":
        message = "there is no such field"
    elif fault["type"] == "value_error":
        message = str(fault["ctx"]["error"])
    elif fault["type"] == "list_type":
        message = "it must be a list"
    elif len(place) > 1 and place[-1].startswith(_UNION_BRANCHES):
        place, message = place[:-1], "give text or a number"
    hint = f" {FILTER_HINT}." if place[:1] == ["filters"] else ""
    return f"`{'.'.join(place)[:200]}`: {message}.{hint}"
