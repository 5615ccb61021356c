"""The demo page, tested in the system's Chromium."""

import shutil

import numpy as np
import pandas
import pytest
from playwright.sync_api import expect, sync_playwright

import cofi_rs
from cofi_rs import serve

LARGE_ID = 2**53 + 1
MARKUP = '<img src=x onerror="document.title=1"></bdi><b>bold</b> {"item":5}'
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(start_server, browser):
    """Opens a server's page. Fails on script errors, CSP violations and cross-origin requests."""
    pages, errors = [], []

    def open_page(client, **device):
        page, url = browser.new_page(reduced_motion="reduce", **device), f"{client.base_url}"
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: "401" in message.text or errors.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith(url) or errors.append(request.url)
        )
        assert "default-src 'none'" in page.goto(url).headers["content-security-policy"]
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture(scope="module")
def film_client(run_server, fit_model):
    """A server whose item ids collide as JavaScript numbers, with markup and overlong titles."""
    titles = {LARGE_ID + index: f"Film {chr(65 + index)}" for index in range(20)}
    titles |= {LARGE_ID: "Amélie", LARGE_ID + 2: MARKUP, LARGE_ID + 4: "W" * 200}
    with run_server(fit_model(items=list(titles)).set_titles(titles)) as client:
        yield client


def expect_recommendations(page, model, history, **filters):
    items = model.recommend_for(history, 8, **filters)["item"].tolist()
    names = [model.titles_.get(item, f"Item {item}") for item in items]
    expect(page.locator("#recommendation-list .title")).to_have_text(names)
    return items


def search_title(page, text, title):
    page.fill("#search-input", text)
    expect(page.locator("#result-list .title")).to_have_text([title])
    return page.locator("#result-list li")


def test_page_supports_search_rating_explanation_and_similar_items(open_page, film_client):
    page, model = open_page(film_client), film_client.model
    initial_items = expect_recommendations(page, model, {})
    search_title(page, "amelie", "Amélie").get_by_label("5 of 5").click()
    search_title(page, "bold", MARKUP).get_by_label("4 of 5").click()
    history = {LARGE_ID: 5, LARGE_ID + 2: 4}
    personalized_items = expect_recommendations(page, model, history)
    assert personalized_items != initial_items
    expect(page.locator("#history-list .title")).to_have_text([MARKUP, "Amélie"])
    expect(page.locator("#recommendations-caption")).to_contain_text("2 ratings")

    first_row, explanation = (
        page.locator("#recommendation-list li").first,
        model.explain(history, personalized_items[0]),
    )
    first_row.locator("summary").click()
    ranking_score = f"{explanation.relevance_explanation.score:.2f}".replace("-", "−")
    expect(first_row.locator("table").first.locator("td").last).to_have_text(ranking_score)
    expect(first_row.locator("table").first).to_contain_text(MARKUP)
    expect(first_row.locator("td").last).to_have_text(f"{explanation.score:.2f}")

    page.locator("#history-list .title").first.click()
    related = model.similar_items(LARGE_ID + 2, 8)["neighbour"].tolist()
    expect(page.locator("#result-list .title")).to_have_text(
        [model.titles_[item] for item in related]
    )
    expect(page.locator("#results-caption")).to_have_text(f"Related to {MARKUP}")
    assert page.locator("main img, main b").count() == 0
    page.click("#back")
    expect(page.locator("#result-list .title")).to_have_text([MARKUP])
    page.click("#clear")
    expect_recommendations(page, model, {})


def test_enter_waits_for_pending_search(open_page, film_client):
    page, pending_routes = open_page(film_client), []
    expect(page.locator("#search-input")).to_be_focused()
    page.route("**/search?*", lambda route: pending_routes.append(route))
    with page.expect_request("**/search?*"):
        page.fill("#search-input", "film t")
    page.keyboard.press("Enter")
    expect(page.locator("#search-input")).to_be_focused()
    while not pending_routes:
        page.wait_for_timeout(10)
    pending_routes[0].continue_()
    expect(page.get_by_role("toolbar", name="Film T").first.locator("button").first).to_be_focused()


def test_page_supports_keyboard_navigation(open_page, film_client):
    page, model = open_page(film_client), film_client.model
    expect_recommendations(page, model, {})
    expect(page.locator("#search-input")).to_be_focused()
    page.keyboard.type("amel")
    expect(page.locator("#result-list .title")).to_have_text(["Amélie"])
    for key in ["Enter", *["ArrowRight"] * 4, "Space"]:
        page.keyboard.press(key)
    top_item = expect_recommendations(page, model, {LARGE_ID: 5})[0]
    for key in ["Tab", "Tab", "Space"]:
        page.keyboard.press(key)
    expect_recommendations(page, model, {LARGE_ID: 5, top_item: 1})
    # The rated row is removed, and the focus stays at the same list index.
    expect(page.locator("#recommendation-list li").first.get_by_label("1 of 5")).to_be_focused()
    page.keyboard.press("/")
    expect(page.locator("#search-input")).to_be_focused()


def test_page_fits_phone_viewport(open_page, film_client):
    page = open_page(film_client, **PHONE)
    search_title(page, "www", "W" * 200).get_by_label("5 of 5").tap()
    expect_recommendations(page, film_client.model, {LARGE_ID + 4: 5})
    for view in ("search", "history", "recommendations"):
        page.tap(f"nav [data-view={view}]")
        expect(page.locator("section:visible")).to_have_id(view)
        assert page.locator("html").evaluate("page => page.scrollWidth") == 320
    page.locator("#recommendation-list .title").first.tap()
    expect(page.locator("#results-caption")).to_be_visible()


