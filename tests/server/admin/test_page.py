"""The dashboard in a real browser, before a real proxy."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from callmend.jsontext import loads
from tests.support.admin import BOOK, CHAT, POLICY, TRICKY, chromium, waiting
from tests.support.application import Application, tool
from tests.support.entries import entry, fill
from tests.support.proxy import ADMIN_TOKEN, Proxy
from tests.support.replies import Says, calls

MARKUP = "<img src=x onerror=alert(1)><b id=forged>"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Fails the test if the page raised, broke its content policy, or asked for anything of another origin."""
    faults = []

    def open_page(proxy, address=f"/admin#token={ADMIN_TOKEN}", **options):
        page = browser.new_page(**options)
        page.clock.install()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(proxy.url) or faults.append(request.url))
        page.goto(proxy.url + address)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="module")
def busy(model_server, tmp_path_factory):
    """Ten calls: four valid, one repaired, three re-asked, two rejected. No test adds to them."""
    good, bad = calls("book", {"room": "a"}), calls("book", {"nights": 2})
    repaired = calls("book", '{"room": "b", "nights": "9007199254740993"}')
    turns = [[good], [good], [good], [repaired], [bad, good], [bad, bad, bad], [calls("wipe", {})]]
    with Proxy(tmp_path_factory.mktemp("busy"), model_server.url, policy=POLICY) as running:
        for replies in turns:
            model_server.play(*replies)
            Application(running.url, CHAT, [BOOK, tool("wipe")]).say()
        yield running


def poll(page):
    """Spares the test the wait for the page's next look."""
    page.clock.fast_forward(5000)


def rows(page):
    return page.locator("#list button")


def test_the_overview_has_the_totals(visit, busy):
    page = visit(busy)
    expect(page.locator("#tiles .figure")).to_have_text(["10", "40.0%", "71.4%", "60"])
    assert "token" not in page.url
    keys = ["valid 4", "repaired 1", "re-asked 3", "rejected 2", "withheld 0"]
    expect(page.locator("#legend .key")).to_have_text(keys)
    expect(page.locator("#tools tbody tr").first.locator("> *")).to_have_text(["book", "9", "44.4%", "1", "3", "1"])
    expect(page.locator("#models tbody tr > *")).to_have_text(["scripted", "10", "40.0%", "1", "3", "2", "60"])
    expect(page.locator("#repairs li > :is(code, b)")).to_have_text(["number_from_string", "1"])
    expect(page.locator("#problems li > :is(code, b)")).to_have_text(["missing", "3"])
    heights = page.locator(".bars i").evaluate_all("bars => bars.map(bar => bar.getBoundingClientRect().height)")
    top = int(page.locator(".scale span").first.inner_text())
    assert sum(heights) / page.locator(".bars").bounding_box()["height"] * top == pytest.approx(10, abs=0.2)

    page.locator("#rejections").get_by_role("button", name="wipe").click()
    expect(rows(page)).to_have_count(1)
    page.reload()  # the filters are in the address, and the tab keeps the token
    expect(rows(page)).to_have_count(1)
    rows(page).click()
    expect(page.get_by_role("dialog")).to_contain_text("Deciding rulepolicy.yaml:5")


def test_a_call_opens_to_its_diff_and_its_reasks_by_keyboard(visit, busy):
    page = visit(busy, f"/admin?outcome=repaired#token={ADMIN_TOKEN}")
    expect(rows(page)).to_have_count(1)
    page.get_by_role("button", name="Clear").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("dialog del")).to_have_text(['"9007199254740993"'])
    expect(page.locator("dialog ins")).to_have_text(["9007199254740993"])
    page.keyboard.press("Escape")
    expect(rows(page)).to_be_focused()

    page.get_by_role("combobox", name="Outcome").select_option("reasked")
    expect(rows(page)).to_have_count(3)
    rows(page).last.press("Enter")
    expect(page.locator(".kin .badge")).to_have_text(["re-asked", "valid"])
    expect(page.locator("dialog td").first).to_have_text("room")
    page.locator(".kin button").last.press("Enter")
    expect(page.locator("dialog header .badge")).to_have_text("valid")
    expect(page.locator(".kin button").last).to_be_focused()
    page.keyboard.press("Escape")

    page.locator("#chart").press("ArrowLeft")
    expect(page.locator("#legend > span").first).to_have_text(re.compile(r"^\d\d:\d\d$"))


def test_the_page_asks_for_the_token(visit, busy):
    page = visit(busy, "/admin#token=wrong-é-☃")
    expect(page.locator("#refusal")).to_have_text("That token is not this server's.")
    expect(page.locator("main")).to_be_hidden()
    page.keyboard.type(ADMIN_TOKEN)
    page.keyboard.press("Enter")
    expect(rows(page)).to_have_count(10)
    expect(page.locator("#sign-in")).to_be_hidden()


