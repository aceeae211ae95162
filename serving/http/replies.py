"""Replies, and the one shape that every failure takes."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from shortlist.errors import InputError, ShortlistError, UnknownItemError
from shortlist.io.names import printable
from shortlist.request import describe_fault
from shortlist.serving.answers import new_request_id
from shortlist.serving.http.logs import log

FAILURES = (ShortlistError, OSError, HTTPException, RequestValidationError)


@dataclass(slots=True)
class Exchange:
    """What the headers, the log line and the metrics say of one request. It travels in the ASGI scope."""

    release: str
    request_id: str = field(default_factory=new_request_id)
    status: int = 500


def reply(request: Request, body: Mapping[str, Any], status: int = 200, **headers: str) -> Response:
    """A list names its own release and request id, and the headers then follow it."""
    exchange: Exchange = request.scope["exchange"]
    content = {"release": exchange.release, "request_id": exchange.request_id, **body}
    exchange.release, exchange.request_id = content["release"], content["request_id"]
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


async def refusal(request: Request, error: Exception) -> Response:
    headers: Mapping[str, str] = {}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers or {}
    elif isinstance(error, RequestValidationError):
        status, detail = 422, _invalid(error)
    elif isinstance(error, InputError):
        status, detail = 404 if isinstance(error, UnknownItemError) else 422, str(error)
    else:
        status, detail, headers = 503, str(error), {"Retry-After": "1"}
        if isinstance(error, OSError):
            detail = f"The server cannot use its disk: {os.strerror(error.errno or 0)}. Correct that, then try again."
        log.warning("%s", error, extra={"fields": {"request_id": request.scope["exchange"].request_id}})
    return reply(request, {"detail": printable(detail)}, status, **headers)


def _invalid(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    if isinstance(error.body, bytes) or fault["loc"] == ("body",):
        return "The body must be a JSON object, sent with `Content-Type: application/json`."
    if fault["type"] == "json_invalid":
        return f"The body is not valid JSON: {fault['ctx']['error']} at character {fault['loc'][-1]}."
    return f"{describe_fault(fault | {'loc': fault['loc'][1:]})} /docs describes every field."
