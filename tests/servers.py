"""A real PostgreSQL and a real S3-compatible server on loopback, and a line to either that can be cut."""

import contextlib
import os
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import tempfile
import threading
import urllib.request
from pathlib import Path

import pytest

from tests.commands import CHECKOUT
from tests.serving.support import eventually, free_port

PASSWORD = "hunter2-s3cret"


def _program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    return found or pytest.skip(f"{name} is not installed, so that source was not tested")


@contextlib.contextmanager
def _running(words, stop, **options):
    with subprocess.Popen(
        list(map(str, words)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as server:
        try:
            yield
        finally:
            server.send_signal(stop)


@contextlib.contextmanager
def postgres():
    """Yields its port. The user `shop` needs `PASSWORD`."""
    programs = Path(_program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).resolve().parent
    user, port = "nobody" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        set_up = [
            "--username=shop",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--no-sync",
            "data",
        ]
        subprocess.run([programs / "initdb", *set_up], cwd=folder, user=user, check=True, capture_output=True)
        start = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with _running(start, signal.SIGINT, cwd=folder, user=user):
            ready = [programs / "pg_isready", "--quiet", "--host=127.0.0.1", f"--port={port}"]
            eventually(lambda: not subprocess.run(ready).returncode)
            yield port


@contextlib.contextmanager
def minio(folder):
    """Yields its port. The key `shop` needs `PASSWORD`."""
    program, port = _program("minio", CHECKOUT / "build/servers/bin"), free_port()
    settings = {
        "MINIO_ROOT_USER": "shop",
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }

    def is_ready():
        with contextlib.suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open(f"http://127.0.0.1:{port}/minio/health/cluster").status == 200

    start = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder]
    with _running(start, signal.SIGKILL, env=settings | {"HOME": str(folder.parent)}):
        eventually(is_ready)
        yield port


class FailingLine(socketserver.ThreadingTCPServer):
    """In front of a server. Once so many bytes of its replies have passed, it closes each connection in good order."""

    daemon_threads, block_on_close = True, False

    def __init__(self, port, bytes_left):
        super().__init__(("127.0.0.1", 0), None)
        self.target, self.port, self.bytes_left = port, self.server_address[1], bytes_left
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, client, address):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            while data := (source := select.select([client, server], [], [])[0][0]).recv(2**14):
                self.bytes_left -= len(data) * (source is server)
                if self.bytes_left < 0 and len(data) > 2000:  # short replies, such as an object's size, still pass
                    return
                (server if source is client else client).sendall(data)

    def server_close(self):
        self.shutdown()
        super().server_close()