def test_an_approver_sees_exactly_what_then_passes(visit, guarded, model):
    with waiting(guarded, model, TRICKY, name=f"send{MARKUP}", user=MARKUP) as (_, seen):
        page = visit(guarded)
        card = page.get_by_role("article")
        expect(card.get_by_role("heading")).to_have_text(f"send{MARKUP}")
        expect(page).to_have_title("(1) callmend")
        shown = card.locator("pre").inner_text()
        assert shown.isascii()
        assert loads(shown.encode()) == loads(TRICKY.encode())
        page.get_by_label("Answering as").fill("cy")
        card.get_by_role("button", name="Approve", exact=True).press("Enter")
        expect(card.get_by_role("status")).to_have_text("Approved.")
        assert seen.result().calls == [(f"send{MARKUP}", json.loads(TRICKY))]
    poll(page)
    expect(rows(page).first).to_contain_text(f"send{MARKUP}approved by cy")
    expect(page.locator("#tools")).to_contain_text(f"send{MARKUP}")
    rows(page).first.click()
    expect(page.locator(".diff pre")).to_contain_text([MARKUP, '"account": 9007199254740993'])
    assert page.locator("dialog").inner_text().isascii()
    expect(page.locator("main img, dialog img, #forged")).to_have_count(0)


def test_a_reason_outlasts_a_refresh_and_reaches_the_model(visit, guarded, model):
    page = visit(guarded)
    expect(page.locator("#queue-note")).to_have_text("No call waits for a person.")
    with waiting(guarded, model, {"to": "all"}) as (_, seen):
        poll(page)
        page.get_by_label("Reason").fill("Too many")
        with page.expect_response("**/approvals?"):
            poll(page)
        page.get_by_role("button", name="Deny", exact=True).click()
        assert seen.result().calls == []
    assert "Too many" in model.requests[-1].results[0]["error"]["message"]
    page.mouse.move(0, 0)
    expect(page.get_by_role("article").get_by_role("status")).to_have_text("Denied.")
    page.clock.fast_forward(7000)
    expect(page.get_by_role("article")).to_have_count(0)


def test_an_approval_that_was_answered_elsewhere_cannot_be_answered(visit, guarded, model):
    with waiting(guarded, model, {"to": "bo"}):
        page = visit(guarded)
        expect(page.get_by_role("button", name="Approve", exact=True)).to_be_visible()
    poll(page)
    expect(page.get_by_role("article")).to_contain_text("answered elsewhere")
    expect(page.get_by_role("button", name="Approve", exact=True)).to_have_count(0)


def test_what_is_too_large_to_show_cannot_be_approved_unseen(visit, guarded, model):
    with waiting(guarded, model, {"body": "x" * 500_000}) as (approval, _):
        card = visit(guarded).get_by_role("article")
        expect(card).to_contain_text(f"callmend approvals approve {approval['id']}")
        expect(card.get_by_role("button")).to_have_text(["Deny"])


def test_the_list_is_live_pages_back_and_can_be_held(visit, guarded, model):
    def make(count):
        model.play(Says(calls=[("book", {"room": "a"})] * count))
        Application(guarded.url, CHAT, [BOOK], user="live").say()
        poll(page)

    page = visit(guarded, f"/admin?user=live#token={ADMIN_TOKEN}")
    expect(page.locator("#no-calls")).to_contain_text("No call matches")
    make(30)
    expect(rows(page)).to_have_count(25)
    page.get_by_role("button", name="Show older calls").click()
    expect(rows(page)).to_have_count(30)
    expect(page.locator("#older")).to_be_hidden()
    rows(page).first.hover()
    make(2)
    expect(page.locator("#held")).to_contain_text("Paused")
    assert rows(page).count() == 30
    page.mouse.move(0, 0)
    poll(page)
    expect(rows(page)).to_have_count(32)


def test_a_phone_needs_no_sideways_scrolling_and_dark_is_dark(visit, guarded, model):
    with waiting(guarded, model, {"to": "w" * 500}, name="send" + "w" * 60) as (_, seen):
        page = visit(guarded, viewport={"width": 360, "height": 740}, color_scheme="dark", has_touch=True)
        page.get_by_role("button", name="Approve", exact=True).tap()
        assert seen.result().calls
    poll(page)
    expect(page.locator("#tools")).to_contain_text("www")
    rows(page).filter(has_text="www").tap()
    overflow = "nodes => nodes.map(node => node.scrollWidth - node.clientWidth)"
    assert set(page.locator("html, dialog, pre, .scrolls").evaluate_all(overflow)) == {0}
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    page.emulate_media(color_scheme="light")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_an_empty_page_says_what_to_do_and_a_lost_server_is_named(visit, model, tmp_path):
    with Proxy(tmp_path, model.url) as fresh:
        page = visit(fresh)
        expect(page.locator("#no-totals")).to_contain_text(f"export OPENAI_BASE_URL={fresh.url}/v1")
        with ThreadPoolExecutor(1) as pool:  # this thread's event loop is the browser's
            pool.submit(fill, fresh.store, entry(at=time.time() - 3 * 86400)).result()
        poll(page)
        expect(page.locator("#no-totals")).to_contain_text("choose a longer period")
        page.get_by_label("Period").select_option(label="Last 7 days")
        expect(page.locator("#tiles .figure")).to_have_text(["1", "100%", "100%", "0"])
    poll(page)
    expect(page.locator("#trouble")).to_contain_text("callmend does not answer")
