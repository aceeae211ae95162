"""The page and the report, in real Chromium."""

import shutil
import socket
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from shortlist import Recommender
from shortlist.feature_repo.journal import Journal
from shortlist.pipelines.report.page import render
from shortlist.serving.http.access import Access
from shortlist.serving.http.app import create_app
from shortlist.serving.promotion import promote
from shortlist.workspace import Workspace
from tests.serving.releases import twin_ordered_by
from tests.serving.support import RedisServer, configure

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
UNBROKEN = "Donaudampfschifffahrtsgesellschaft" * 4
PHONE = {"width": 320, "height": 640}
PATIENCE_MS = 60_000  # the first request may compile kernels
KEY = "a-key-that-only-reads"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not program:
        pytest.skip("Chromium is not on PATH; on Debian, install the package `chromium`")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test on any script error or breach of the page's own policy."""
    tab, faults = browser.new_page(), []
    tab.set_default_timeout(PATIENCE_MS)
    tab.on("pageerror", faults.append)
    tab.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield tab
    tab.close()
    assert not faults


@contextmanager
def serving(folder, access):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(create_app(folder, access), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def shop(trained, tmp_path_factory):
    """The item `i6` and the first of `u0`'s list have titles that are hard to show, and its second is hidden."""
    folder = shutil.copytree(trained, tmp_path_factory.mktemp("page") / "workspace", symlinks=True)
    recommender = Recommender.open(folder)
    first, second = (entry.item_id for entry in recommender.recommend("u0", 2))
    recommender.update_items([{"item_id": item, "title": f"{MARKUP} {UNBROKEN}"} for item in ("i6", first)])
    recommender.hide(second)
    return configure(folder, placements={"email": {"k": 4}})


@pytest.fixture(scope="module")
def address(browser, shop):
    with serving(shop, Access()) as url:
        yield url


def show_user(page, address, user):
    page.goto(address)
    expect(page.locator("#list > li")).to_have_count(10)
    page.get_by_label("User", exact=True).fill(user)
    page.keyboard.press("Enter")
    expect(page.locator("#list-heading")).to_have_text(f"Top 10 for user {user}")


def tab_to(page, selector):
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


def fits_its_window(page):
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def test_the_page_shows_each_stage_of_a_users_list(page, address, shop):
    show_user(page, address, "u0")
    answer = Recommender.open(shop).recommend("u0", explain=True)
    expect(page.locator("#list .item")).to_have_text([entry.title for entry in answer])
    expect(page.locator("#list summary")).to_have_text([entry.explanation.reason for entry in answer])
    expect(page.locator("#history .name")).to_have_text([entry.title for entry in answer.trace.history])
    last = answer.trace.history[0]
    expect(page.locator("#history .facts").first).to_have_text(
        f"{last.timestamp[:16].replace('T', ' ')} UTC · rated {last.rating:g}"
    )
    expect(page.locator("#history-note")).to_contain_text(f"{answer.trace.events} events")
    for route, panel in zip(answer.trace.routes, page.locator("#routes details").all(), strict=True):
        found = sum(route in entry.explanation.routes for entry in answer)
        expect(panel).to_contain_text(f"{answer.trace.descriptions[route]} {route}found {found} of the 10")
        expect(panel.locator(".listed")).to_have_count(found)
    expect(page.locator("#routes summary")).to_contain_text(list(answer.trace.routes))
    expect(page.locator("#removed summary", has_text="Hidden")).to_have_text("Hidden 1")
    why = answer[0].explanation
    reasons = page.locator("#list .reasons").first
    expect(reasons).to_contain_text(f"Recall put it at {why.recall_rank}, the ranker at {why.ranker_rank}")
    expect(reasons.locator(".push")).to_contain_text(list(why.contributions))
    expect(reasons.locator(".push")).to_contain_text([text.replace("`", "")[:-1] for text in why.meanings.values()])


def test_a_visit_by_keyboard_alone_writes_nothing_and_stays_on_this_server(page, address, shop):
    journal, asked = Journal(Workspace(shop)), []
    position = journal.position()
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    expect(page.locator("#list > li")).to_have_count(10)
    tab_to(page, "#visit")
    page.keyboard.press("Enter")
    expect(page.locator("#list-heading")).to_have_text("Top 10 for a visitor")

    tab_to(page, "#search")
    page.keyboard.type("of item 101")
    expect(page.locator("#found .item")).to_have_text(["Title of item 101"])
    page.keyboard.press("ArrowDown")
    expect(page.locator("#found .item")).to_be_focused()
    page.keyboard.press("ArrowUp")
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.press("Enter")
    expected = Recommender.open(shop).recommend(history=["i101"])
    expect(page.locator("#list .item")).to_have_text([entry.title for entry in expected])

    tab_to(page, "#list .item")
    page.keyboard.press("Enter")
    expect(page.locator("#history li")).to_contain_text([expected[0].title, "Title of item 101"])
    expect(page.locator("#list-heading")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#history li")).to_have_text([f"{expected[0].title}Remove"])

    assert journal.position() == position
    assert all(url.startswith(address) for url in asked)


def test_a_link_a_reload_and_back_keep_the_visit_the_cart_and_the_placement(page, address, shop):
    recommender, titles = Recommender.open(shop), page.locator("#list .item")
    (hidden,) = (one for one in recommender.recommend("u0", explain=True).trace.removed if one.rule == "hidden")
    page.goto(f"{address}#item={hidden.item_id}")
    expect(page.locator("#history .name")).to_have_text([hidden.title])
    page.get_by_role("searchbox").fill("of item 101")
    page.locator("#found").get_by_role("button", name="Add Title of item 101 to the cart").click()
    page.get_by_label("Placement").select_option("email")
    expected = recommender.recommend(history=[hidden.item_id], cart=["i101"], placement="email")
    expect(titles).to_have_text([entry.title for entry in expected])
    page.reload()
    expect(titles).to_have_text([entry.title for entry in expected])
    expect(page.locator("#cart li")).to_contain_text(["Title of item 101"])
    page.go_back()
    expect(titles).to_have_count(10)
    expect(page.get_by_label("Placement")).to_have_value("")

    page.goto(f"{address}#user=u3&context.device=phone")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("`context.device`: this release has no such field")
    page.get_by_label("Context: device").fill("")
    page.keyboard.press("Enter")
    expect(titles).to_have_text([entry.title for entry in recommender.recommend("u3")])


def test_a_release_without_its_ranker_is_compared_and_then_promoted_while_the_page_is_open(page, workspace):
    twin, served = twin_ordered_by(workspace, "recall"), Recommender.open(workspace)
    expected = [entry.title for entry in served.recommend("u0", release=twin.id)]
    with serving(workspace, Access()) as url:
        page.goto(f"{url}#user=u0")
        expect(page.locator("#list-note")).to_contain_text("ordered by the ranker")
        page.get_by_label("Compare with release").select_option(twin.id)
        expect(page.locator("#other-list .item")).to_have_text(expected)
        expect(page.locator("#list .item")).to_have_text([entry.title for entry in served.recommend("u0")])
        page.set_viewport_size(PHONE)
        assert fits_its_window(page)
        page.go_back()
        expect(page.locator("#other")).to_be_hidden()

        promote(Workspace(workspace), twin, force=True)
        expect(page.locator("#news")).to_contain_text(f"Release {twin.id} is now served")
        expect(page.locator("#list .item")).to_have_text(expected)
        expect(page.locator("#compare option")).to_have_text(["None", served.release])
        expect(page.locator("#list-note")).to_contain_text("in the order in which recall found them")
        expect(page.locator("main")).not_to_contain_text("ranker")


def test_the_page_tells_of_a_redis_outage_and_recovers_by_itself(page, workspace, tmp_path):
    redis = RedisServer(tmp_path)
    try:
        with serving(configure(workspace, store={"redis_url": redis.url}), Access()) as url:
            page.goto(f"{url}#user=u0")
            expect(page.locator("#list summary")).to_have_count(10)
            titles = page.locator("#list .item").all_text_contents()
            redis.stop()
            page.reload()
            expect(page.locator("#list-note")).to_contain_text("The online store is down")
            expect(page.locator("#list > li")).to_have_count(10)
            expect(page.locator("#history-note")).to_have_text("Not available.")
            expect(page.get_by_role("heading", name="Removed by the rules")).to_be_hidden()
            redis.start()
            expect(page.locator("#list .item")).to_have_text(titles)
    finally:
        redis.stop()


def test_titles_stay_text_and_fit_a_phone(page, address):
    page.set_viewport_size(PHONE)
    show_user(page, address, "u0")
    page.get_by_role("searchbox").fill("<script>")
    expect(page.locator("#found li")).to_contain_text([MARKUP, MARKUP])
    expect(page.locator("#list")).to_contain_text(MARKUP)
    assert page.locator("main img, main script").count() == 0
    assert page.evaluate("() => window.ran") is None
    assert fits_its_window(page)


def test_the_page_says_when_a_user_is_unknown_or_the_server_is_gone(page, address):
    show_user(page, address, "nobody")
    expect(page.locator("#history-note")).to_have_text("No event of this user is known.")
    page.set_viewport_size(PHONE)
    page.route("**/recommend", lambda route: route.abort())
    page.get_by_role("button", name="Someone else").click()
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer")
    page.get_by_role("searchbox").fill("of item 1")
    expect(page.locator("#found li")).to_have_count(8)
    page.locator("#hint").scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.locator("#list-heading")).to_contain_text("No list for user")
    expect(page.locator("#list > li")).to_have_count(0)


def test_the_page_asks_for_the_read_key(page, shop):
    with serving(shop, Access(read_key=KEY)) as url:
        page.goto(url)
        expect(page.locator("#key")).to_be_focused()
        page.keyboard.type("not-the-key\n")
        expect(page.get_by_role("alert")).to_contain_text("That key is wrong")
        page.locator("#key").fill(KEY)
        page.keyboard.press("Enter")
        expect(page.locator("#list > li")).to_have_count(10)
        expect(page.locator("#key-form")).to_be_hidden()


def test_the_report_stands_alone_keeps_text_as_text_and_fits_a_phone(page, trained, tmp_path):
    report, name = Workspace(trained).served().report, "genre.<script>ran=1</script> $5 to $_^ 映画"
    report.ranker.gain[name] = 1
    report.settings["events"]["path"] = f"{MARKUP}{UNBROKEN}"
    report.dropped_routes = [MARKUP]
    file, asked = tmp_path / "report.html", []
    file.write_text(render(report, "one"), "utf-8")
    page.set_viewport_size(PHONE)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(file.as_uri())

    expect(page.get_by_role("heading", level=1)).to_contain_text("It beats a list of popular items")
    assert name in page.locator("svg text").all_text_contents()
    tab_to(page, "summary")
    page.keyboard.press("Enter")
    expect(page.locator("details code", has_text=MARKUP)).to_be_visible()
    assert page.locator("script, img").count() == 0
    assert asked == [file.as_uri()]
    assert fits_its_window(page)
