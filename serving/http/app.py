"""Puts the HTTP service together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline

from shortlist.serving.http.access import Access
from shortlist.serving.http.middleware import Middleware
from shortlist.serving.http.openapi import document
from shortlist.serving.http.reads import probe_routes, read_routes
from shortlist.serving.http.replies import FAILURES, refusal
from shortlist.serving.http.service import Service
from shortlist.serving.http.writes import write_routes
from shortlist.serving.manager import ReleaseManager
from shortlist.serving.page import page_routes

DOCS_FILES = "static-offline-docs"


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
        docs_url=None,
        redoc_url=None,
        static_url=f"/{DOCS_FILES}",
        servers=[{"url": "."}],
        root_path_in_servers=False,
        redirect_slashes=False,
        lifespan=service.lifespan,
        exception_handlers=dict.fromkeys(FAILURES, refusal),
    )

    def described() -> JSONResponse:
        """It needs no key, so where there are keys it holds no data."""
        return JSONResponse(document(app.openapi(), None if service.access.has_keys else service.recommender))

    # Ahead of FastAPI's own route, which runs on the event loop and so must not read the store.
    app.routes.insert(0, APIRoute("/openapi.json", described, include_in_schema=False))
    app.add_api_route("/docs", _docs, include_in_schema=False)
    app.state.service = service
    app.add_middleware(Middleware, service=service)
    for routes in (read_routes, write_routes, probe_routes):
        app.include_router(routes(service))
    app.include_router(page_routes())
    return app


def _docs() -> HTMLResponse:
    """Every address is relative, as on the page at `/`, so it works under any prefix that a proxy strips."""
    return get_swagger_ui_html(
        title="Shortlist API",
        openapi_url="openapi.json",
        swagger_js_url=f"{DOCS_FILES}/swagger-ui-bundle.js",
        swagger_css_url=f"{DOCS_FILES}/swagger-ui.css",
        swagger_favicon_url=f"{DOCS_FILES}/favicon.png",
        swagger_ui_parameters={"validatorUrl": None},
    )
