"""Placements: named defaults for a request, one for each place where lists are shown."""

from collections.abc import Mapping
from typing import Any, TypeVar

from shortlist.config import CONFIG_FILE, suggestion
from shortlist.errors import InputError
from shortlist.io.names import quoted
from shortlist.request import Request

AnyRequest = TypeVar("AnyRequest", bound=Request)

OF_ONE_CALL = ("user_id", "visitor_id", "history", "timestamp", "placement", "release")
MERGED = ("filters", "max_per", "context")  # by attribute, so that a page's own filter does not undo "in stock"


def check_placements(settings: Mapping[str, Mapping[str, Any]]) -> dict[str, Request]:
    """Each as the request that it would make by itself."""
    placements = {}
    for name, fields in settings.items():
        try:
            if personal := [field for field in OF_ONE_CALL if field in fields]:
                raise InputError(f"`{personal[0]}` belongs to one call. Leave it out.")
            placements[name] = Request.of(**fields)
        except InputError as error:
            raise in_placement(name, error) from None
    return placements


def in_placement(name: str, error: InputError) -> InputError:
    return InputError(f"{CONFIG_FILE}, [placements.{name}]: {error}")


def with_placement(request: AnyRequest, placements: Mapping[str, Request]) -> AnyRequest:
    if request.placement is None:
        return request
    require_placement(request.placement, placements)
    return with_defaults(request, placements[request.placement])


def require_placement(name: str, placements: Mapping[str, object]) -> None:
    if name not in placements:
        hint = suggestion(name, placements) if placements else f"Add it under [placements] in {CONFIG_FILE}."
        raise InputError(f"There is no placement {quoted(name)}. {hint}")


def with_defaults(request: AnyRequest, defaults: Request) -> AnyRequest:
    """The request's own fields win. Those that mean nothing to its kind are passed over."""
    update: dict[str, Any] = {}
    for field in defaults.model_fields_set - request.unused:
        if field in MERGED:
            update[field] = getattr(defaults, field) | getattr(request, field)
        elif field == "exclude":
            update[field] = defaults.exclude + request.exclude
        elif field not in request.model_fields_set:
            update[field] = getattr(defaults, field)
    if request.seen == "only":  # which no new item is
        update.pop("new_items", None)
    elif request.new_items and update.get("seen") == "only":
        del update["seen"]
    merged = request.model_copy(update=update)
    merged.check()
    return merged
