"""Each part of the page, driven in headless Chromium."""

import re
import shlex
import shutil
import threading
from contextlib import contextmanager
from itertools import pairwise

import pytest
from playwright.sync_api import expect, sync_playwright

import seq2seq
from seq2seq.inference.translator import Translator
from seq2seq.server.worker import MODEL_THREAD

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"
MARKUP = '<img src=x onerror="document.title=1"><u>hi</u>'
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
PHONE = {"width": 390, "height": 664}
# The left edge of each character of a text, in the order in which they were typed.
LEFT_EDGES = """(element, text) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), places = [];
  while (walker.nextNode())
    for (let i = 0; i < walker.currentNode.length; i++) places.push([walker.currentNode, i]);
  const start = element.textContent.indexOf(text);
  return places.slice(start, start + text.length).map(([node, i]) => {
    const range = new Range();
    range.setStart(node, i);
    range.setEnd(node, i + 1);
    return range.getBoundingClientRect().left;
  });
}"""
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

    def visit(path, server=client, size=None):
        if size:
            page.set_viewport_size(size)
        page.goto(str(server.base_url.join(path)))
        return page

    yield visit
    page.close()
    assert not faults


def enter(field, value):
    field.fill(str(value))
    field.press("Enter")


def submit(page, label, text):
    enter(page.get_by_role("textbox", name=label), text)


def left_edges(locator, text):
    expect(locator).to_contain_text(text)
    return locator.evaluate(LEFT_EDGES, text)


def set_option(side, name, value):
    """Adds an option to one side's method."""
    side.get_by_label("Add an option").select_option(label=name)
    side.page.keyboard.type(str(value))
    side.page.keyboard.press("Tab")


@contextmanager
def paused():
    """Holds the thread that runs the models."""
    release = threading.Event()
    MODEL_THREAD.submit(release.wait)
    try:
        yield
    finally:
        release.set()


@pytest.fixture(scope="module")
def others(serve, toy, toy_text, writer_folder, two_way, tmp_path_factory):
    """A server with the less usual models, and the folder that holds its language models."""
    root = tmp_path_factory.mktemp("others")
    shutil.copytree(writer_folder, root / "writer")
    quick = {"steps": 30, "learning_rate": 0.01}
    seq2seq.train(**toy, attention=False, **quick, out=root / "blind")
    seq2seq.train(**toy_text | {"text": toy["target"]}, **quick, out=root / "urdu")
    seq2seq.train(**toy_text, tokenizer_from=root / "writer", steps=10, out=root / "weak one")
    models = {name: seq2seq.load(root / name) for name in ("blind", "writer", "weak one", "urdu")}
    with serve({"both": two_way} | models) as server:
        server.root, server.models = root, models
        yield server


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


def test_a_picked_word_stays_picked(visit):
    page = visit(f"/#translate?text={ENGLISH}")
    words = page.locator("button.word")
    words.nth(1).click()
    for elsewhere in (words.nth(2), page.locator(".source").last, page.locator(".map td").last):
        elsewhere.hover()
    expect(words.nth(1)).to_have_attribute("aria-pressed", "true")


def test_addresses_and_numbers_read_as_typed_inside_urdu_and_are_copied_so(visit):
    page = visit("/")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    output = page.locator("output")
    for span in ("https://example.com/", "+92 300 1234567", "(042) 123", "2024-03-15", "-5", "@ali", "f(x)"):
        text = f"بادشاہ {span} مچھلی کھاتا ہے۔"  # which comes back as it is, whatever the model has learned
        page.get_by_label("Text to translate").fill(text)
        assert all(a < b for a, b in pairwise(left_edges(output, span))), span
    expect(page.locator("textarea")).to_have_css("direction", "rtl")
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == text

    page.get_by_label("Text to translate").fill("بادشاہ مچھلی کھاتا ہے Google!")
    *name, mark = left_edges(output, "Google!")
    assert mark < min(name)  # it ends the sentence, not the name

    page.get_by_label("Text to translate").fill("بادشاہ مچھلی 15 <b>کھاتا</b> ہے۔")
    assert max(left_edges(output, "<b>")) < min(left_edges(output, "15"))  # a tag stays with its word

    page.get_by_label("Text to translate").fill("Ali eats https://example.com/ rice.")
    for place in (output, page.locator(".alternatives .text").first):
        assert all(a < b for a, b in pairwise(left_edges(place, "https://example.com/")))
    expect(page.locator("textarea")).to_have_css("direction", "ltr")


