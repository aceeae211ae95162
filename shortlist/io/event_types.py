"""What an event type is worth."""

import re
from collections.abc import Mapping

from shortlist.config.inputs import EventsConfig
from shortlist.flags import FALSE_SPELLINGS
from shortlist.io.names import name_key, words

_SHOWN = r"impress|shown|exposure|exposed|displayed"
_CLICK_FLAG = r"(is|was|has)?click(ed)?"
# The first match counts, so that `remove_from_cart` is not a cart.
_USUAL = (
    (0, r"return|refund|cancel|remov|delet|dislike|un(like|follow|sub|sav|fav|book)|down ?vote|thumbs? ?down|skip"),
    (0, rf"hide|hidden|dismiss|block|reject|fail|{_SHOWN}|(not?|false)\b"),
    (1, r"view|pageview"),
    (4, r"buy|bought|purchas|order|transaction|sale|paid|payment|conver(sion|t)"),
    (3, r"checkout"),
    (2, r"(addto)?(cart|basket|wish)|like|fav|bookmark|save|share|comment|follow|subscrib|up ?vote|thumbs? ?up"),
)


def type_weight(event_type: str, weights: Mapping[str, float]) -> float:
    """The weight that the settings give the type, in any letter case, or else the usual one for its name."""
    if event_type in weights:
        return weights[event_type]
    for name, weight in weights.items():
        if name.casefold() == event_type.casefold():
            return weight
    spaced = " ".join(words(event_type))
    return next((weight for weight, stems in _USUAL if re.search(rf"\b(?:{stems})", spaced)), 1)


def is_impression(event_type: str, config: EventsConfig) -> bool:
    """A type of weight 0 that is named as one, or the "no" of a column that says whether the user clicked."""
    is_named = re.search(rf"\b(?:{_SHOWN})", " ".join(words(event_type)))
    is_no_click = re.fullmatch(_CLICK_FLAG, name_key(config.type or "")) and event_type.casefold() in FALSE_SPELLINGS
    return bool(is_named or is_no_click) and not type_weight(event_type, config.weights)
