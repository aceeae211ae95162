"""What an event means: what it is worth, and whether it tells of an item that was shown."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa

from shortlist.arrays import Floats, Mask
from shortlist.columns import EVENT_TYPE, QUANTITY, RATING
from shortlist.config.inputs import EventsConfig
from shortlist.io.cells import FLAGS, map_cells, plain
from shortlist.io.names import name_key, words

# The types that Shortlist gives itself: to a row with labels, and to an item of a list that it served.
IN_VAIN, SHOWN_AND, TAKEN, SERVED = "shown in vain", "shown and ", "taken: ", "shown by Shortlist"

# With the names that GA4, Segment and Snowplow give to the sight of a list or a promotion.
_SHOWN = (
    r"impress|shown|exposure|exposed|displayed|(list|promo|promotion) (view|filtered)|products searched"
    r"|view (item list|promotion|search results)"
)
_CLICK_FLAG = r"(is|was|has)?click(ed)?"
# The first match counts, so that `remove_from_cart` is not a cart.
_USUAL_WEIGHTS = (
    (0, r"return|refund|cancel|remov|delet|dislike|down ?vote|thumbs? ?down|skip"),
    (0, r"un ?(like|follow|sub|sav|fav|book|star|watch|pin)|report|flag|spam|mute|abandon|error"),
    (0, rf"hide|hidden|hate|dismiss|block|reject|fail|{_SHOWN}|(not?|false)\b"),
    (3, r"checkout|(payment|shipping) info"),
    (1, r"view|pageview"),
    (4, r"buy|bought|purchas|order|transaction|sale|paid|payment|conver(sion|t)|book(ing|ed)"),
    (
        2,
        r"(addto)?(cart|basket|bag|wish)|product added|star(red)?\b|like|fav|bookmark|save"
        r"|share|forward|comment|follow|subscrib|up ?vote|thumbs? ?up",
    ),
)


def type_for_labels(holding: Iterable[str]) -> str:
    """Of a shown item for which these labels hold. The journal keeps their names, since weights can be changed."""
    names = "+".join(holding)
    return SHOWN_AND + TAKEN + names if names else IN_VAIN


def is_from_labels(event_type: str) -> bool:
    return event_type == IN_VAIN or event_type.startswith(SHOWN_AND + TAKEN)


def type_weight(event_type: str, configured: Mapping[str, float]) -> float:
    """The weight that `configured` gives the type, in any letter case, or else the usual one for its name."""
    if event_type in configured:
        return configured[event_type]
    for name, weight in configured.items():
        if name.casefold() == event_type.casefold():
            return weight
    spaced = " ".join(words(event_type))
    return next((weight for weight, stems in _USUAL_WEIGHTS if re.search(rf"\b(?:{stems})", spaced)), 1)


def weights(events: pa.Table, config: EventsConfig) -> Floats:
    """Above zero for a positive; zero for an event that only counts as seen."""
    weight = _floats(map_cells(events[EVENT_TYPE], lambda name: _weight(name, config), pa.float32()))
    only_seen = _floats(events[QUANTITY]) <= 0
    if config.min_rating is not None:
        only_seen |= _floats(events[RATING]) < np.float32(config.min_rating)
    return np.where(only_seen, 0, np.where(np.isnan(weight), 1, weight)).astype(np.float32)


def impressions(events: pa.Table, config: EventsConfig) -> Mask:
    """The events that only say that an item was shown. The item is then neither taken nor seen."""
    return _of_type(events, lambda name: is_impression(name, config))


def labelled(events: pa.Table, config: EventsConfig) -> Mask:
    """The rows that tell both that an item was shown, and what became of it."""
    return _of_type(events, lambda name: is_from_labels(name) or _is_click_flag(name, config))


def shown(events: pa.Table, config: EventsConfig) -> Mask:
    return impressions(events, config) | labelled(events, config)


def served(events: pa.Table) -> Mask:
    """The impressions that stand for a list of Shortlist's own."""
    return _of_type(events, SERVED.__eq__)


def without_impressions(events: pa.Table, config: EventsConfig) -> pa.Table:
    is_impression = impressions(events, config)
    return events.filter(~is_impression) if is_impression.any() else events


def is_impression(event_type: str, config: EventsConfig) -> bool:
    """A type of weight 0 that is named as one, or the "no" of a column that says whether the user clicked."""
    if event_type.removeprefix(SHOWN_AND).startswith(TAKEN):
        return False
    is_named = re.search(rf"\b(?:{_SHOWN})", " ".join(words(event_type)))
    is_no_click = _is_click_flag(event_type, config) and not FLAGS[event_type.casefold()]
    return bool(is_named or is_no_click) and not type_weight(event_type, config.weights)


def _weight(event_type: str, config: EventsConfig) -> float:
    if (taken := event_type.removeprefix(SHOWN_AND)).startswith(TAKEN):
        return sum(type_weight(label, config.labels) for label in taken.removeprefix(TAKEN).split("+"))
    return type_weight(event_type, config.weights)


def _is_click_flag(event_type: str, config: EventsConfig) -> bool:
    return event_type.casefold() in FLAGS and bool(re.fullmatch(_CLICK_FLAG, name_key(config.type or "")))


def _of_type(events: pa.Table, test: Callable[[str], bool]) -> Mask:
    if events[EVENT_TYPE].null_count == len(events):
        return np.zeros(len(events), bool)
    return np.array(map_cells(events[EVENT_TYPE], test, pa.bool_()).fill_null(False), bool)


def _floats(column: pa.Array | pa.ChunkedArray) -> Floats:
    """With NaN for null, which fails every comparison."""
    return np.asarray(plain(column).to_numpy(zero_copy_only=False), np.float32)
