"""Runs `shortlist serve` through crashes, promotions and a long day, on a scratch copy of a trained workspace.

    python benchmarks/resilience.py WORKSPACE [kills] [promotions] [memory]

It exits with 1 if an acknowledged event is lost, a request is dropped, or memory grows.
"""

import argparse
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import shortlist
from shortlist.config import load_config
from shortlist.serving.promotion import promote
from shortlist.workspace import Workspace

KILLS, PROMOTIONS, REQUESTS = 20, 10, 200_000
CLIENTS, WRITE_SHARE = 4, 0.1
MOST_GROWTH = 1.05  # of the memory after the first tenth of the requests
PATIENCE = 300  # seconds; it only keeps a broken run from hanging

Figures = dict[str, Any]


class Server:
    def __init__(self, folder: Path, workers: int) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        command = [str(Path(sys.executable).with_name("shortlist")), "serve", f"--port={self.port}"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SHORTLIST_")}
        self.log = folder / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, f"--workers={workers}"],
                cwd=folder,
                env=environment | {"TMPDIR": str(folder)},  # a killed server leaves its temporary files
                stderr=log,
                process_group=0,
            )

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def wait_for(self, message: str, times: int) -> None:
        deadline = time.monotonic() + PATIENCE
        while (log := self.log.read_text()).count(message) < times:
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server never logged {message!r}:\n{log[-2000:]}")
            time.sleep(0.2)

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def megabytes(self) -> float:
        """The process's own memory, without mapped files, which the kernel takes back as it needs."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return round(int(status.split("RssAnon:")[1].split()[0]) / 1024, 1)


@contextmanager
def serving(folder: Path, workers: int = 1) -> Iterator[Server]:
    server = Server(folder, workers)
    try:
        server.wait_for("Application startup complete", workers)
        server.wait_for("Uvicorn running", 1)
        yield server
    finally:
        server.kill()


def post(connection: HTTPConnection, path: str, body: Figures) -> tuple[int, Figures]:
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return reply.status, json.loads(reply.read())


class Traffic:
    """Requests for real users, a tenth of them clicks."""

    def __init__(self, folder: Path) -> None:
        recommender = shortlist.Recommender.open(folder)
        self.users = [user.user_id for user in recommender.sample_users(200)]
        self.items = [item.item_id for item in recommender.search_items(limit=200)]

    def send(self, server: Server, count: int, seed: int, stop: threading.Event | None = None) -> Counter[str]:
        rng, outcomes = random.Random(seed), Counter[str]()
        with server.connect() as connection:
            for _ in range(count):
                if stop and stop.is_set():
                    break
                user = rng.choice(self.users) if rng.random() < 0.5 else f"visitor-{rng.randrange(5000)}"
                click = {"events": [{"user_id": user, "item_id": rng.choice(self.items)}]}
                call = ("/events", click) if rng.random() < WRITE_SHARE else ("/recommend", {"user_id": user})
                try:
                    status, reply = post(connection, *call)
                except (OSError, HTTPException):
                    connection.close()
                    status, reply = 0, {}
                outcomes["answered" if status == 200 and reply.get("source") != "fallback" else "dropped"] += 1
        return outcomes


def kills(folder: Path) -> Figures:
    """Every event is on an item of its own, so the store shows whether it was lost, or applied twice."""
    acknowledged: list[tuple[str, str]] = []
    rng = random.Random(0)

    def write(server: Server, name: str) -> None:
        with server.connect() as connection, suppress(OSError, HTTPException):
            for number in range(100_000):
                user, item = f"writer-{number % 5}", f"{name}-{number}"
                if post(connection, "/events", {"events": [{"user_id": user, "item_id": item}]})[0] == 200:
                    acknowledged.append((user, item))

    for life in range(KILLS):
        with ThreadPoolExecutor(CLIENTS) as pool, serving(folder) as server:
            for client in range(CLIENTS):
                pool.submit(write, server, f"item-{life}-{client}")
            server.wait_for("POST /events", 10)
            time.sleep(rng.uniform(0.1, 1))
    reader, users = shortlist.Recommender.open(folder).manager.current.reader, [f"writer-{n}" for n in range(5)]
    histories = zip(users, reader.users(users), strict=True)
    stored = Counter((user, reader.catalogue.ids[item]) for user, found in histories for item in found.history.items)
    lost, doubled = len(set(acknowledged) - set(stored)), stored.total() - len(stored)
    passed = bool(acknowledged) and not lost and not doubled
    return {"kills": KILLS, "acknowledged": len(acknowledged), "lost": lost, "doubled": doubled, "passed": passed}


def promotions(folder: Path) -> Figures:
    workspace, traffic, stop, workers = Workspace(folder), Traffic(folder), threading.Event(), 2
    releases = [workspace.require_served(), shortlist.train(folder, {"recipe": "quick"}, force=True).release]
    with serving(folder, workers) as server, ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(traffic.send, server, REQUESTS, seed, stop) for seed in range(CLIENTS)]
        try:
            for turn in range(PROMOTIONS):
                promote(workspace, releases[turn % 2], force=True)
                server.wait_for("Switched release", workers * (turn + 1))
        finally:
            stop.set()
        outcomes = sum((client.result() for client in clients), Counter[str]())
    answered, dropped = outcomes["answered"], outcomes["dropped"]
    return {"promotions": PROMOTIONS, "answered": answered, "dropped": dropped, "passed": answered > 0 == dropped}


def memory(folder: Path) -> Figures:
    traffic, sizes, outcomes = Traffic(folder), [], Counter[str]()
    with serving(folder) as server, ThreadPoolExecutor(CLIENTS) as pool:
        for tenth in range(10):
            seeds = range(tenth * CLIENTS, (tenth + 1) * CLIENTS)
            for some in pool.map(lambda seed: traffic.send(server, REQUESTS // 10 // CLIENTS, seed), seeds):
                outcomes += some
            sizes.append(server.megabytes())
    passed = max(sizes) < MOST_GROWTH * sizes[0] and not outcomes["dropped"]
    return {"answered": outcomes["answered"], "dropped": outcomes["dropped"], "megabytes": sizes, "passed": passed}


RUNS: dict[str, Callable[[Path], Figures]] = {run.__name__: run for run in (kills, promotions, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help="by default, all")
    arguments, passed = parser.parse_args(), True
    if unknown := set(arguments.runs) - set(RUNS):
        parser.error(f"there is no run {min(unknown)!r}; choose from {', '.join(RUNS)}")
    Workspace(arguments.workspace).require_served()
    if load_config(arguments.workspace).store.redis_url:
        parser.error("the scratch copy would write to this workspace's Redis; use a workspace on SQLite")
    for name in arguments.runs:
        with TemporaryDirectory() as scratch:
            not_data = shutil.ignore_patterns(".venv", ".git")
            figures = RUNS[name](shutil.copytree(arguments.workspace, Path(scratch, "copy"), True, not_data))
        print(json.dumps({"run": name, **figures}), flush=True)
        passed &= figures["passed"]
    sys.exit(not passed)


if __name__ == "__main__":
    try:
        main()
    except shortlist.ShortlistError as error:
        sys.exit(f"Error: {error}")
