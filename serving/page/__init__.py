"""The page at `/`, on which to try the funnel. It is plain files, and calls only the public API."""

from collections.abc import Callable
from importlib.resources import files

from fastapi import APIRouter, Response

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
# With Trusted Types required and none allowed, the browser refuses to parse any string as markup.
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {"Content-Security-Policy": POLICY, "Cache-Control": "no-cache"}


def page_routes() -> APIRouter:
    """They need no key, since they hold no data."""
    router = APIRouter(include_in_schema=False)
    for file in files(__name__).iterdir():
        if media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            path = "/" if file.name == "index.html" else f"/{file.name}"
            router.add_api_route(path, _sending(file.read_bytes(), media_type))
    return router


def _sending(content: bytes, media_type: str) -> Callable[[], Response]:
    return lambda: Response(content, headers=HEADERS, media_type=media_type)
