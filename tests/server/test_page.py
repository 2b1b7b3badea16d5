"""The page and the API's docs, in Chromium."""

import math
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import sync_playwright

from tests.server.corpus import DOCUMENTS, WORDS

MARKUP = "\"'><img src=x onerror=alert(1)></title></textarea><script>alert(1)</script><i class=injected>{{7*7}}&amp;"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    offline_flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline_flags)


@pytest.fixture(scope="module")
def browser_page(browser):
    return browser.new_page()


@pytest.fixture
def open_page(browser_page, client):
    """Open a path. The test fails on a cross-origin request, a content security policy violation or a script error."""
    violations, origins = [], set()
    listeners = {
        "request": lambda request: request.url.startswith(("data:", *origins)) or violations.append(request.url),
        "console": lambda message: "Content Security Policy" in message.text and violations.append(message.text),
        "pageerror": lambda error: violations.append(error),
    }

    def navigate_to(path, server_client=client):
        origins.add(str(server_client.base_url.join("/")))
        browser_page.goto(str(server_client.base_url.join(path)))
        return browser_page

    for event, listener in listeners.items():
        browser_page.on(event, listener)
    yield navigate_to
    for event, listener in listeners.items():
        browser_page.remove_listener(event, listener)
    browser_page.set_viewport_size({"width": 1280, "height": 720})
    assert not violations


def click_and_wait(target):
    with target.page.expect_navigation():
        target.click()


def get_hit_ids(page):
    return page.locator(".metadata code").all_text_contents()


def test_search_form_submits_by_keyboard_and_highlights_hits(open_page, sample_index):
    page = open_page("/")
    page.locator("input[name=q]:focus").wait_for()
    page.keyboard.type("oceans +wind")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.url.endswith("/?q=oceans+%2Bwind")
    assert get_hit_ids(page) == sample_index.search("oceans +wind", syntax="simple").ids
    assert set(page.locator("mark").all_text_contents()) == {"ocean", "wind"}


def test_facet_and_pagination_links_support_browser_history(open_page, sample_index):
    page, where = open_page("/?q=ocean+heat"), {"tags": "red"}
    filtered_results = sample_index.search("ocean heat", where=where)
    click_and_wait(page.get_by_role("link", name=f"red {filtered_results.total}"))
    assert (get_hit_ids(page), page.locator("main h2").text_content()) == (
        filtered_results.ids,
        f"{filtered_results.total} hits",
    )
    click_and_wait(page.get_by_role("link", name="Next"))
    assert get_hit_ids(page) == sample_index.search("ocean heat", where=where, offset=10).ids
    page.go_back()
    assert get_hit_ids(page) == filtered_results.ids
    click_and_wait(page.get_by_role("link", name="Remove tags"))
    assert get_hit_ids(page) == sample_index.search("ocean heat").ids


def test_model_control_changes_ranking_and_keeps_filter(open_page, sample_index):
    page = open_page('/?q=ocean+heat&filter={"year":2001}')
    page.get_by_text("Ranking").click()
    page.locator("label", has_text="two-stage").click()
    page.get_by_role("spinbutton", name="mu").fill("7.5")
    page.get_by_label("Order").select_option("-rating")
    click_and_wait(page.get_by_role("button", name="Apply"))
    results = sample_index.search("ocean heat", model="two-stage:mu=7.5", where={"year": 2001}, sort="-rating")
    assert "model=two-stage:mu%3D7.5" in page.url
    assert get_hit_ids(page) == results.ids
    assert page.locator(".explanation b").first.text_content() == f"−{-results.scores[0]:.3f}"
    assert page.get_by_role("spinbutton", name="mu").input_value() == "7.5"


@pytest.mark.parametrize("model", ["dirichlet:mu=5", "bm25"])
def test_charts_use_common_scale(open_page, sample_index, model):
    page = open_page(f"/?q=ocean+heat+ice&model={model}")
    terms = [term for hit in sample_index.search("ocean heat ice", model=model) for term in hit.explain().terms]
    values = [abs(math.log(term.probability / term.p) if term.p else term.contribution) for term in terms]
    widths = page.locator(".explanation rect").evaluate_all(
        "bars => bars.map(bar => bar.getBoundingClientRect().width)"
    )
    assert max(widths) > 30
    assert [width / max(widths) for width in widths] == pytest.approx(
        [value / max(values) for value in values], abs=0.01
    )


