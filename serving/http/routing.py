"""Routers whose endpoints need a key, and describe their refusals in the OpenAPI document."""

from typing import Annotated, Literal

from fastapi import APIRouter, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from shortlist.serving.http.access import Access
from shortlist.serving.http.bodies import ErrorReply

BEARER = HTTPBearer(scheme_name="key", auto_error=False)
REFUSALS = {
    400: "The Host header is not allowed, or the body cannot be read.",
    401: "The API key is missing or wrong.",
    403: "The API key only reads.",
    404: "There is no such item or path.",
    413: "The body is too large.",
    422: "The request is wrong. Nothing was changed.",
    503: "A store is down, the disk is full, or this instance only reads.",
}


def router_for(access: Access, right: Literal["read", "write"] | None, tag: str) -> APIRouter:
    """Without `right`, the endpoints are open to all."""

    async def check_key(given: Annotated[HTTPAuthorizationCredentials | None, Security(BEARER)]) -> None:
        access.require(right == "write", given.credentials if given else "")

    statuses = [status for status in REFUSALS if status != 403 or right == "write"] if right else [400]
    return APIRouter(
        tags=[tag],
        dependencies=[Security(check_key)] if right and access.has_keys else [],
        responses={status: {"model": ErrorReply, "description": REFUSALS[status]} for status in statuses},
        generate_unique_id_function=lambda route: route.name,
    )
