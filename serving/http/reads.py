"""The endpoints that change nothing."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse

from shortlist.funnel import Laps
from shortlist.serving import limits
from shortlist.serving.answers import Answer
from shortlist.serving.http import bodies
from shortlist.serving.http.replies import reply
from shortlist.serving.http.routing import router_for
from shortlist.serving.http.service import Service

QUICK_ITEMS = 200  # a longer list takes several runs of the funnel, and goes to a thread

Limit = Annotated[int, Query(ge=1, le=limits.MAX_LISTED)]


def read_routes(service: Service) -> APIRouter:
    router, recommender = router_for(service.access, "read", "Read"), service.recommender

    async def answer(request: Request, make: Callable[..., Answer], slow: bool) -> Response:
        laps = Laps()
        made = await service.read(partial(make, laps=laps), slow)
        service.metrics.count_list(made.source, laps)
        return reply(request, made.as_dict())

    @router.post("/recommend", response_model=bodies.ListReply)
    async def recommend(request: Request, body: bodies.RecommendRequest) -> Response:
        """The best items for a user, or for an anonymous visitor's history."""
        slow = body.explain or body.offset + body.k > QUICK_ITEMS
        return await answer(request, partial(recommender.recommend, **vars(body)), slow)

    @router.post("/score", response_model=bodies.ListReply)
    async def score(request: Request, body: bodies.ScoreRequest) -> Response:
        """Ranks your own candidates, seen and unknown ones too. Hidden and blocked items are left out."""
        slow = body.explain or len(body.items) > QUICK_ITEMS
        return await answer(request, partial(recommender.score, **vars(body)), slow)

    @router.post("/similar", response_model=bodies.ListReply)
    async def similar(request: Request, body: bodies.SimilarRequest) -> Response:
        """The items most like one item."""
        made = await service.read(partial(recommender.similar, **vars(body)), body.k > QUICK_ITEMS)
        return reply(request, made.as_dict())

    @router.get("/items", response_model=bodies.ItemsReply)
    async def search_items(
        request: Request, q: Annotated[str, Query(max_length=limits.MAX_SEARCH)] = "", limit: Limit = 20
    ) -> Response:
        """Items whose title or id holds every word of `q`, the most popular first."""
        return reply(request, {"items": await service.read(partial(recommender.search_items, q, limit), slow=True)})

    @router.get("/users/sample", response_model=bodies.UsersReply)
    async def sample_users(request: Request, limit: Limit = 20) -> Response:
        """Some users with events, to try requests on."""
        return reply(request, {"users": await service.read(partial(recommender.sample_users, limit), slow=True)})

    @router.get("/metrics", response_class=PlainTextResponse, responses={200: {"description": "Prometheus text."}})
    def metrics() -> Response:
        """Requests, time in each stage, and the cold-user rate, over all workers."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return router


def probe_routes(service: Service) -> APIRouter:
    router = router_for(service.access, None, "Probes")

    @router.get("/health", response_model=bodies.Reply)
    async def health(request: Request) -> Response:
        """The process answers."""
        return reply(request, {})

    @router.get("/ready", response_model=bodies.ReadyReply)
    async def ready(request: Request) -> Response:
        """The release is compiled and warm. An outage of the store leaves it ready: fallback lists beat none."""
        return reply(request, {"store": service.recommender.session.store_state})

    return router
