"""Who may call the service: on loopback anyone on this machine, elsewhere only the holder of a key."""

import hmac
import ipaddress
import os
from dataclasses import dataclass, field
from typing import Annotated, Literal

from fastapi import APIRouter, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException

from shortlist.errors import InputError
from shortlist.serving.http.bodies import ErrorReply

READ_KEY, WRITE_KEY = "SHORTLIST_READ_KEY", "SHORTLIST_WRITE_KEY"
SHORTEST_KEY = 16
MAKE_A_KEY = "Make one with `openssl rand -hex 32`."


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    read_key: str | None = field(default=None, repr=False)
    write_key: str | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls, host: str) -> "Access":
        return cls(host, os.environ.get(READ_KEY), os.environ.get(WRITE_KEY))

    def __post_init__(self) -> None:
        for name, key in ((READ_KEY, self.read_key), (WRITE_KEY, self.write_key)):
            if key is not None and (len(key) < SHORTEST_KEY or not all("!" <= char <= "~" for char in key)):
                raise InputError(f"{name} must be {SHORTEST_KEY} or more ASCII characters, with no space. {MAKE_A_KEY}")
        if self.read_key and self.read_key == self.write_key:
            raise InputError(f"{READ_KEY} and {WRITE_KEY} are the same, so every reader could write. {MAKE_A_KEY}")
        if not self.is_loopback and not self.has_keys:
            raise InputError(
                f"Other machines can reach {self.host!r}, so serving there needs an API key. Set {READ_KEY}, and "
                f"{WRITE_KEY} to allow writes. {MAKE_A_KEY}"
            )

    @property
    def has_keys(self) -> bool:
        return bool(self.read_key or self.write_key)

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def require(self, to_write: bool, given: str) -> None:
        """The write key also reads."""
        reads, writes = (
            key is not None and hmac.compare_digest(given.strip().encode(), key.encode())
            for key in (self.read_key, self.write_key)
        )
        if not (reads or writes):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if to_write and not writes:
            raise HTTPException(403, f"This key only reads. Writing needs the one in the server's {WRITE_KEY}.")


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
