"""The endpoints that change nothing."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi import Request as HttpRequest
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse

from shortlist.funnel import Laps
from shortlist.request import Request, ScoreRequest, SimilarRequest
from shortlist.serving import browse
from shortlist.serving.http import bodies
from shortlist.serving.http.access import router_for
from shortlist.serving.http.replies import reply
from shortlist.serving.http.service import Service

QUICK_ITEMS = 200  # a longer list takes several runs of the funnel, and goes to a thread

Limit = Annotated[int, Query(ge=1, le=browse.MAX_LISTED)]


def read_routes(service: Service) -> APIRouter:
    router, recommender = router_for(service.access, "read", "Read"), service.recommender

    async def answer(call: HttpRequest, body: Request) -> Response:
        if body.release is not None:
            return reply(call, (await service.read_named(partial(recommender.answer, body))).as_dict())
        loaded, whole, *_ = service.manager.assign(body)
        laps, is_slow = Laps(), whole.explain or whole.offset + whole.size > QUICK_ITEMS
        made = await service.read(partial(recommender.answer, body, laps), None if is_slow else loaded)
        if made.source != "similar":
            service.metrics.count_list(made.source, laps)
        return reply(call, made.as_dict())

    @router.post("/recommend", response_model=bodies.ListReply)
    async def recommend(call: HttpRequest, body: Request) -> Response:
        """The best items for a user, an anonymous visitor's history, or a cart."""
        return await answer(call, body)

    @router.post("/score", response_model=bodies.ListReply)
    async def score(call: HttpRequest, body: ScoreRequest) -> Response:
        """Ranks your own candidates, seen and unknown ones too. Hidden and blocked items are left out."""
        return await answer(call, body)

    @router.post("/similar", response_model=bodies.ListReply)
    async def similar(call: HttpRequest, body: SimilarRequest) -> Response:
        """Substitutes for one item."""
        return await answer(call, body)

    @router.get("/items", response_model=bodies.ItemsReply)
    async def search_items(
        call: HttpRequest, q: Annotated[str, Query(max_length=browse.MAX_SEARCH)] = "", limit: Limit = 20
    ) -> Response:
        """Items whose title or id holds every word of `q`, whatever its case and accents; the most popular first."""
        return reply(call, {"items": await service.read(partial(recommender.search_items, q, limit))})

    @router.get("/users/sample", response_model=bodies.UsersReply)
    async def sample_users(call: HttpRequest, limit: Limit = 20) -> Response:
        """Some users with events, to try requests on."""
        return reply(call, {"users": await service.read(partial(recommender.sample_users, limit))})

    @router.get("/releases", response_model=bodies.ReleasesReply)
    async def releases(call: HttpRequest) -> Response:
        """The releases that a request can name in `release`, newest first."""
        return reply(call, {"releases": await service.read(recommender.releases)})

    @router.get("/placements", response_model=bodies.PlacementsReply)
    async def placements(call: HttpRequest) -> Response:
        """The placements that a request can name in `placement`, each with its defaults."""
        return reply(call, {"placements": recommender.placements()})

    @router.get("/metrics", response_class=PlainTextResponse, responses={200: {"description": "Prometheus text."}})
    def metrics() -> Response:
        """Requests, time in each stage, and the cold-user rate, over all workers; and what `status` tells."""
        return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)

    return router


def probe_routes(service: Service) -> APIRouter:
    router = router_for(service.access, None, "Probes")

    @router.get("/health", response_model=bodies.Reply)
    async def health(call: HttpRequest) -> Response:
        """The process answers."""
        return reply(call, {})

    @router.get("/ready", response_model=bodies.ReadyReply)
    async def ready(call: HttpRequest) -> Response:
        """The release is compiled and warm. An outage of the store leaves it ready: fallback lists beat none."""
        return reply(call, {"store": service.manager.current.health.state})

    return router
