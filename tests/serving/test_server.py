"""`shortlist serve` itself, with two workers and keys."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.specs.openapi import checks

from tests.commands import BIN
from tests.serving.support import configure, copy, event, eventually, free_port

SERVE = [BIN / "shortlist", "serve"]
KEYS = {"SHORTLIST_READ_KEY": "r" * 16, "SHORTLIST_WRITE_KEY": "w" * 16}
HEADERS = {"Authorization": "Bearer " + "w" * 16}
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def log_file(tmp_path_factory):
    return tmp_path_factory.mktemp("server") / "log"


@pytest.fixture(scope="module")
def client(trained, log_file):
    folder, port = copy(trained, log_file.with_name("workspace")), free_port()
    with log_file.open("w") as log:
        command = [*SERVE, "--port", str(port), "--workers", "2"]
        server = subprocess.Popen(command, cwd=folder, stderr=log, env=os.environ | KEYS)
    try:
        eventually(lambda: server.poll() is not None or log_file.read_text().count("startup complete") == 2)
        once = httpx.Limits(max_keepalive_connections=0)  # each request may then reach either worker
        yield httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=HEADERS, limits=once, trust_env=False, timeout=60
        )
    finally:
        server.terminate()
        assert server.wait(60) == 0, log_file.read_text()


def metric(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if sample.labels.items() >= labels.items())


def test_workers_share_their_writes_and_their_metrics(client, log_file):
    def click_and_ask(number):
        user, item = f"clicker{number}", f"i{number % 240}"
        assert client.post("/recommend", json={"user_id": user}).json()["source"] == "popular"
        assert client.post("/events", json={"events": [event(user, item)]}).status_code == 200
        assert client.post("/recommend", json={"user_id": user}).json()["source"] == "history"

    def workers():
        lines = map(json.loads, log_file.read_text().split("\n")[:-1])
        return {line["pid"] for line in lines if line["message"] == "POST /recommend"}

    names = [
        ("shortlist_requests_total", {"route": "POST /recommend"}),
        ("shortlist_stage_seconds_count", {"stage": "trees"}),
    ]
    before, users = [metric(client, name, **labels) for name, labels in names], 0
    with ThreadPoolExecutor(8) as pool:
        while users < 2000 and (not users or len(workers()) < 2):
            users += len(list(pool.map(click_and_ask, range(users, users + 24))))
    assert len(workers()) == 2
    expected = [count + 2 * users for count in before]
    eventually(lambda: [metric(client, name, **labels) for name, labels in names] == expected)
    assert 0 < metric(client, "shortlist_cold_user_rate") < 1


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
def test_no_input_gives_a_500_or_an_undocumented_reply(client, mode):
    api = schemathesis.openapi.from_url(str(client.base_url.join("/openapi.json")))
    operations = [found.ok() for found in api.get_all_operations()]
    with_input = [operation for operation in operations if operation.body or operation.query]
    for operation in operations if mode == schemathesis.GenerationMode.POSITIVE else with_input:

        @given(operation.as_strategy(generation_mode=mode))
        @settings(max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
        def conforms(case):
            case.call_and_validate(headers=HEADERS, checks=CHECKS)

        conforms()


def test_with_a_typo_in_the_settings_a_dead_worker_is_replaced_and_stops_no_other(client, log_file):
    def ready():
        lines = map(json.loads, log_file.read_text().split("\n")[:-1])
        return [line["pid"] for line in lines if line["message"] == "Ready."]

    path = log_file.with_name("workspace") / "shortlist.toml"
    sound = configure(path.parent, rules={"blocklist": ["i1"]}).joinpath(path.name).read_text()
    eventually(lambda: not any(client.post("/score", json={"items": ["i1"]}).json()["items"] for _ in range(40)))
    path.write_text(sound.replace("blocklist", "blocklst"))
    os.kill(ready()[0], signal.SIGKILL)
    eventually(lambda: len(ready()) == 3 or "stopping the parent" in log_file.read_text())
    assert [client.post("/score", json={"items": ["i1"]}).json()["items"] for _ in range(20)] == [[]] * 20
    path.write_text(sound)


def refusal(folder, *options):
    done = subprocess.run([*SERVE, *options], cwd=folder, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    return done.stderr


def test_a_server_that_cannot_start_says_why(workspace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another --port" in refusal(workspace, "--port", str(taken.getsockname()[1]))
    next(workspace.glob("data/releases/*/ranker.txt")).write_text("damaged")
    assert "Error: Release" in refusal(workspace, "--port", "0")
