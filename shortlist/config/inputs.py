"""Settings that say where the input is and what its columns mean."""

import io
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from shortlist.config.labels import parse_label
from shortlist.config.section import Section
from shortlist.io.addresses import SECRETS_CURE, holds_secret
from shortlist.io.names import quoted

MAX_ATTRIBUTES, MAX_CONTEXT, MAX_VIEWS, MAX_LABELS = 64, 32, 200, 16
ROLES = ("user", "item", "time", "time_of_day", "rating", "type", "quantity", "basket", "request_id", "position")
TIME_FORMATS = ("day-first", "month-first", "seconds", "milliseconds", "microseconds", "nanoseconds", "days", "excel")


def known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError("use the name of a text encoding, such as utf-8, cp1252 or utf-16") from None
    return name


def known_time_format(name: str) -> str:
    if name not in TIME_FORMATS and "%" not in name:
        raise ValueError(f"use one of {', '.join(TIME_FORMATS)}, or a pattern such as %d.%m.%Y")
    return name


Encoding = Annotated[str, AfterValidator(known_encoding)]
DecimalMark = Literal[".", ","]


def without_secret(text: str) -> str:
    if holds_secret(text):
        raise ValueError(f"it holds a secret. {SECRETS_CURE.removesuffix('.')}")
    return text


class Source(Section):
    """Where a table's rows come from."""

    path: Annotated[str, AfterValidator(without_secret)] | None = None  # a file, folder, glob or address
    query: Annotated[str, AfterValidator(without_secret)] | None = None  # for DuckDB, or for the database at `path`
    encoding: Encoding | None = None
    decimal: DecimalMark = "."  # settles 1.234 and 1,234; other numbers speak for themselves

    @property
    def is_given(self) -> bool:
        return self.path is not None or self.query is not None

    @property
    def name(self) -> str:
        """For messages."""
        return self.path or f"The query {quoted(' '.join((self.query or '').split()))}"

    @model_validator(mode="after")
    def _an_encoding_is_a_files(self) -> Self:
        if self.query and self.encoding:
            raise ValueError(
                "`encoding` cannot act on a query, so name it there: read_csv('FILE', encoding = 'latin-1')"
            )
        return self


class EventsConfig(Source):
    user: str = "user_id"
    item: str = "item_id"
    time: str = "timestamp"
    time_of_day: str | None = None  # for a log that keeps date and clock in two columns
    time_format: Annotated[str, AfterValidator(known_time_format)] | None = None
    rating: str | None = None
    min_rating: float | None = None
    type: str | None = None
    weights: dict[str, Annotated[float, Field(ge=0, le=1000)]] = Field(default={})  # by event type
    quantity: str | None = None
    basket: str | None = None  # an order or a session. Without it, a basket is a user's events of one time
    request_id: str | None = None  # joins a click to the list that it came from
    position: str | None = None  # of an impression in its list
    first_position: Literal[0, 1] = 1
    # For a log with one row for each shown item: the weight of each column, or rule, that says it was taken.
    labels: dict[str, Annotated[float, Field(ge=0, le=1000)]] = Field(default={}, max_length=MAX_LABELS)
    window_minutes: float | None = Field(None, gt=0, le=60 * 24 * 30)  # for a click to follow its impression
    context: tuple[str, ...] = Field((), max_length=MAX_CONTEXT)  # columns that describe the request
    per_item: tuple[str, ...] | None = None  # those of them that describe one item in it; by default the log tells
    repeats: bool = False
    anonymous: tuple[str, ...] = ()  # user ids that stand for nobody
    no_item: tuple[str, ...] = ()  # item ids that stand for nothing
    max_malformed: float = Field(0.05, ge=0, le=1)

    @property
    def roles(self) -> dict[str, str]:
        """The column of each role that the log has."""
        return {role: column for role in ROLES if (column := getattr(self, role))}

    @property
    def label_columns(self) -> list[str]:
        return list(dict.fromkeys(column for label in self.labels for column in parse_label(label).columns))

    @property
    def outcomes(self) -> list[str]:
        """The columns that say what became of a shown item. No feature may be made of them."""
        return [parse_label(label).column for label in self.labels]

    @model_validator(mode="after")
    def _each_column_has_one_role(self) -> Self:
        if not self.is_given:
            raise ValueError("give the log's `path`, or a `query`")
        if self.user == self.item:
            raise ValueError("user and item must be different columns")
        if told := [name for name in self.outcomes if name in self.context]:
            raise ValueError(f"{told[0]!r} is an outcome, which no request knows, so take it out of `context`")
        if not self.first_position and not self.position:
            raise ValueError("`first_position` does nothing without `position`")
        roles = self.roles.values()
        if taken := [name for name in self.context if name in roles or self.context.count(name) > 1]:
            raise ValueError(f"{taken[0]!r} is in use already, so take it out of `context`")
        if stray := [name for name in self.per_item or () if name not in self.context]:
            raise ValueError(f"{stray[0]!r} is under `per_item`, so list it under `context` too")
        return self


