import asyncio
import contextlib
import http.client
import json
import logging
import re
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote, urljoin

import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.testclient import TestClient

from shortlist.errors import InputError
from shortlist.request import MAX_CANDIDATES, MAX_HISTORY, MAX_K
from shortlist.serving import explain
from shortlist.serving.http import connections, service
from shortlist.serving.http.access import Access
from shortlist.serving.http.app import create_app
from shortlist.serving.http.bodies import MAX_BODY_BYTES, MAX_ROWS
from shortlist.serving.http.logs import JsonLines
from shortlist.serving.promotion import promote, rollback
from shortlist.workspace import WRITE_LOCK, Workspace
from tests.serving.support import configure, copy, event, eventually, free_port

READ, WRITE = "r" * 16, "w" * 16
ASK = {"user_id": "u1"}


def client_for(folder, access=None):
    return TestClient(create_app(folder, access or Access()), "http://localhost")


@pytest.fixture(scope="module")
def folder(trained, tmp_path_factory):
    folder = copy(trained, tmp_path_factory.mktemp("http") / "workspace")
    return configure(folder, serving={"allowed_hosts": ["Shop.example"]})


@pytest.fixture(scope="module")
def client(folder):
    with client_for(folder) as client:
        yield client


def recommender_of(client):
    return client.app.state.service.recommender


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("recommend", {"user_id": "u1", "k": 3, "offset": 2, "filters": {"genres": {"none_of": ["drama"]}}}),
        ("recommend", {"history": ["i1", 7], "exclude": ["i7"], "explain": True, "timestamp": "2024-05-01"}),
        ("recommend", {"user_id": 42, "k": 300, "filters": {"studio": {"none_of": [False, 3]}}}),
        ("score", {"user_id": "u1", "items": ["i1", "unknown"], "explain": True}),
        ("similar", {"item_id": "i1", "k": 4}),
    ],
)
def test_a_reply_is_the_python_answer(client, name, body):
    reply = client.post(f"/{name}", json=body)
    expected = getattr(recommender_of(client), name)(**body).as_dict()
    assert reply.json() == expected | {"request_id": reply.headers["x-request-id"]}
    assert reply.headers["x-release"] == expected["release"]


@pytest.mark.parametrize("name", ["a/b/c", "sample", "ü 100%?#&", "<script>'\";--", "/lead//trail/"])
def test_an_id_in_a_path_may_hold_any_text(client, name):
    path = quote(name, safe="")
    assert client.patch(f"/items/{path}", json={"title": name}).json()["changed"] == 1
    assert client.get("/items", params={"q": name}).json()["items"][0]["item_id"] == name
    assert client.patch(f"/users/{path}", json={"club": "club-drama"}).json()["changed"] == 1
    assert client.post("/recommend", json={"user_id": name}).json()["source"] == "profile"
    assert client.delete(f"/users/{path}").status_code == 200
    assert client.post("/recommend", json={"user_id": name}).json()["source"] == "popular"