def test_an_alternative_is_listed_once(visit, monkeypatch):
    real = Translator.sentences

    def repeating(*arguments):
        lines = real(*arguments)
        return [[one._replace(outputs=[one.outputs[0]] * 3) for one in line] for line in lines]

    monkeypatch.setattr(Translator, "sentences", repeating)
    expect(visit(f"/#translate?text={ENGLISH}").locator(".alternatives .text")).to_have_text([URDU])


def test_the_limit_is_known_beforehand_and_its_message_is_in_view(visit):
    page = visit("/", size=PHONE)
    expect(page.locator(".count")).to_have_text("0 / 5,000")
    page.get_by_label("Text to translate").fill("Ali eats rice " * 400)
    expect(page.locator(".count")).to_have_text("5,600 / 5,000")
    expect(page.get_by_text("limit of 5,000 characters")).to_be_in_viewport(ratio=1)


def test_a_paused_or_stopped_server_gets_a_message_and_the_page_recovers(visit, serve, translator):
    with serve({"toy": translator}) as server:
        page = visit(f"/#translate?text={ENGLISH}", server)
        text, output, error = (
            page.locator("textarea"),
            page.locator("output"),
            page.locator("#translate .error"),
        )
        expect(output).to_have_text(URDU)
        page.clock.install()
        with paused():
            text.fill("Ali eats rice.")
            page.clock.run_for(4000)
            expect(error).to_contain_text("not answered yet")
            expect(output).to_be_empty()
        expect(output).to_have_text(translator.translate("Ali eats rice."))
        expect(error).to_be_hidden()
    text.fill("\n" * 200 + ENGLISH)
    expect(error).to_contain_text("does not answer")
    expect(error).to_be_in_viewport(ratio=1)
    with serve({"toy": translator}, port=server.base_url.port):
        expect(output).to_have_text(URDU)
        expect(error).to_be_hidden()


def test_a_two_way_model_can_be_swapped(visit, others):
    page = visit(f"/#translate?text={ENGLISH}", others)
    expect(page.locator("output")).to_have_text(URDU)
    page.get_by_role("button", name="Swap").click()
    expect(page.locator("output")).to_have_text(ENGLISH)
    expect(page.locator("textarea")).to_have_css("direction", "rtl")
    page.get_by_role("link", name="See the search").click()
    expect(page.locator(".finishers .chosen .text")).to_have_text(ENGLISH)
    expect(page.locator("#beam .scroller")).to_have_css("direction", "ltr")


def test_a_model_without_attention_says_so(visit, others):
    page = visit(f"/#translate?way=blind:ur&text={ENGLISH}", others)
    expect(page.get_by_text("This model has no attention.")).to_be_visible()
    page.locator("button.word").last.click()
    expect(page.locator(".map")).to_have_count(0)
    page.get_by_role("link", name="See the search").click()
    expect(page.locator(".finishers")).to_contain_text(others.models["blind"].translate(ENGLISH))


def test_a_part_without_its_model_says_so(visit, serve, translator):
    with serve({"toy": translator}) as server:
        page = visit("/", server)
        page.get_by_role("tab", name="Translate").press("ArrowRight")
        page.keyboard.press("ArrowRight")
        expect(page.get_by_text("This part needs a language model")).to_be_visible()


def test_the_tree_is_the_search_that_made_the_translation_with_its_winner_in_view(visit):
    page = visit(f"/#beam?text={ENGLISH}&beam=1&length_alpha=0", size=PHONE)
    expect(page.locator(".finishers .text")).to_have_count(1)
    page.get_by_role("tab", name="Translate").click()
    page.get_by_label("Text to translate").fill("The boy sells honey\nAli eats rice. The king eats fish 🙂")
    card = page.locator(".sentence").nth(2)
    expect(card).to_contain_text("🙂")
    alternatives = card.locator(".alternatives .text").all_text_contents()
    card.get_by_role("link", name="See the search").click()
    expect(page.get_by_role("spinbutton", name="Beam")).to_have_value("5")
    expect(page.locator(".finishers td.text")).to_have_count(5)
    expect(page.locator(".finishers")).to_contain_text(alternatives[0])
    assert "🙂" in alternatives[0]
    expect(page.locator(".node.finished.won")).to_be_in_viewport(ratio=1)


def test_changing_the_model_during_a_search_shows_only_the_new_ones(visit, others):
    page = visit("/#beam?way=writer:en&text=The", others)
    expect(page.locator(".finishers .chosen")).to_contain_text("The")
    with paused():
        submit(page, "Sentence or prompt", "Ali")
        page.get_by_role("combobox", name="Model").select_option("urdu:ur")
        assert page.locator("#beam .result").is_hidden()  # at once, not when the page tires of waiting
    expected = others.models["urdu"].generate("Ali", beam=5, max_tokens=20)
    expect(page.locator(".finishers .chosen .text")).to_have_text(expected)
    expect(page.locator("#beam .scroller")).to_have_css("direction", "rtl")


