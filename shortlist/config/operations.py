"""Settings of a running system. They come from the workspace, not the release, so they need no retraining."""

import re
from typing import Annotated, Literal, Self

from pydantic import ByteSize, Field, StringConstraints, field_validator, model_validator

from shortlist.config.section import Section


class RulesConfig(Section):
    blocklist: tuple[Annotated[str, Field(coerce_numbers_to_str=True)], ...] = ()
    variety: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    max_genre_run: Literal["auto"] | Annotated[int, Field(ge=0)] = "auto"
    near_copies: int = Field(5, ge=0, le=10)  # the most items with nearly the same words in any ten; 0 for no limit


class StoreConfig(Section):
    redis_url: str | None = Field(None, pattern=r"^(rediss?|unix)://", repr=False)
    namespace: str = Field("shortlist", pattern=r"^[\w-]+$")
    role: Literal["writer", "reader"] = "writer"
    slow_seconds: float = Field(0.1, gt=0)  # a Redis that keeps taking longer over one row counts as down


class ServingConfig(Section):
    log_lists: bool = False
    count_served: bool = True  # whether a logged list counts as shown, where the caller does not say what was seen
    explore: float = Field(0, ge=0, le=0.5)  # the share of the slots that go to a random candidate
    keep_days: float = Field(90, gt=0, le=36_500)  # of served lists and recorded impressions
    allowed_hosts: tuple[Annotated[str, StringConstraints(to_lower=True)], ...] = ()  # of a proxy in front of loopback
    keep_releases: int = Field(5, ge=2)

    @model_validator(mode="after")
    def _exploration_is_logged(self) -> Self:
        if self.explore and not self.log_lists:
            raise ValueError("nothing is learnt from `explore` unless lists are logged, so set `log_lists = true`")
        return self


class StatusConfig(Section):
    """Beyond any of these, `shortlist status` exits with 1."""

    max_age_days: float = Field(7, gt=0)
    max_silence_hours: float | None = Field(None, gt=0)  # by default, from the longest silence in the log
    max_unseen_share: float = Field(0.25, gt=0, le=1)
    max_drifted_gain: float = Field(0.4, gt=0, le=1)


class ComputeConfig(Section):
    workers: int | None = Field(None, ge=1)
    memory: ByteSize | None = Field(None, gt=0)  # such as "12GB"; by default, what the machine or container has
    ray_address: str | None = None

    @field_validator("ray_address")
    @classmethod
    def _joins_a_cluster(cls, address: str | None) -> str | None:
        """Given "local" or nothing, Ray would start a cluster. A ray:// client is on no node, so it shares no disk."""
        if address is not None and not re.fullmatch(r"auto|([\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}", address):
            raise ValueError('run on a node of the cluster, and give "auto" or its head as HOST:PORT')
        return address