def test_charts_show_log_ratios_with_rescoring_bonuses(open_page):
    chart = open_page("/?q=ocean+heat&preset=accurate").locator(".explanation").first
    assert "#opening" in chart.text_content()
    assert "evidence" in chart.locator("thead").first.text_content()


def test_hit_links_to_document_and_more_like_this(open_page, sample_index):
    page, top_hit = open_page("/?q=storm"), sample_index.search("storm")[0]
    click_and_wait(page.locator(".hit h3 a").first)
    assert top_hit.document["text"] in page.locator("dd").all_text_contents()
    click_and_wait(page.get_by_role("link", name="More like this"))
    assert get_hit_ids(page) == sample_index.more_like_this(top_hit.id).ids


def test_long_explanation_shows_top_terms_and_collapses_others(open_page):
    chart = open_page(f"/?q={'+'.join(WORDS)}").locator(".explanation").first
    assert chart.locator("tbody tr:visible").count() == 4
    chart.get_by_text("8 more terms").click()
    assert sorted(chart.locator("tbody th:visible").all_text_contents()) == sorted(WORDS)


def test_page_escapes_markup_in_all_fields(open_page, create_index, start_server):
    markup_fields = {"title": MARKUP, "text": f"word {MARKUP}"}
    documents = [{"id": f"{MARKUP}{i}", MARKUP: f"{i % 2}{MARKUP}", **markup_fields} for i in range(4)]
    server_client = start_server(create_index(documents), facets=[MARKUP], title=MARKUP)

    def assert_markup_is_escaped(page):
        assert page.locator(".injected, script, img[src=x]").count() == 0
        assert MARKUP[2:40] in page.locator("main").text_content()

    page = open_page("/", server_client)
    page.get_by_role("searchbox").fill(f"word {MARKUP}")
    click_and_wait(page.get_by_role("button", name="Search"))
    assert page.get_by_role("searchbox").input_value() == f"word {MARKUP}"
    assert page.locator(".snippet").first.text_content() == f"word {MARKUP}"
    assert page.locator("h3 a").first.text_content() == MARKUP
    assert_markup_is_escaped(page)
    for link in ("aside a", ".metadata a", "h3 a"):
        click_and_wait(page.locator(link).first)
        assert_markup_is_escaped(page)
    for name in ("model", "sort", "like"):
        assert_markup_is_escaped(open_page(f"/?{urlencode({name: MARKUP})}", server_client))


def test_error_page_keeps_form_values(open_page):
    page = open_page("/?q=ocean&model=dirichlet:mu=-1")
    assert "mu must be" in page.get_by_role("alert").text_content()
    assert page.get_by_role("searchbox").input_value() == "ocean"
    assert page.get_by_role("radio", name="dirichlet", exact=True).is_checked()


def test_lean_index_page_shows_charts_and_notice(open_page, create_index, start_server):
    page = open_page("/?q=ocean", start_server(create_index(DOCUMENTS, lean=True)))
    assert page.locator(".explanation rect").count() == 10
    assert "This index is lean" in page.locator("main").text_content()


def test_narrow_viewport_has_no_horizontal_overflow(open_page):
    page = open_page(f"/?q=ocean+{'w' * 150}&model=two-stage")
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_page_follows_preferred_color_scheme(open_page):
    page, brightness = open_page("/"), {}
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        color = page.evaluate("getComputedStyle(document.body).backgroundColor")
        brightness[scheme] = int(color.removeprefix("rgb(").partition(",")[0])
    assert brightness["dark"] < 50 < 200 < brightness["light"]


@pytest.mark.parametrize("method", ["get", "post"])
def test_swagger_ui_runs_search_without_external_assets(open_page, method):
    page = open_page("/docs")
    page.locator(f"#operations-search-{method}_search .opblock-summary-control").click()
    page.get_by_role("button", name="Try it out").click()
    if method == "get":
        page.get_by_placeholder("query").fill("heat")
    with page.expect_response("**/api/search*") as response_info:
        page.get_by_role("button", name="Execute").click()
    assert response_info.value.json()["hits"]