class AttributesConfig(Source):
    """The `[items]` or `[users]` table. Without a path or a query, the columns are those of the event rows."""

    id: str | None = None
    time: str | None = None  # for a table whose rows hold from that time on
    time_format: Annotated[str, AfterValidator(known_time_format)] | None = None
    title: str | None = None
    categories: tuple[str, ...] = ()
    multi_valued: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    text: tuple[str, ...] = Field((), max_length=8)  # descriptions, which are read with the title
    vectors: str | None = None  # a column of the user's own embeddings
    encoder: str | None = None  # or a sentence encoder that makes them: its name on Hugging Face, or a folder
    filter_only: tuple[str, ...] = ()  # those of the above that no model is to learn from
    genres: str | None = None  # the column that variety rules go by; by default the first multi-valued one
    complete: bool | Literal["auto"] = "auto"  # whether only the ids of the table may be offered
    separators: dict[str, Annotated[str, Field(min_length=1)]] = Field(
        default={}
    )  # by multi-valued column, where it is not "|"

    @property
    def attributes(self) -> tuple[str, ...]:
        return self.categories + self.multi_valued + self.numbers

    @property
    def columns(self) -> tuple[str, ...]:
        """The attributes, and what only the models read."""
        return self.attributes + self.text + ((self.vectors,) if self.vectors else ())

    @property
    def genre_column(self) -> str | None:
        return self.genres or next((name for name in self.multi_valued if name not in self.filter_only), None)

    @model_validator(mode="after")
    def _attributes_are_few_and_distinct(self) -> Self:
        if len(self.attributes) > MAX_ATTRIBUTES:
            raise ValueError(f"list at most {MAX_ATTRIBUTES} attributes")
        if twice := [name for name in self.columns if self.columns.count(name) > 1]:
            raise ValueError(f"list {twice[0]!r} only once")
        if stray := [name for name in self.separators if name not in self.multi_valued]:
            raise ValueError(f"{stray[0]!r} has a separator, so list it under multi_valued")
        if self.genres and self.genres not in self.categories + self.multi_valued:
            raise ValueError(f"`genres` names {self.genres!r}, so list it under categories or multi_valued")
        if self.encoder and (self.vectors or not (self.title or self.text)):
            raise ValueError("`encoder` makes vectors from `title` and `text`, so give one of those, and no `vectors`")
        if self.vectors and not self.is_given:
            raise ValueError("`vectors` needs a table with a path")
        if self.complete is True and not self.is_given:
            raise ValueError("only a table with a path can be complete")
        if (self.time and not self.is_given) or (self.time_format and not self.time):
            raise ValueError("`time` needs a table with a path, and `time_format` needs `time`")
        if stray := [name for name in self.filter_only if name not in self.attributes or name == self.genres]:
            raise ValueError(f"list {stray[0]!r} under categories, multi_valued or numbers, and not as `genres`")
        return self


class FeaturesConfig(Section):
    """The user's custom Feast views."""

    views: tuple[str, ...] = Field((), max_length=MAX_VIEWS)  # whole views, or single fields as `view:field`
    repo: str | None = None  # by default, the workspace's feature_repo

    @model_validator(mode="after")
    def _a_repo_needs_views(self) -> Self:
        if self.repo and not self.views:
            raise ValueError("`repo` does nothing without `views`, so name the views to read")
        return self
