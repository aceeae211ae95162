"""The workspace's rules and a request's own, as the masks and the controls that the funnel takes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from shortlist.arrays import Mask
from shortlist.catalogue import Catalogue
from shortlist.config import Config
from shortlist.errors import InputError
from shortlist.io.names import quoted
from shortlist.lists import Rules
from shortlist.model import Model
from shortlist.placements import check_placements
from shortlist.query import Query
from shortlist.request import Request
from shortlist.rules.controls import Caps, Controls, RuleCache, boost_of_each_item, capped_values
from shortlist.rules.filters import passing


class RequestRules:
    def __init__(self, model: Model, settings: Config) -> None:
        self.blocklist, self.placements = settings.rules.blocklist, check_placements(settings.placements)
        self.of_lists = Rules(model.variety(settings.rules), settings.serving.explore)
        self.variety_of_carts = (model.for_carts or model).variety(settings.rules)
        self._cache = RuleCache()

    def allowed(self, catalogue: Catalogue, request: Request, time: int, hidden: Sequence[str]) -> Mask | None:
        """Rules act before recall, so that a narrow filter still gives a full list."""

        def unblocked() -> Mask:
            mask = passing(catalogue, request.filters, time)
            mask[catalogue.codes_of(self.blocklist)] = False
            return mask

        mask = None
        if request.filters or self.blocklist:
            mask = self._cache.get(catalogue, tuple(request.filters.items()), request.filters, unblocked)
        if excluded := [*request.exclude, *hidden]:
            mask = np.ones(catalogue.size, bool) if mask is None else mask.copy()
            mask[catalogue.codes_of(excluded)] = False
        return mask

    def controls(self, query: Query, allowed: Mask | None) -> Controls | None:
        """`allowed` is what that method gave."""
        catalogue, request, time, caps, boosts = query.catalogue, query.request, query.real_time, None, None
        if not (request.max_per or request.boost or request.pin or request.new_items):
            return None
        if request.max_per:
            make = partial(capped_values, catalogue, request.max_per, time)
            caps = Caps(*self._cache.get(catalogue, ("max_per", *request.max_per.items()), request.max_per, make))
        if request.boost:
            key = "boost", *((one.by, one.number, *one.filters.items()) for one in request.boost)
            columns = [column for one in request.boost for column in (*one.filters, one.number) if column]
            boosts = self._cache.get(
                catalogue, key, columns, partial(boost_of_each_item, catalogue, request.boost, time)
            )
        return Controls(caps, boosts, _pins(query, allowed), request.new_items)


def _pins(query: Query, allowed: Mask | None) -> dict[int, int]:
    """A pin overrides only the default on seen items. Whatever else rules an item out, does so here too."""
    catalogue, request, pins = query.catalogue, query.request, {}
    for name, position in request.pin.items():
        if not (item := catalogue.codes.get(name)):
            raise InputError(f"`pin`: there is no item {quoted(name)}. Add it first, or correct the id.")
        is_on_offer = catalogue.available[item] and (allowed is None or allowed[item]) and name not in request.cart
        if name != getattr(request, "item_id", None) and (query.allowed[item] or (is_on_offer and not request.seen)):
            pins[position] = item
    return pins
