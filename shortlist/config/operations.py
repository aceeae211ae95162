"""Settings of a running system. They come from the workspace, not the release, so they need no retraining."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field, StringConstraints

from shortlist.config.section import Section


class RulesConfig(Section):
    blocklist: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = ()
    variety: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    max_genre_run: Literal["auto"] | Annotated[int, Field(ge=0)] = "auto"


class StoreConfig(Section):
    redis_url: str | None = Field(None, pattern=r"^(rediss?|unix)://", repr=False)
    namespace: str = Field("shortlist", pattern=r"^[\w-]+$")
    role: Literal["writer", "reader"] = "writer"
    slow_seconds: float = Field(0.1, gt=0)  # a Redis that keeps taking longer over one row counts as down


class ServingConfig(Section):
    log_lists: bool = False
    allowed_hosts: tuple[Annotated[str, StringConstraints(to_lower=True)], ...] = ()  # of a proxy in front of loopback
    keep_releases: int = Field(5, ge=2)


class ComputeConfig(Section):
    workers: int | None = Field(None, ge=1)
    memory: ByteSize | None = Field(None, gt=0)  # such as "12GB"; by default, what the machine or container has
    ray_address: str | None = None
