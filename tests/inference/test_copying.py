"""What is hidden from a model comes through as typed, and what the model wrote stays as it is."""

import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seq2seq
from seq2seq.inference.placeholders import MARKS, masked, placeholders, values_in

FIELDS = [
    "https://example.com/a_(b)?c=1&d=يك#top",
    "ali.khan+work@mail.example.org",
    "/usr/local/bin/run.sh",
    r"C:\Users\me\a.txt",
    "src/main.rs",
    "max_tokens",
    "@zaid_k",
    "{name}",
    "%(box)s",
    "%s",
    "`a b`",
    "&nbsp;",
    "1,234,567.89",
    "2024-05-17",
    "+92 300 1234567",
    "-5",
    "4860",
    "€1,499.50",
    *MARKS,
]
SPANS = [*FIELDS, "<br/>", '<a @click="go">', "👩‍👩‍👧", "🇵🇰"]
# Each translation is right, and does not spell a number or a name as its source does.
REWORDED = {
    "The car costs $25,000.": "گاڑی $25،000 کی ہے۔",
    "The car costs 12,500 euros.": "Das Auto kostet 12.500 Euro.",
    "Come at 5 pm.": "Komm um 17 Uhr.",
    "Come at 6:30 pm.": "Komm um 18:30 Uhr.",
    "20 people came.": "Es kamen zwanzig Leute.",
    "He sold 5 million.": "اس نے 50 لاکھ بیچے۔",
    "He has an iPhone.": "اس کے پاس آئی فون ہے۔",
}


@pytest.fixture(scope="module")
def model(toy, toy_pairs, tmp_path_factory):
    """It knows its corpus by heart, so what it should write is known. Its languages are not named."""
    pairs = [*toy_pairs, *REWORDED.items()]
    for n, (thing, urdu) in itertools.product(range(26, 30), [("rice", "چاول"), ("fish", "مچھلی")]):
        pairs.append((f"Ali buys {n} {thing}.", f"علی {n} {urdu} خریدتا ہے۔"))
    pairs.append(("Ali eats 26 honey.", "علی 266 شہد کھاتا ہے۔"))
    folder = tmp_path_factory.mktemp("counting")
    for name, lines in zip(("source", "target"), zip(*pairs, strict=True), strict=True):
        (folder / name).write_text("\n".join(lines), encoding="utf-8")
    corpus = {"source": folder / "source", "target": folder / "target"}
    corpus |= {f"valid_{side}": path for side, path in corpus.items()}
    seq2seq.train(**toy | corpus, steps=500, learning_rate=0.01, dropout=0.0, out=folder / "run")
    trained = seq2seq.load(folder / "run", precision="float32")
    assert trained.info.verbatim
    return trained


@pytest.fixture(scope="module", params=["subword", "word", "char", "no attention"])
def any_model(request, model, toy, tmp_path_factory):
    if request.param == "subword":
        return model
    options = {"attention": False} if request.param == "no attention" else {"vocabulary": request.param}
    return seq2seq.train(**toy, **options, steps=15, out=tmp_path_factory.mktemp("other"))


def hidden(model, text, given=""):
    return placeholders(*masked(text, model.tokenizer), given)


def test_a_right_translation_is_not_altered(model):
    assert model.translate(list(REWORDED)) == list(REWORDED.values())
    tagged = model.translate([f"<p>{source}</p>" for source in REWORDED])
    assert tagged == [f"<p>{target}</p>" for target in REWORDED.values()]


@pytest.mark.parametrize("method", [{}, {"beam": 1}], ids=str)
def test_a_field_takes_its_place_in_the_right_translation(model, method):
    outputs = model.translate([f"Ali buys {span} rice." for span in FIELDS], **method)
    assert outputs == [f"علی {span} چاول خریدتا ہے۔" for span in FIELDS]


def test_a_garbled_stand_in_leaves_no_number_behind(model):
    assert "266" in model.translate("Ali eats 26 honey.")
    words = model.translate("Ali eats {a} honey.").split()
    words.remove("{a}")
    assert " ".join(words) == "علی شہد کھاتا ہے۔"


def test_tags_and_emoji_leave_the_translation_as_it_was(model):
    fish, rice = "علی مچھلی کھاتا ہے۔", "کسان چاول بیچتا ہے۔"
    line = "<p>Ali eats fish.</p> 😀 <p><i>The farmer sells rice.</i></p>"
    assert model.translate(line) == f"<p>{fish}</p> 😀 <p><i>{rice}</i></p>"
    tagged = model.translate("Ali <b>eats</b> fish.")
    assert re.sub(r"<b>(\S+)</b>", r"\1", tagged) == fish != tagged


@pytest.mark.parametrize(
    "method", [{}, {"beam": 1}, {"n_best": 3}, {"temperature": 2, "samples": 3}], ids=str
)
def test_any_output_is_the_models_own_text_and_the_span_once(any_model, method):
    config = any_model.method(**method, seed=1, max_tokens=30)
    lines = any_model.outputs([f"Ali buys {span} rice." for span in SPANS], config)
    for span, outputs in zip(SPANS, lines, strict=True):
        for output in outputs:
            (written,) = any_model.tokenizer.decode([any_model.ids(output)])
            before, after = (side.replace(" ", "") for side in output.text.split(span))
            assert written.replace(" ", "") in (before + after, f"{before}26{after}")


def test_hundreds_of_spans_come_through_and_their_tags_stay_paired(any_model):
    line = " and ".join(f"<i id={n}>Ali</i> eats www.a{n}.org/ fish" for n in range(80))
    output = any_model.translate(line, beam=1)
    assert sorted(map(int, re.findall(r"<i id=(\d+)>(?:(?!<i ).)*?</i>", output))) == list(range(80))
    assert all(output.count(f"www.a{n}.org/") == 1 for n in range(80))