def test_writes_say_what_they_did(client):
    receipt = client.post("/events", json={"events": [event("web", "i1", event_id=1, browser="lynx")] * 2}).json()
    assert (receipt["recorded"], receipt["duplicates"], receipt["ignored"]) == (1, 1, ["browser"])
    assert client.post("/events", json={"events": []}).json()["recorded"] == 0
    assert client.post("/items", json={"items": [{"item_id": "i200", "hidden": True}]}).json()["changed"] == 1
    assert client.get("/items?q=i200").json()["items"] == []
    assert client.post("/users", json={"users": [{"user_id": "web", "age": 30}]}).json()["changed"] == 1
    assert len(client.get("/users/sample?limit=3").json()["users"]) == 3


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/recommend", {"k": MAX_K + 1}, 422, "`k`: .* 1000"),
        ("/recommend", {"history": [1] * (MAX_HISTORY + 1)}, 422, "`history`: .* 1000"),
        ("/score", {"items": [1] * (MAX_CANDIDATES + 1)}, 422, "`items`: .* 2000"),
        ("/events", {"events": [{}] * (MAX_ROWS + 1)}, 422, "`events`: .* 5000"),
        ("/recommend", {"userid": "u1"}, 422, "`userid`: there is no such field"),
        ("/recommend", {"user_id": True}, 422, "`user_id`: An id is a number"),
        ("/recommend", {"exclude": ["i1", ""]}, 422, "`exclude.1`: An id is a number"),
        ("/recommend", {"timestamp": {"day": 1}}, 422, "`timestamp` must be"),
        ("/recommend", {"user_id": "a\nb"}, 422, "one line"),
        ("/recommend", {"user_id": "\ud800"}, 422, "one line|user_id"),
        ("/recommend", {"filters": {"\ud800": {}}}, 422, "no such attribute"),
        ("/recommend", {"timestamp": float("nan")}, 422, "timestamp"),
        ("/recommend", [], 422, "JSON object"),
        ("/events", {"events": [event("u1", "i1", ratng=5)]}, 422, "Did you mean 'rating'"),
        ("/events", {"events": [event("u1", "i1", **{"\ud800": "\ud800"})]}, 422, "Unicode|events"),
        ("/events", {"events": [{}]}, 422, "user_id"),
        ("/items", {"items": [{"item_id": "i1", "year": 1e300}]}, 422, "must be a number"),
        ("/items", {"items": [{}]}, 422, "item_id"),
        ("/similar", {"item_id": "nope"}, 404, "no item 'nope'"),
        ("/recommend", {"user_id": "x" * MAX_BODY_BYTES}, 413, "limit of 1,048,576 bytes"),
    ],
    ids=lambda value: str(value)[:30].encode("ascii", "replace").decode(),
)
def test_a_wrong_request_is_told_where_and_why(client, path, body, status, message):
    reply = client.post(path, content=json.dumps(body), headers={"content-type": "application/json"})
    assert reply.status_code == status and re.search(message, reply.json()["detail"])
    assert reply.json()["request_id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize(
    ("content", "status"),
    [(b"{", 422), (b"\xff\xfe{", 400), (b"[" * 100_000, 400), ([b" " * 2**19] * 3, 413)],
    ids=range(4),
)
def test_a_body_that_cannot_be_read_is_refused(client, content, status):
    chunks = iter(content) if isinstance(content, list) else content
    assert client.post("/recommend", content=chunks, headers={"content-type": "application/json"}).status_code == status


def test_other_web_pages_can_neither_read_nor_write(client):
    for host, status in [
        ("other.example", 400),
        ("localhost.other.example", 400),
        ("[::1]:80", 200),
        ("shop.example", 200),
    ]:
        assert client.get("/health", headers={"host": host}).status_code == status
    origin = {"origin": "http://other.example", "access-control-request-method": "POST"}
    for reply in (client.options("/events", headers=origin), client.post("/recommend", json=ASK, headers=origin)):
        assert not [name for name in reply.headers if name.startswith("access-control")]
    for headers in ({"content-type": "text/plain"}, {}):  # what a page can send without asking first
        reply = client.post("/events", content=json.dumps({"events": [event("form", "i1")]}), headers=headers)
        assert reply.status_code == 422 and "Content-Type" in reply.json()["detail"]


def test_every_documented_endpoint_but_the_probes_needs_its_key(folder):
    client = client_for(folder, Access("192.0.2.1", READ, WRITE))  # nothing listens: the client calls the app itself
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            keys = ["", f"Bearer {READ[:-1]}", f"Basic {READ}", "Bearer \xe9", f"Bearer {READ}", f"bearer {WRITE}"]
            headers = [{"authorization": key.encode("latin-1"), "host": "any.example"} for key in keys]
            statuses = [client.request(method, path, headers=one).status_code for one in headers]
            refusals = [status if status in (401, 403) else None for status in statuses]
            is_write = method != "get" and path not in ("/recommend", "/score", "/similar")
            expected = [401] * 4 + [403 if is_write else None, None]
            assert refusals == ([None] * 6 if path in ("/health", "/ready") else expected), path
            assert ("security" in operation) == any(refusals)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0.0.0.0"], "needs an API key"),
        ([""], "needs an API key"),
        (["::1", ""], "16 or more"),
        (["127.0.0.1", READ, READ], "are the same"),
    ],
)
def test_unsafe_access_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Access(*arguments)


