"""`shortlist.toml`: a recipe's defaults, then the file, then `--set`."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from shortlist.columns import ITEM, USER
from shortlist.config.inputs import AttributesConfig, EventsConfig, FeaturesConfig
from shortlist.config.model import RankerConfig, RecallConfig, ReplayConfig, SplitConfig
from shortlist.config.operations import ComputeConfig, RulesConfig, ServingConfig, StatusConfig, StoreConfig
from shortlist.config.recipes import RECIPES
from shortlist.config.section import Section
from shortlist.errors import InputError

CONFIG_FILE = "shortlist.toml"
_SECRET = re.compile("@|://|password")  # an address may hold a password, so no message repeats one
MAX_PLACEMENTS = 200
OPERATIONAL = {"rules", "placements", "store", "serving", "status", "compute"}


class Config(Section):
    recipe: Literal["default", "quick", "thorough", "classic"] = "default"
    refit: bool = True
    seed: int = Field(42, ge=0, lt=2**31 - 1)
    events: EventsConfig
    items: AttributesConfig | None = None
    users: AttributesConfig | None = None
    features: FeaturesConfig = FeaturesConfig()
    split: SplitConfig = SplitConfig()
    replay: ReplayConfig = ReplayConfig()
    recall: RecallConfig
    ranker: RankerConfig
    rules: RulesConfig = RulesConfig()
    placements: dict[str, dict[str, Any]] = Field(default={}, max_length=MAX_PLACEMENTS)  # defaults for a request
    store: StoreConfig = StoreConfig()
    serving: ServingConfig = ServingConfig()
    status: StatusConfig = StatusConfig()
    compute: ComputeConfig = ComputeConfig()

    @field_validator("users")
    @classmethod
    def _without_item_settings(cls, users: AttributesConfig | None) -> AttributesConfig | None:
        if users and (users.genres or users.filter_only or users.complete != "auto"):
            raise ValueError("`genres`, `filter_only` and `complete` belong under [items]")
        if users and (users.text or users.vectors or users.encoder):
            raise ValueError("`text`, `vectors` and `encoder` belong under [items]")
        return users

    @model_validator(mode="after")
    def _no_attribute_is_an_outcome(self) -> Self:
        in_event_rows = [
            name for one in (self.items, self.users) if one and not one.is_given for name in one.attributes
        ]
        if told := [name for name in self.events.outcomes if name in in_event_rows]:
            raise ValueError(f"{told[0]!r} is an outcome in `events.labels`, so take it out of [items] and [users]")
        return self

    @property
    def user_keys(self) -> set[str]:
        """The names by which a custom view may be keyed to a user. A bare "id" could be anything's."""
        return {USER, self.events.user, (self.users and self.users.id) or USER} - {"id"}

    @property
    def item_keys(self) -> set[str]:
        return {ITEM, self.events.item, (self.items and self.items.id) or ITEM} - {"id"}

    def with_recall(self, recall: RecallConfig) -> "Config":
        return self.model_copy(update={"recall": recall})

    def for_release(self) -> "Config":
        """Without the operational settings, which may hold a password and which the workspace decides anyway."""
        return self.model_copy(update={name: Config.model_fields[name].default for name in OPERATIONAL})


def load_config(workspace: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """Reads a workspace's settings. The keys of `overrides` are dotted, as in `split.kind`."""
    path = workspace / CONFIG_FILE
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(
            f"There is no {CONFIG_FILE} in {workspace}. Go to a workspace, or make one with `shortlist init EVENTS`."
        ) from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid UTF-8 TOML: {error}. Correct that place.") from None
    return parse_config(with_overrides(settings, overrides or {}), f"{path} or --set" if overrides else str(path))


def with_overrides(settings: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in overrides.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        settings = _merged(settings, value)
    return settings


def parse_config(settings: Mapping[str, Any], origin: str = CONFIG_FILE) -> Config:
    defaults = RECIPES.get(str(settings.get("recipe")), RECIPES["default"])
    try:
        return Config.model_validate(_merged(defaults, settings))
    except ValidationError as error:
        raise InputError(f"{origin}: " + " ".join(_explain(dict(fault)) for fault in error.errors())) from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Reads `KEY=VALUE` words. A value is TOML, or else plain text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            shown = "an address" if _SECRET.search(assignment) else repr(assignment)
            raise InputError(f"--set takes KEY=VALUE, as in --set recipe=quick, but got {shown}.")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[key.strip()] = text.strip()
    return overrides


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    nearest = nearest or [choice for choice in choices if choice.endswith("." + word.rpartition(".")[2])]
    return f"Did you mean `{nearest[0]}`?" if nearest else f"Choose from: {', '.join(choices)}."


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merged(merged[key], value) if both_tables else value
    return merged


def _setting_names(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from _setting_names(kind, f"{prefix}{name}.")


def _explain(fault: Mapping[str, Any]) -> str:
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"`{name}` is not a setting. {suggestion(name, _setting_names(Config))}"
    if fault["type"] == "missing":
        return f"`{name}` is missing; add it."
    is_secret = name.startswith("store") or _SECRET.search(repr(fault["input"]))
    found = "" if is_secret or isinstance(fault["input"], Mapping) else f", not {fault['input']!r}"
    return f"{f'`{name}`: ' if name else ''}{fault['msg'].removeprefix('Value error, ')}{found}."
