"""The endpoints that write. Each answers only once the journal has the change on disk."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response

from shortlist.columns import ITEM, USER
from shortlist.errors import InputError
from shortlist.serving.http import bodies
from shortlist.serving.http.access import router_for
from shortlist.serving.http.replies import reply
from shortlist.serving.http.service import Service

Attributes = Annotated[bodies.Fields, Body()]


def write_routes(service: Service) -> APIRouter:
    router, recommender = router_for(service.access, "write", "Write"), service.recommender

    async def change(request: Request, update: Callable[[Any], int], rows: bodies.Table) -> Response:
        return reply(request, {"changed": await service.write(partial(update, rows))})

    @router.post("/events", response_model=bodies.EventsReply)
    async def record(request: Request, body: bodies.EventsRequest) -> Response:
        """Records all of the events or none. They move the very next answer."""
        receipt = await service.record(body.events)
        service.metrics.count_events(receipt)
        return reply(request, receipt._asdict())

    @router.post("/items", response_model=bodies.ChangesReply)
    async def update_items(request: Request, body: bodies.ItemsRequest) -> Response:
        """Adds, changes, hides or restores items. What a row does not name stays as it is."""
        return await change(request, recommender.update_items, body.items)

    @router.patch("/items/{item_id:path}", response_model=bodies.ChangesReply)
    async def update_item(request: Request, item_id: str, attributes: Attributes) -> Response:
        """Adds or changes one item. `{"hidden": true}` hides it, and `false` restores it."""
        return await change(request, recommender.update_items, [_with_id(attributes, ITEM, item_id)])

    @router.post("/users", response_model=bodies.ChangesReply)
    async def update_users(request: Request, body: bodies.UsersRequest) -> Response:
        """Adds or changes profiles. What a row does not name stays as it is."""
        return await change(request, recommender.update_users, body.users)

    @router.patch("/users/{user_id:path}", response_model=bodies.ChangesReply)
    async def update_user(request: Request, user_id: str, attributes: Attributes) -> Response:
        """Adds or changes one profile."""
        return await change(request, recommender.update_users, [_with_id(attributes, USER, user_id)])

    @router.delete("/users/{user_id:path}", response_model=bodies.ErasureReply)
    async def erase_user(request: Request, user_id: str) -> Response:
        """Erases a user from the journal and every release, and keeps their past out of later training."""
        return reply(request, {"out_of_reach": await service.write(partial(recommender.erase, user_id))})

    return router


def _with_id(attributes: bodies.Fields, key: str, entity: str) -> bodies.Fields:
    if str(attributes.get(key, entity)) != entity:
        raise InputError(f"The body has another `{key}` than the path. An id cannot be changed; leave it out.")
    return {**attributes, key: entity}