_PIECES = st.sampled_from(["Ali eats", "fish", "26", ".", "?", "{a}", "%d", "%s", "<br/>", "😀", ""])
_DOCUMENTS = st.recursive(
    _PIECES,
    lambda inner: st.builds(
        lambda tag, gap, parts: f"<{tag}>{gap.join(parts)}</{tag}>",
        st.sampled_from("bi"),
        st.sampled_from([" ", ", "]),
        st.lists(inner, max_size=4),
    ),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(_DOCUMENTS, max_size=5))
def test_any_mixture_keeps_its_spans_their_nesting_and_the_order_of_its_fields(model, pieces):
    line = " ".join(pieces)
    output = model.translate(line, temperature=1, top_k=3, seed=1)
    ElementTree.fromstring(f"<p>{output}</p>")
    assert all(output.count(span) == line.count(span) for span in ("{a}", "<b>", "<i>", "<br/>", "😀"))
    assert re.findall("%[ds]", output) == re.findall("%[ds]", line)


def test_a_span_ends_before_the_sentences_punctuation(model):
    for span in SPANS:
        assert masked(f"Ali buys ({span}), {span}.", model.tokenizer)[1] == [span, span]


@pytest.mark.parametrize(
    "text",
    [
        "The king's 21st rice and/or 3.5 fish, 100% sure: 1 < 2, e.g. a 16-year-old in the mid-1960s.",
        "Jyotsna paid $25,000 or -2.500 for an iPhone at 10:30:15 in 1960 and 2019-20, 3 - 4 times.",
        "``rice,'' he said. ``fish'' it`s rice, it`s fish",
        "<Please write here> if a<b and so, then c>d",
    ],
)
def test_the_model_reads_prose_names_and_numbers_that_languages_write_differently(model, text):
    assert masked(text, model.tokenizer) == (text, [])


def test_an_amount_is_hidden_where_both_languages_read_it_alike(translator_folder):
    urdu = seq2seq.load(translator_folder)
    assert masked("Ali buys $25,000 or 19.99 rice", urdu.tokenizer)[1] == ["$25,000", "19.99"]
    assert values_in(urdu.translate("Ali buys $25,000 rice.")) == {"25000"}


def test_a_model_of_escaped_text_reads_entities(toy, model, tmp_path):
    source = tmp_path / "escaped.en"
    source.write_text(toy["source"].read_text().replace(" buys", " &apos;s"))
    escaped = seq2seq.train(**toy | {"source": source}, steps=1, out=tmp_path / "run")
    assert masked("Ali &apos;s fish", escaped.tokenizer)[1] == []
    assert masked("Ali &apos;s fish", model.tokenizer)[1] == ["&apos;"]


def test_an_element_moves_with_its_words(model):
    sentence = hidden(model, "Ali <a>eats</a> <b>fish</b>.")
    assert sentence.source == "Ali eats fish."
    assert sentence.finished("Ali Fisch isst", np.eye(3)[[0, 2, 1]]) == "Ali <b>Fisch</b> <a>isst</a>"


def test_a_stand_in_is_no_number_of_the_source_or_the_prefix(model):
    assert hidden(model, "۲۶ eats {a}5 and {b}", "27").source == "۲۶ eats 28 5 and 29"


@pytest.mark.parametrize(
    "output", ["x 26", "26 26 27", "26 277", "26 27 277", "26,27", "26 27،000", "26 27 000", "27 x 26"]
)
def test_a_stand_in_that_is_lost_repeated_part_of_a_number_or_out_of_order_does_not_fit(model, output):
    sentence = hidden(model, "%d files in %s")
    assert sentence.fits("۲۶ x 3 27ء") and not sentence.fits(output)
    assert sentence.restored("۲۶ x 3 27ء") == "%d x 3 %s"


def test_a_line_with_no_words_is_not_translated(model):
    lines = ["https://example.com/a?b", "3.14", "😀 {a}", "<hr>", "???", "* * *"]
    assert model.translate([*lines, "۱۲۳۴۵۶"]) == [*lines, "123456"]


def test_a_stream_shows_no_stand_in_and_adds_up_to_the_output(model):
    pieces, line = [], "Ali eats fish. Ali buys {thing} rice."
    (sentences,) = model.sentences([line], model.method(beam=1), on_text=pieces.append)
    assert "".join(pieces) == "علی مچھلی کھاتا ہے۔ علی {thing} چاول خریدتا ہے۔" and len(pieces) > 3
    source = model.tokenizer.decode([sentences[1].request.source])[0]
    assert "{" not in source and sentences[1].restored(source) == "Ali buys {thing} rice."


def test_a_prefix_and_a_glossary_stay_whole(model):
    terms = {"rice": "باسمتی چاول", "Node.js": "نوڈ"}
    output = model.translate("{rice} eats rice Node.js", prefix="کسان 44", glossary=terms, max_tokens=60)
    assert output.startswith("کسان 44 ") and all(term in output for term in (*terms.values(), "{rice}"))
    assert "Node" not in output
    sentence = hidden(model, "{a} x {b} y").fallback
    assert sentence.finished("p q r s", np.eye(2)[[0, 0, 0, 1]] * [[1], [0], [0], [1]], "p", ["r s"]) == (
        "p {a} q r s {b}"
    )


def test_it_can_be_turned_off(model):
    assert "{a}" not in model.translate("Ali eats {a}.", verbatim=False)


def test_numbers_are_compared_by_value():
    assert values_in("1,500 ۱۵۰۰ 1.500 1،500 2,5 2.5 007") == {"1500", "2.5", "7"}