def test_beam_search(visit):
    page = visit("/")
    page.get_by_label("Text to translate").fill(ENGLISH)
    page.get_by_role("link", name="See the search").click()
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

    set_option(right, "top-k", 2)
    expect(right.locator(".stages")).to_contain_text("top-k2 tokens")
    token = right.locator(".token").nth(2)
    token.click()
    expect(right.locator("tr.chosen .piece")).to_have_text(token.get_attribute("data-token"))
    expect(right.locator("tr.cut").first).to_contain_text("cut by top-k")

    left.get_by_label("Method").select_option(label="beam: beam 5, no-repeat-ngram 4")
    expect(left.locator(".outputs")).to_contain_text("--no-repeat-ngram 4")
    left.get_by_label("strategy", exact=True).select_option("exact")
    expect(left.locator(".outputs")).to_contain_text("Proved")


def test_a_tokens_table_accounts_for_what_each_option_kept(visit):
    page = visit("/#generate?seed=1")
    left = page.locator(".side").first
    stage = left.locator(".stages li", has_text="top-p").inner_text()
    assert int(re.search(r"(\d+)% of the mass it got", stage)[1]) >= 90
    left.get_by_label("Method").select_option(label="sample: top-k 40")
    expect(left.locator(".stages")).to_contain_text("top-k40 tokens")
    listed = left.locator("tr:has(.piece):not(.cut)").count()
    expect(left.locator(".distribution")).to_contain_text(f"and {40 - listed} more kept")
    assert int(left.locator("tr", has_text="cut by top-k").last.locator("td").first.inner_text()) > 40


def test_both_sides_share_the_seed_prompt_and_length(visit):
    page = visit("/#generate?prompt=The&seed=1")
    expect(page.locator(".flags")).to_have_count(2)
    for label, value in {"Prompt": "Ali", "Seed": "5", "Tokens": "9"}.items():
        page.locator("#generate").get_by_label(label).fill(value)
    page.locator(".side").last.get_by_label("Method").select_option(label="sample: top-p 0.9")
    for side in page.locator(".side").all():
        expect(side.locator(".flags")).to_contain_text("--max-tokens 9 --seed 5")
        expect(side.locator(".text b")).to_have_text("Ali")


def test_an_urdu_language_model_replaces_the_last_ones_results(visit, others):
    page = visit("/#generate?seed=3", others)
    texts = page.locator(".outputs .text")
    expect(texts).to_have_count(2)
    with paused():
        page.get_by_role("combobox", name="Model").select_option("urdu")
        assert texts.count() == 0
    expect(texts.first).to_have_text(others.models["urdu"].generate("", seed=3, max_tokens=40))
    expect(texts.first).to_have_css("direction", "rtl")
    tokens = texts.first.locator(".token")
    assert tokens.first.bounding_box()["x"] > tokens.nth(1).bounding_box()["x"]


def test_the_flags_of_an_amateur_give_the_text_again(visit, others, script, tmp_path):
    page = visit("/#generate?prompt=The&seed=2", others)
    left = page.locator(".side").first
    left.get_by_label("amateur", exact=True).select_option("weak one")
    expect(left.locator(".stages b")).to_have_text(
        ["model", "plausibility", "amateur", "temperature", "top-p"]
    )
    flags = shlex.split(" ".join(left.locator(".flags code").all_inner_texts()))
    assert "--amateur" in flags
    shutil.copytree(others.root, tmp_path, dirs_exist_ok=True)
    expect(left.locator(".text")).to_have_text(script("generate", "The", *flags).stdout)


def test_on_a_phone_generate_shows_its_work_and_then_both_texts(visit):
    page = visit("/#generate", size=PHONE)
    with paused():
        page.get_by_role("button", name="Generate").click()
        working = page.locator("[aria-busy=true] .outputs").first
        expect(working).to_be_in_viewport()
        assert "Writing" in working.evaluate("own => getComputedStyle(own, '::after').content")
    for side in page.locator(".side").all():
        expect(side.locator(".text")).to_be_in_viewport(ratio=1)


