"""What every request passes through: the Host check and the size limit on the way in, the record on the way out."""

import re
from time import perf_counter

from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shortlist.serving.http.bodies import MAX_BODY_BYTES
from shortlist.serving.http.logs import log
from shortlist.serving.http.replies import Exchange, refusal
from shortlist.serving.http.service import Service

PORT = re.compile(r":\d+$")
TOO_LARGE = f"The body is over the limit of {MAX_BODY_BYTES:,} bytes. Send less at a time."
UNLOGGED = ("GET /health", "GET /ready", "GET /metrics")


class Middleware:
    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service
        access = service.access
        self._local_names = {"localhost", "127.0.0.1", "::1", access.host} if access.is_loopback else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start = perf_counter()
        self._service.start_watching()
        exchange = scope["exchange"] = Exchange(self._service.recommender.release)

        async def send_stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", exchange.request_id.encode()),
                    (b"x-release", exchange.release.encode()),
                    (b"x-content-type-options", b"nosniff"),
                ]
            await send(message)

        try:
            if objection := self._objection(dict(scope["headers"])):
                await (await refusal(Request(scope), objection))(scope, receive, send_stamped)
            else:
                await self._app(scope, _limited(receive), send_stamped)
        finally:
            self._record(_route_of(scope), exchange, perf_counter() - start)
        return None

    def _objection(self, headers: dict[bytes, bytes]) -> HTTPException | None:
        # Any web page can point its own name at 127.0.0.1, and would then count as this service's origin.
        host = PORT.sub("", headers.get(b"host", b"").decode("latin-1")).strip("[]").lower()
        allowed = self._service.manager.settings.serving.allowed_hosts
        if self._local_names and host not in self._local_names and host not in allowed:
            return HTTPException(400, "Unknown Host header. Use localhost, or list it in `serving.allowed_hosts`.")
        return HTTPException(413, TOO_LARGE) if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES else None

    def _record(self, route: str, exchange: Exchange, seconds: float) -> None:
        self._service.metrics.count_request(route, exchange.status, seconds)
        if route not in UNLOGGED:
            fields = {"status": exchange.status, "ms": round(seconds * 1000, 2), "request_id": exchange.request_id}
            log.info(route, extra={"fields": fields | {"release": exchange.release}})


def _route_of(scope: Scope) -> str:
    """The endpoint's pattern and never the path, which may hold a user's id."""
    route = scope.get("route")
    is_endpoint = isinstance(route, APIRoute) and route.include_in_schema and scope["method"] in (route.methods or ())
    return f"{scope['method']} {scope['route'].path_format}" if is_endpoint else "other"


def _limited(receive: Receive) -> Receive:
    """A body that comes in chunks does not state its size."""
    size = 0

    async def receive_some() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > MAX_BODY_BYTES:
            raise HTTPException(413, TOO_LARGE)
        return message

    return receive_some
