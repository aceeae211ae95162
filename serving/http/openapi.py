"""The OpenAPI document, with examples for the served workspace and the meanings of its routes and features."""

import contextlib
import re
from copy import deepcopy
from typing import Any

from shortlist.columns import ITEM, USER
from shortlist.errors import StoreError
from shortlist.serving.loaded_release import LoadedRelease
from shortlist.serving.recommender import Recommender

MADE_UP = {USER: "example-user", ITEM: "example-item"}
WITHOUT_KEY = (
    "This server has API keys, and this page can be read without one, so its examples name no real user or item. "
    "For `/similar`, take an id from `GET /items`. A request with `explain` tells what each route and feature means."
)


def document(generic: dict[str, Any], recommender: Recommender | None) -> dict[str, Any]:
    """`generic` is what FastAPI makes of the endpoints. Without a `recommender`, the result holds no data."""
    made, users, items = deepcopy(generic), [], []
    if recommender:
        with contextlib.suppress(StoreError):
            items = [item.item_id for item in recommender.search_items(limit=3)]
            users = [user.user_id for user in recommender.sample_users(1)]
    made["info"]["description"] = _glossary(recommender.manager.current) if recommender else WITHOUT_KEY
    for (method, path), bodies in _examples(users, items).items():
        content = made["paths"][path][method]["requestBody"]["content"]["application/json"]
        content["examples"] = {title: {"value": body} for title, body in bodies.items()}
    for operations in made["paths"].values():
        for parameter in (one for operation in operations.values() for one in operation.get("parameters", ())):
            if parameter["in"] == "path":
                parameter["example"] = MADE_UP[parameter["name"]]
    return made


def _examples(users: list[str], items: list[str]) -> dict[tuple[str, str], dict[str, Any]]:
    """Each endpoint's, by title. No write touches a real user, or changes what is on offer."""
    someone, some_items = {USER: users[0]} if users else {}, items or [MADE_UP[ITEM]]
    events = [{USER: MADE_UP[USER], ITEM: item, "event_id": "example-event"} for item in items[:1]]
    return {
        ("post", "/recommend"): {
            "A list": someone | {"k": 10},
            "With reasons": someone | {"k": 3, "explain": True},
            "For a visitor": {"history": some_items},
            "For a cart": {"cart": some_items[:1]},
        },
        ("post", "/score"): {"Some candidates": someone | {"items": some_items}},
        ("post", "/similar"): {"Substitutes": {ITEM: some_items[0], "k": 10}},
        ("post", "/events"): {"No event, to check the connection": {"events": []}}
        | ({"Records one event of a made-up user": {"events": events}} if events else {}),
        ("post", "/items"): {"Hides a made-up item": {"items": [{ITEM: MADE_UP[ITEM], "hidden": True}]}},
        ("patch", "/items/{item_id}"): {"Hides the item": {"hidden": True}},
        ("post", "/users"): {"Adds a made-up user": {"users": [{USER: MADE_UP[USER]}]}},
        ("patch", "/users/{user_id}"): {"Changes no attribute": {}},
    }


def _glossary(loaded: LoadedRelease) -> str:
    routes = {route.name: route.description for funnel in loaded.funnels for route in funnel.recall.routes}
    features = {name: text for funnel in loaded.funnels for name, text in funnel.reranker.assemble.meanings.items()}
    return "\n\n".join(
        [
            f"An explanation names the recall routes and the features of release {loaded.release.id}.",
            _folded_table("What each route finds", "Route", routes),
            _folded_table("What each feature means", "Feature", features),
        ]
    )


def _folded_table(title: str, heading: str, meanings: dict[str, str]) -> str:
    rows = "".join(f"| {_as_text(name)} | {_as_text(meaning)} |\n" for name, meaning in meanings.items())
    return f"<details><summary>{title}</summary>\n\n| {heading} | Meaning |\n|---|---|\n{rows}\n</details>"


def _as_text(text: str) -> str:
    """A feature can be named after a value in the data, which Markdown must not take for markup."""
    return re.sub(r"[<>&|\[\]*\\\n]", lambda match: f"&#{ord(match[0])};", text.replace("`", ""))
