"""Starts the workers. This process only supervises several of them, so it imports nothing heavy."""

import contextlib
import gc
import os
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import uvicorn
from uvicorn.config import STARTUP_FAILURE

from shortlist.config import Config
from shortlist.errors import InputError, ShortlistError
from shortlist.files import replacing
from shortlist.serving.http.access import Access
from shortlist.serving.http.connections import Connection
from shortlist.serving.http.logs import LOG_SETTINGS, log
from shortlist.workspace import Workspace

if TYPE_CHECKING:
    from fastapi import FastAPI

# Workers are new processes, and learn these from the environment.
WORKSPACE, HOST, SHARED_FOLDER = "_SHORTLIST_WORKSPACE", "_SHORTLIST_HOST", "PROMETHEUS_MULTIPROC_DIR"
FAILURE_FILE, SETTINGS_FILE = "failure.txt", "settings.json"  # why the start failed; the last settings that worked
RETRY_SECONDS = 2


def serve(workspace: Workspace, host: str, port: int, workers: int) -> None:
    Access.from_environment(host)
    workspace.require_served()
    _check_address(host, port)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # uvicorn raises it again once it has shut down
    with TemporaryDirectory(prefix="shortlist-") as folder:
        os.environ.update({WORKSPACE: str(workspace.root), HOST: host, SHARED_FOLDER: folder})
        try:
            uvicorn.run(
                f"{__name__}:{worker_app.__name__}",
                factory=True,
                host=host,
                port=port,
                workers=workers,
                lifespan="on",
                http=Connection,
                ws="none",
                log_config=LOG_SETTINGS,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                timeout_keep_alive=75,  # longer than a load balancer's, which would reuse a closed connection
                timeout_graceful_shutdown=30,
                timeout_worker_healthcheck=60,
            )
        finally:
            if (failure := Path(folder, FAILURE_FILE)).exists():
                raise ShortlistError(failure.read_text())


def worker_app() -> "FastAPI":
    """A failure stops the server only at its start. A worker that replaces a dead one keeps trying instead."""
    from shortlist.serving.http.app import app_for
    from shortlist.serving.http.service import Service
    from shortlist.serving.manager import ReleaseManager

    gc.freeze()  # or each full collection would walk everything that Feast imported, and stall a request
    shared, root = Path(os.environ[SHARED_FOLDER]), Path(os.environ[WORKSPACE])
    while True:
        try:
            manager = ReleaseManager(root, None, _last_good(shared / SETTINGS_FILE))
            break
        except (ShortlistError, OSError) as error:
            if not (shared / SETTINGS_FILE).exists():
                (shared / FAILURE_FILE).write_text(str(error))  # uvicorn's supervisor would exit with 0
                sys.exit(STARTUP_FAILURE)
            log.error("A worker cannot start yet. %s", error)
            time.sleep(RETRY_SECONDS)
    service = Service(manager, Access.from_environment(os.environ[HOST]))
    service.on_settings = partial(_keep, shared / SETTINGS_FILE)
    service.on_settings(manager.settings)
    return app_for(service)


def _last_good(path: Path) -> Config | None:
    return Config.model_validate_json(path.read_bytes()) if path.exists() else None


def _keep(path: Path, settings: Config) -> None:
    with contextlib.suppress(OSError), replacing(path) as draft:  # a full disk is no reason not to serve
        draft.write_text(settings.model_dump_json(), "utf-8")


def _check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"Cannot listen there: {error.strerror}. Choose another --port or --host.") from None