def test_the_openapi_page_loads_only_from_this_server_and_under_a_proxys_prefix(client):
    page, shown_at = client.get("/docs").text, "https://shop.example/recs/docs"
    addresses = re.findall(r"""(?:src=|href=|url: )["']([^"']+)""", page)
    addresses += [server["url"] + "/health" for server in client.get("/openapi.json").json()["servers"]]
    paths = [urljoin(shown_at, address).removeprefix("https://shop.example/recs") for address in addresses]
    assert len(paths) == 5 and all(path.startswith("/") and client.get(path).status_code == 200 for path in paths)


@pytest.mark.parametrize("access", [Access(), Access(write_key=WRITE)], ids=["open", "with keys"])
def test_every_example_in_the_openapi_page_succeeds_and_leaves_what_is_on_offer(workspace, access):
    with client_for(workspace, access) as client:
        document, failed = client.get("/openapi.json"), []
        on_offer = {item.item_id for item in recommender_of(client).search_items("item 1", 200)}
        for path, operations in document.json()["paths"].items():
            for method, operation in operations.items():
                url = path.format_map({one["name"]: one.get("example") for one in operation.get("parameters", ())})
                body = operation.get("requestBody", {}).get("content", {}).get("application/json")
                for example in body["examples"].values() if body else [{"value": None}]:
                    headers = {"authorization": f"Bearer {WRITE}"}
                    failed += [path] * client.request(method, url, json=example["value"], headers=headers).is_error
        assert on_offer == {item.item_id for item in recommender_of(client).search_items("item 1", 200)}
        assert not recommender_of(client).search_items("example")
    # The document needs no key, so where there are keys it names no real id, and `/similar` needs one.
    assert failed == ["/similar"] * access.has_keys
    assert bool(re.search(r'"[ui]\d+"|studio', document.text)) != access.has_keys
    assert ("| fusion.rank | The candidate's place once" in document.text) != access.has_keys


def test_a_log_line_is_json_and_names_no_user(client, caplog):
    with caplog.at_level(logging.INFO, "shortlist"):
        reply = client.delete("/users/someone-private")
        eventually(lambda: caplog.records)
    (line,) = (JsonLines().format(record) for record in caplog.records if record.name == "shortlist")
    assert "someone-private" not in line
    expected = {"message": "DELETE /users/{user_id}", "status": 200, **reply.json()}
    assert expected.pop("out_of_reach") == [] and json.loads(line).items() >= expected.items()


def test_writes_that_wait_for_the_lock_hold_up_no_read(client, folder):
    batches = [[event("w", n or None)] * (1 + n % 3) for n in range(50)]  # the first is wrong, and fails alone
    with ThreadPoolExecutor(50) as pool:
        with Workspace(folder).lock(WRITE_LOCK):
            writes = [pool.submit(client.post, "/events", json={"events": events}) for events in batches]
            eventually(lambda: all(write.running() for write in writes[1:]))
            for body in (ASK, ASK | {"explain": True}):
                assert client.post("/recommend", json=body).status_code == 200
            assert client.get("/metrics").status_code == 200 and not any(write.done() for write in writes[1:])
        assert [write.result().json().get("recorded") for write in writes] == [None, *map(len, batches[1:])]


def test_a_slow_explanation_holds_up_no_read_and_a_busy_engine_no_probe(client, monkeypatch):
    began, may_end, load = threading.Event(), threading.Event(), explain._contributions

    def load_slowly(path):
        began.set()
        assert may_end.wait(120)
        return load(path)

    monkeypatch.setattr(explain, "_contributions", load_slowly)
    with ThreadPoolExecutor(2) as pool:
        slow = pool.submit(client.post, "/recommend", json=ASK | {"explain": True})
        assert began.wait(120)
        assert client.post("/recommend", json=ASK).status_code == 200
        with recommender_of(client).manager.current.reader.lock:
            waiting = pool.submit(client.post, "/recommend", json=ASK)
            assert all(client.get("/health").status_code == 200 for _ in range(20)) and not waiting.done()
        may_end.set()
        assert slow.result().status_code == waiting.result().status_code == 200