def test_the_manuals_example_runs_and_refusals_name_controls(visit):
    page = visit("/#generate?prompt=The&seed=1")
    left, part = page.locator(".side").first, page.locator("#generate")
    left.get_by_label("Method").select_option(label="beam: beam 5, top-k 5, degeneration-penalty 0.2")
    top_k = left.get_by_label("top-k", exact=True)
    enter(top_k, 40)
    expect(left.locator(".flags")).to_contain_text("--top-k 40")

    for field, wrong, said in [
        (top_k, 400, "Lower “top-k”."),
        (top_k, 2.5, "top-k: "),
        (part.get_by_label("Tokens"), 500, "Lower “Tokens”, or shorten the prompt."),
        (part.get_by_label("Tokens"), "", "Tokens: "),
        (part.get_by_label("Seed"), 10**18, "Seed: "),
    ]:
        right = field.input_value()
        enter(field, wrong)
        expect(left.locator(".error")).to_contain_text(said)
        assert not re.search("--|_|decoding", left.locator(".error").inner_text())
        expect(left.locator(".outputs")).to_be_empty()
        enter(field, right)

    visit(f"/#beam?text={ENGLISH}&length_alpha=99")
    expect(page.locator("#beam .error")).to_contain_text("“Length alpha” must be")


def test_back_and_reload_keep_ones_place(visit):
    page = visit("/")
    page.get_by_label("Text to translate").fill(ENGLISH)
    page.get_by_role("link", name="See the search").click()
    page.get_by_role("slider").press("Home")
    page.get_by_label("Step forward").click()
    page.get_by_role("tab", name="Generate").click()
    right = page.locator(".side").last
    right.get_by_label("Method").select_option(label="sample: temperature 1.5")
    set_option(right, "top-k", 7)
    submit(page, "Prompt", "The")  # with a random seed
    expect(page.locator(".outputs .text")).to_have_count(2)
    written = page.locator(".outputs .text").all_text_contents()

    page.reload()
    expect(page.locator(".outputs .text")).to_have_text(written)
    expect(right.get_by_label("top-k", exact=True)).to_have_value("7")
    page.go_back()
    expect(page.locator(".outputs .text").first).to_be_hidden()
    page.go_back()
    expect(page.locator(".story")).to_contain_text("Step 2 of")
    page.go_back()
    expect(page.locator("output")).to_have_text(URDU)
    expect(page.locator("output")).to_be_visible()


def test_a_broken_link_says_what_is_wrong_or_falls_back(visit):
    for part, field in {
        "translate": "way",
        "beam": "way",
        "generate": "model",
        "neighbours": "model",
    }.items():
        page = visit(f"/#{part}?{field}=gone&text=a&word=a")
        expect(page.locator(f"#{part} .error").first).to_contain_text(re.compile("Model: |Direction: "))
    visit('/#generate?left={"strat&nothing=1')
    expect(page.locator(".outputs .text")).to_have_count(2)


def test_neighbours(visit, client):
    page = visit("/#neighbours")
    submit(page, "Word", "fish")
    nearest = client.post("/api/neighbours", json={"word": "fish", "count": 16}).json()["neighbours"]
    expect(page.locator(".near .piece")).to_have_text([own["token"] for own in nearest])
    page.locator(".near button").first.click()
    expect(page.locator("#neighbours h2")).to_have_text(f"Nearest to {nearest[0]['token']}")


def test_an_urdu_words_pieces_run_right_to_left(visit):
    pieces = visit("/#neighbours?word=پاکستانیوں").locator("#neighbours h2 .piece")
    expect(pieces.nth(1)).to_be_visible()
    assert all(a.bounding_box()["x"] > b.bounding_box()["x"] for a, b in pairwise(pieces.all()[:4]))


def test_markup_stays_text_and_a_phone_never_scrolls_sideways(visit):
    page = visit("/", size={"width": 320, "height": 568})
    text = f"Ali {MARKUP} eats rice and {'fish' * 15}."
    for tab, field, shown in [
        ("Translate", "Text to translate", "<img"),
        ("Beam search", "Sentence or prompt", "<img"),
        ("Generate", "Prompt", MARKUP),
        ("Neighbours", "Word", "no row of its own"),
    ]:
        page.get_by_role("tab", name=tab).click()
        submit(page, field, text)
        expect(page.locator("section:visible :is(.result, .outputs)").first).to_contain_text(shown)
        if tab == "Generate":
            page.locator("summary").first.click()
            page.locator(".token").first.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, tab
    assert page.locator("img, u").count() == 0 and page.title() == "rnn-seq2seq"


def test_the_docs_need_no_network(visit):
    page = visit("/docs")
    page.locator("[data-path='/translate']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("translatedText")
