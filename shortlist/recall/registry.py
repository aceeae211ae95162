"""The routes by name, and their options."""

from pathlib import Path
from pkgutil import resolve_name

from shortlist.config import suggestion
from shortlist.config.model import Options, RecallConfig
from shortlist.errors import InputError
from shortlist.files import load_arrays
from shortlist.plugins import find_class
from shortlist.recall.fusion import Recall
from shortlist.recall.popularity import Popularity
from shortlist.recall.route import Route

# A new route takes one file in this folder, and one line here.
_BUILT_IN = (
    "popularity:Popularity",
    "ridge:Ridge",
    "transitions:Transitions",
    "cooccurrence:Cooccurrence",
    "itemcf:ItemCF",
    "ease:Ease",
    "repeats:Repeats",
    "by_attributes:ByAttributes",
    "text:Text",
    "by_vectors:ByVectors",
    "baskets:Together",
    "baskets:BasketEase",
    "cohort:Cohort",
    "cohort:ByContext",
    "flagged:Flagged",
    "towers:Towers",
    "towers:SecondTowers",
    "precedents:Precedents",
)
ROUTES: dict[str, type[Route]] = {
    route.name: route for route in (resolve_name(f"shortlist.recall.{entry}") for entry in _BUILT_IN)
}


def route_class(name: str) -> type[Route]:
    """`name` is that of a built-in route, or `module:Class`."""
    found: type[Route] = find_class(name, ROUTES, Route, "recall.routes")
    return found


def options_for(route: type[Route], config: RecallConfig) -> Options:
    given = config.options.get(route.name, {})
    for option, value in given.items():
        setting = f"`recall.options.{route.name}.{option}`"
        if option not in route.defaults:
            raise InputError(f"{setting} is not a setting. {suggestion(option, route.defaults)}")
        if value < 0:
            raise InputError(f"{setting} may not be negative, and is {value:g}.")
    return route.defaults | given


def check_recall(config: RecallConfig) -> None:
    """Refuses a mistyped route or option before any work is done."""
    routes = [route_class(name) for name in config.routes]
    names = [route.name for route in routes]
    if Popularity.name not in names or len(set(names)) < len(names):
        raise InputError("`recall.routes` must name each route once, and `popularity`, which keeps lists full.")
    for name in [*config.options, *config.weights, *config.return_weights]:
        if name not in names and name not in ROUTES:
            raise InputError(f"`recall` has settings for `{name}`, which is no route. {suggestion(name, names)}")
    for route in routes:
        options_for(route, config)


def idle_routes(config: RecallConfig) -> list[str]:
    """Those that never nominate. Only content reaches a new item, so the best route that reads it is never idle."""
    routes = {name: route_class(name) for name in config.routes}
    for_new_items = {"vectors", "text" if "text" in routes else "attributes"} if config.newcomers else set()
    return [
        name
        for name, route in routes.items()
        if not (route.essential or name in for_new_items)
        and not any(config.weights_for(kind).get(route.name, 1) for kind in (False, True))
    ]


def load_recall(config: RecallConfig, folder: Path) -> Recall:
    """Maps fitted routes from a folder that has a subfolder for each."""
    return Recall([load_route(route_class(name), config, folder) for name in config.routes], config)


def load_route(route: type[Route], config: RecallConfig, folder: Path) -> Route:
    """`folder` is the one that `load_recall` takes."""
    return route(options_for(route, config), load_arrays(folder / route.name))