def test_a_running_server_switches_release_and_no_answer_mixes_two(two_releases, caplog):
    workspace, lists = Workspace(two_releases), {}
    old, new = map(workspace.release, workspace.promotions())
    with client_for(two_releases) as client, ThreadPoolExecutor(1) as pool:

        def served_by(release):
            reply = client.post("/recommend", json=ASK).json()
            assert lists.setdefault(reply["release"], reply["items"]) == reply["items"]
            return reply["release"] == release.id

        assert served_by(new)
        for release, switch in ((old, lambda: rollback(workspace)), (new, lambda: promote(workspace, new))):
            switching = pool.submit(switch)
            eventually(lambda release=release: served_by(release))
            switching.result()
        assert lists[old.id] != lists[new.id]

        old.model_file.write_text("damaged")
        workspace.set_promotions([new.id, old.id])
        eventually(lambda: f"Still serving {new.id}" in caplog.text)
        assert served_by(new)


@pytest.mark.parametrize("held", ["the write lock", "the journal"])
def test_writes_that_cannot_be_made_in_time_get_503_and_are_never_made(workspace, monkeypatch, held):
    monkeypatch.setattr(service, "WAIT_SECONDS", 0.2)
    monkeypatch.setattr(service, "MOST_WAITING", 4)
    with client_for(workspace) as client, ThreadPoolExecutor(12) as pool, contextlib.ExitStack() as holding:
        if held == "the journal":
            other = sqlite3.connect(workspace / "data" / "journal.db", isolation_level=None)
            holding.enter_context(contextlib.closing(other)).execute("BEGIN IMMEDIATE")
        else:
            holding.enter_context(Workspace(workspace).lock(WRITE_LOCK))
        writes = [("/events", {"events": [event("refused", "i1")]}), ("/items", {"items": [{"item_id": "refused"}]})]
        replies = list(pool.map(lambda write: client.post(write[0], json=write[1]), writes * 6))
        assert {(reply.status_code, reply.headers["retry-after"]) for reply in replies} == {(503, "1")}
        holding.close()
        assert client.post("/events", json={"events": [event("welcome", "i1")]}).status_code == 200
        assert recommender_of(client).manager.journal.position() == 1


def test_an_app_that_is_mounted_in_another_follows_rules_and_promotions(a_day_later, tmp_path):
    host, workspace = FastAPI(), Workspace(copy(a_day_later, tmp_path / "copy"))
    host.mount("/shortlist", create_app(workspace.root))
    with TestClient(host, "http://localhost") as client:

        def ask():
            return client.post("/shortlist/score", json=ASK | {"items": ["i1"]}).json()

        assert len(ask()["items"]) == 1
        configure(workspace.root, rules={"blocklist": ["i1"]})
        earlier = rollback(workspace)
        eventually(lambda: (reply := ask())["release"] == earlier.id and not reply["items"])


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"GET /health HTTP/1.1\r\nHo",
        b"POST /events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{",
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET",
    ],
)
def test_a_client_that_stalls_is_dropped_and_an_idle_one_is_not(client, monkeypatch, sent):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.3)
    config = uvicorn.Config(client.app, port=free_port(), http=connections.Connection, lifespan="off", log_config=None)
    config.timeout_keep_alive, server = 600, uvicorn.Server(config)
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        pool.submit(asyncio.run, server.serve())
        stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        idle = stack.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", config.port)))
        idle.request("GET", "/health")
        idle.getresponse().read()
        stalled = stack.enter_context(socket.create_connection(("127.0.0.1", config.port), timeout=60))
        stalled.sendall(sent)
        while stalled.recv(2**16):
            pass
        idle.request("GET", "/health")
        assert idle.getresponse().status == 200
