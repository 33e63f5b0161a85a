"""Each part of the page, driven in headless Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"
MARKUP = '<img src=x onerror="document.title=1"><u>hi</u>'
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def visit(browser, client):
    """Opens a page, and fails the test if a script breaks or anything is asked of another host."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("console", lambda note: "Content Security Policy" in note.text and faults.append(note.text))
    page.on("request", lambda own: re.match(r"http://127\.0\.0\.1:|data:", own.url) or faults.append(own.url))

    def visit(path, server=client):
        page.goto(str(server.base_url.join(path)))
        return page

    yield visit
    page.close()
    assert not faults


def submit(page, label, text):
    field = page.get_by_role("textbox", name=label)
    field.fill(text)
    field.press("Enter")


def test_translate(visit):
    page = visit("/")
    page.get_by_label("Text to translate").fill(ENGLISH)
    expect(page.locator("output")).to_have_text(URDU)
    expect(page.locator("output")).to_have_css("direction", "rtl")
    words, sources = page.locator("button.word"), page.locator(".source")
    expect(words).to_have_text([re.compile(rf"{word}\d+%") for word in URDU.split()])
    assert words.first.bounding_box()["x"] > words.last.bounding_box()["x"]
    expect(page.locator(".map td")).to_have_count(16)
    assert (
        page.evaluate("""async () => (await document.fonts.load('1em "Arabic script"', "ہے")).length""") == 1
    )

    looked = sources.all_inner_texts()
    words.first.press("ArrowLeft")
    expect(words.nth(1)).to_be_focused()
    assert sources.all_inner_texts() != looked

    second = page.locator(".alternatives button").nth(1)
    second.click()
    expect(words.locator("bdi")).to_have_text(second.locator(".text").inner_text().split())

    page.get_by_label("Text to translate").fill("a" * 5001)
    expect(page.locator("#translate .error")).to_contain_text("--max-characters")
    expect(page.locator("output")).to_be_empty()


def test_the_direction_can_be_swapped(visit, serve, two_way):
    with serve({"both": two_way}) as server:
        page = visit("/", server)
        page.get_by_label("Text to translate").fill(ENGLISH)
        expect(page.locator("output")).to_have_text(URDU)
        page.get_by_role("button", name="Swap").click()
        expect(page.locator("output")).to_have_text(ENGLISH)
        expect(page.locator("textarea")).to_have_css("direction", "rtl")
        page.get_by_role("tab", name="Translate").press("ArrowRight")
        page.keyboard.press("ArrowRight")
        expect(page.get_by_text("This part needs a language model")).to_be_visible()


def test_beam_search(visit):
    page = visit("/")
    page.get_by_label("Text to translate").fill(ENGLISH)
    page.get_by_role("button", name="See the search").click()
    expect(page.locator(".finishers .chosen .text")).to_have_text(URDU)
    expect(page.locator(".node.finished.won")).to_have_count(1)

    page.get_by_role("slider").press("Home")
    expect(page.locator(".node.kept")).to_have_count(5)
    expect(page.locator(".node.pruned")).to_have_count(3)
    page.get_by_label("Step forward").click()
    expect(page.locator(".story")).to_contain_text("Step 2 of")
    page.locator(".node.pruned").last.click()
    expect(page.locator(".path").first).to_contain_text("pruned")
    expect(page.locator(".node.traced")).to_have_count(2)
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".story")).not_to_contain_text("Step 2 of")


def test_generate(visit, writer):
    page = visit("/#generate")
    left, right = page.locator(".side").first, page.locator(".side").last
    page.get_by_label("Seed").fill("7")
    submit(page, "Prompt", "The")
    expect(left.locator(".text")).to_have_text(writer.generate("The", seed=7, max_tokens=40))
    expect(right.locator(".text")).to_have_text(writer.generate("The", strategy="greedy", max_tokens=40))

    right.get_by_label("Add an option").select_option("top_k")
    page.keyboard.type("2")
    page.keyboard.press("Tab")
    expect(right.locator(".stages")).to_contain_text("top-k2 tokens")
    token = right.locator(".token").nth(2)
    token.click()
    expect(right.locator("tr.chosen .piece")).to_have_text(token.get_attribute("data-token"))
    expect(right.locator("tr.cut").first).to_contain_text("cut by top-k")

    left.get_by_label("Method").select_option(label="beam: beam 5, no-repeat-ngram 4")
    expect(left.locator(".outputs")).to_contain_text("--no-repeat-ngram 4")
    left.get_by_label("Add an option").select_option("n_best")
    page.keyboard.type("9")
    page.keyboard.press("Tab")
    expect(left.locator(".error")).to_contain_text("Raise --beam")
    left.get_by_label("strategy", exact=True).select_option("exact")
    expect(left.locator(".outputs")).to_contain_text("Proved")
    left.locator("[name=amateur]").select_option("twin")
    expect(left.locator("option[value=plausibility]")).to_have_count(1)


def test_neighbours(visit, client):
    page = visit("/#neighbours")
    submit(page, "Word", "fish")
    nearest = client.post("/api/neighbours", json={"word": "fish", "count": 16}).json()["neighbours"]
    expect(page.locator(".near .piece")).to_have_text([own["token"] for own in nearest])
    page.locator(".near button").first.click()
    expect(page.locator("#neighbours h2")).to_have_text(f"Nearest to {nearest[0]['token']}")


def test_markup_stays_text_and_a_phone_never_scrolls_sideways(visit):
    page = visit("/")
    page.set_viewport_size({"width": 360, "height": 700})
    text = f"Ali {MARKUP} eats rice and {'fish' * 15}."
    for tab, field, shown in [
        ("Translate", "Text to translate", "<img"),
        ("Beam search", "Sentence or prompt", "<img"),
        ("Generate", "Prompt", MARKUP),
        ("Neighbours", "Word", "no row of its own"),
    ]:
        page.get_by_role("tab", name=tab).click()
        submit(page, field, text)
        expect(page.locator("section:visible .result")).to_contain_text(shown)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, tab
    assert page.locator("img, u").count() == 0 and page.title() == "rnn-seq2seq"


def test_the_docs_need_no_network(visit):
    page = visit("/docs")
    page.locator("[data-path='/translate']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("translatedText")