@pytest.mark.parametrize(
    ("kind", "label", "value"), [("binary", "Dislike", 0), ("implicit", "Like", 1)]
)
def test_like_button_toggles_history(open_page, clients, kind, label, value):
    page, model = open_page(clients[kind]), clients[kind].model
    button = search_title(page, "proto", "Item __proto__").get_by_label(label, exact=True)
    button.click()
    expect_recommendations(page, model, {"__proto__": value})
    expect(button).to_have_attribute("aria-pressed", "true")
    button.click()
    expect_recommendations(page, model, {})


def test_page_prompts_for_token_and_filters_popular_items(open_page, start_server, fit_model):
    client = start_server(
        fit_model(items=list(range(1000))), serve.AccessPolicy(token="correct-horse-battery")
    )
    page = open_page(client)
    page.fill("#token", "wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("Invalid token.")
    page.fill("#token", "correct-horse-battery")
    page.keyboard.press("Enter")
    expect_recommendations(page, client.model, {})
    with page.expect_request("**/recommend-for") as request:
        page.get_by_label("Well-known only").check()
    popular = client.reloader.snapshot.model.state_.get_title_index().find_matches("", 500)
    assert request.value.post_data_json["candidates"] == list(map(str, popular))
    expect_recommendations(page, client.model, {}, candidates=popular)


@pytest.fixture(scope="module")
def shop_client(run_server):
    directory = cofi_rs.datasets.example_files().ratings.parent
    orders = pandas.read_csv(directory / "orders.csv", dtype={"customer_id": "string"}).dropna()
    data = cofi_rs.Interactions.from_frame(orders, "customer_id", "sku", False, "order_date")
    model = cofi_rs.ImplicitModel(threads=1).fit(data)
    model.update_item_metadata(pandas.read_csv(directory / "products.csv"))
    with run_server(model.update_item_metadata([{"item": "K-01", "note": MARKUP}])) as client:
        yield client


def test_session_list_follows_order_and_horizon(open_page, shop_client):
    page, model = open_page(shop_client), shop_client.model
    for title in ("Fountain pen", "Camping stove"):
        search_title(page, title, title).get_by_label("Add").click()
    session = ["S-01", "O-01"]
    items = expect_recommendations(page, model, session, horizon="next_event")
    assert items != model.recommend_for(session[::-1], 8, horizon="next_event")["item"].tolist()
    first_row = page.locator("#recommendation-list li").first
    expect(first_row).to_contain_text("Gas cartridge")
    expect(first_row.locator("summary")).to_have_text("Because you added Camping stove")
    page.get_by_label("Predict").select_option("all_time")
    assert expect_recommendations(page, model, session, horizon="all_time") != items


def test_timed_model_names_trend_and_repeat_as_reasons(open_page, start_server):
    rng, row_count = np.random.default_rng(0), 6000
    users, times = rng.integers(200, size=row_count), np.arange(row_count)
    bestsellers = 40 + times // 250
    items = np.where(rng.random(row_count) < 0.6, rng.integers(40, size=200)[users], bestsellers)
    data = cofi_rs.Interactions.from_arrays(users, items, times=times)
    model = cofi_rs.ImplicitModel(threads=1).fit(data).set_titles({7: "Tea", 63: "Pumpkin"})
    page = open_page(start_server(model))
    search_title(page, "tea", "Tea").get_by_label("Add").click()
    page.get_by_label("Allow repeats").check()
    expect_recommendations(page, model, [7], horizon="next_event", exclude_seen=False)
    for item, name, headline, label in [
        (7, "repeat", "You have added it before", "You already have it"),
        (63, "trend", "Trending now", "Recent trend"),
    ]:
        row = page.locator("#recommendation-list li", has=page.get_by_text(headline)).first
        expect(row.locator(".title").first).to_have_text(model.titles_[item])
        row.locator("summary").click()
        term = model.explain([7], item, horizon="next_event").baseline_terms[name]
        expect(row.locator("tr", has_text=label)).to_contain_text(f"+{term:.2f}")


def test_attribute_filters_compose(open_page, shop_client):
    page, model = open_page(shop_client), shop_client.model
    page.get_by_label("category").select_option("Garden")
    page.get_by_label("in stock").select_option("Yes")
    page.get_by_label("price up to").fill("10")
    page.keyboard.press("Enter")
    where = {"category": "Garden", "in_stock": True, "price": {"lte": 10}}
    assert len(expect_recommendations(page, model, [], horizon="next_event", where=where)) == 5
    page.get_by_label("note").select_option(MARKUP)
    expect(page.locator("#recommendations-caption")).to_have_text("No item matches these filters.")
    assert page.locator("main img, main b").count() == 0


def test_history_is_no_reason_for_item_that_it_did_not_promote(open_page, film_client):
    page, model = open_page(film_client), film_client.model
    search_title(page, "amelie", "Amélie").get_by_label("5 of 5").click()
    items = expect_recommendations(page, model, {LARGE_ID: 5})
    fallback_items = model.recommend_for({}, 8, exclude=[LARGE_ID])["item"].tolist()
    is_promoted = [item not in fallback_items[: index + 1] for index, item in enumerate(items)]
    assert set(is_promoted) == {False, True}
    headlines = page.locator("#recommendation-list summary").all_inner_texts()
    names_history = [text.startswith("Because you") for text in headlines]
    outcomes = set(zip(is_promoted, names_history, strict=True))
    assert outcomes - {(True, False)} == {(False, False), (True, True)}
