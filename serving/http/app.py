"""Puts the HTTP service together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from shortlist.serving.http.access import Access
from shortlist.serving.http.middleware import Middleware
from shortlist.serving.http.reads import probe_routes, read_routes
from shortlist.serving.http.replies import FAILURES, refusal
from shortlist.serving.http.service import Service
from shortlist.serving.http.writes import write_routes
from shortlist.serving.manager import ReleaseManager
from shortlist.serving.page import page_routes


def create_app(workspace: str | Path = ".", access: Access | None = None) -> FastAPI:
    """The HTTP service as an ASGI app.

    Args:
        workspace: The folder with shortlist.toml.
        access: Who may call it; by default, this machine, with whichever keys the environment holds.
    """
    return app_for(Service(ReleaseManager(workspace), access or Access.from_environment("127.0.0.1")))


def app_for(service: Service) -> FastAPI:
    app = FastAPIOffline(  # /docs loads its scripts from this server
        title="Shortlist",
        version=version("shortlist"),
        summary="Recommendations, and the events and changes that move them. Ids are text; numbers are read as text.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        redirect_slashes=False,
        lifespan=service.lifespan,
        exception_handlers=dict.fromkeys(FAILURES, refusal),
    )
    app.state.service = service
    app.add_middleware(Middleware, service=service)
    for routes in (read_routes, write_routes, probe_routes):
        app.include_router(routes(service))
    app.include_router(page_routes())
    return app
