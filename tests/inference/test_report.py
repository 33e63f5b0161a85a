"""The evaluation report, as a browser shows it."""

import shutil

import pytest
import sacrebleu
from playwright.sync_api import sync_playwright

import seq2seq
from seq2seq.cli import evaluate
from seq2seq.evaluation.metrics import References, paired_bootstrap
from seq2seq.evaluation.report import Example, report_page

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
SCORES = {"chrf": 1.0, "bleu": 1.0, "perplexity": 1.0, "chrf_signature": "", "bleu_signature": ""}

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page(
            viewport={"width": 320, "height": 600}
        )


def show(page, rows, name="mine", language="en"):
    examples = [Example(n, source, wanted, outputs) for n, (source, wanted, *outputs) in enumerate(rows, 1)]
    _, references, *outputs = zip(*rows, strict=True)
    scores = paired_bootstrap(*outputs, References(references, language)) if outputs[1:] else SCORES
    page.set_content(report_page(examples, [name] * len(outputs), name, ("en", language), scores))


def table(page, section):
    return [row.split("\t") for row in page.locator(f"#{section} tr").all_inner_texts()[1:]]


def lines(page, section):
    return [int(text.split()[1]) for text in page.locator(f"#{section} dt:first-child").all_inner_texts()]


def test_lengths_words_and_worst_sentences_are_counted(page):
    rows = [
        ("a b c d e", "do not go now.", "do go now!"),
        ("a b c d e f", "we can stay here", "we can stay here"),
        ("a " * 51, "not now, not ever", "very very not so"),
    ]
    show(page, rows)
    chrf = [f"{sacrebleu.corpus_chrf([output], [[wanted]]).score:.1f}" for _, wanted, output in rows]
    assert [row[:3] for row in table(page, "lengths")] == [
        [words, "1", score] for words, score in zip(("1–5", "6–10", "51+"), chrf, strict=True)
    ]
    assert table(page, "missed") == [["not", "2", "3"], ["now", "1", "2"], ["ever", "1", "1"]]
    assert table(page, "invented") == [["very", "2", "2"], ["so", "1", "1"]]
    assert lines(page, "worst") == [3, 1, 2]


def test_a_rare_word_that_is_always_missed_shows_among_common_ones(page):
    common = " ".join(f"w{n}" for n in range(30))
    show(page, [("a", common, common)] * 9 + [("a", common, "")] * 3 + [("a", "aspirin", "")] * 2)
    assert table(page, "missed")[9:] == [["w9", "3", "12"], ["aspirin", "2", "2"]]


def test_two_models_are_shown_where_they_differ_most(page):
    right, near, wrong = "we can stay here", "we can stay", "no"
    outputs = (right, near), (wrong, right), (near, near), (right, wrong)
    show(page, [("a", right, *both) for both in outputs])
    assert (lines(page, "better"), lines(page, "worse")) == ([4, 1], [2])


@pytest.mark.parametrize("language", ["en", "ur"])
def test_text_stays_text_and_fits_a_phone(page, language):
    text = '</dd><img src=x> &amp; {{ 1 + 1 }} "<u>' + "w" * 200 + " ہے" * 200 * (language == "ur")
    show(page, [(text, text, text + "!", "other")] * 2, name=text, language=language)
    assert page.locator("#worst dd").all_text_contents()[:3] == [text, text, text + "!"]
    assert not page.locator("img, u, script, link").count() and page.title().endswith(text)
    assert page.evaluate("document.documentElement.scrollWidth") <= 320


def test_urdu_runs_right_to_left_around_what_does_not(page):
    mixed = "یہ آپ کا Chromium ہے 2024-03-15"
    show(
        page,
        [("Yours", mixed, mixed), ("He came", "وہ آج گھر واپس آیا۔", "وه آج گھر واپس آيا۔")],
        language="ur",
    )
    lefts = page.locator("dd", has_text="Chromium").first.evaluate(
        """(element, words) => words.map(word => {
            const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
            while (!texts.nextNode().data.includes(word));
            range.setStart(texts.currentNode, texts.currentNode.data.indexOf(word));
            range.setEnd(texts.currentNode, range.startOffset + word.length);
            return range.getBoundingClientRect().left;
        })""",
        ["2024", "15", "ہے", "Chromium", "یہ"],
    )
    assert lefts == sorted(lefts)
    assert not table(page, "missed")  # the two differ only in Arabic forms of the letters


def test_the_command_reports_on_one_model_or_two(page, toy, translator_folder, toy_pairs, tmp_path):
    pairs = [*toy_pairs[:5], (toy_pairs[0][0], ""), (toy_pairs[0][0], toy_pairs[-1][1])]
    (tmp_path / "test.tsv").write_text("en\tur\n" + "".join(f"{a}\t{b}\n" for a, b in pairs), "utf-8")
    report, weak = tmp_path / "report.html", tmp_path / "weak"
    seq2seq.train(**toy, steps=1, out=weak)
    for more, differing in (([], 0), (["--against", weak], 5)):
        arguments = ["--model", translator_folder, "--pairs", tmp_path / "test.tsv", "--report", report]
        evaluate.main(list(map(str, arguments + more)))
        page.goto(report.as_uri())
        assert lines(page, "worst")[0] == 8 and len(lines(page, "better")) >= differing
        assert page.locator("#worst dd").all_inner_texts()[:3] == [*pairs[-1], toy_pairs[0][1]]
