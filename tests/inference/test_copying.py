import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seq2seq
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.inference.splitting import Splitter
from seq2seq.inference.verbatim.copying import Copies
from seq2seq.inference.verbatim.numbers import values_in
from seq2seq.inference.verbatim.placing import Draft, Trace
from seq2seq.inference.verbatim.spans import PLACE, Finder
from seq2seq.inference.word_attention import words_of

SPANS = [
    "https://example.com/a_(b)?c=1&d=يك#top",
    "ali.khan+work@mail.example.org",
    "/usr/local/bin/run.sh",
    r"C:\Users\me\a.txt",
    "src/main.rs",
    "@zaid_k",
    "{name}",
    "%(box)s",
    "%s",
    "<br/>",
    "👩‍👩‍👧",
    "🇵🇰",
    "SARS-CoV-2",
    "iPhone",
    "Jyotsna",
    "1,234,567.89",
    "2024-05-17",
    "+92 300 1234567",
    "1860",
    "你好",
    PLACE,
]


@pytest.fixture(scope="module")
def model(translator_folder):
    return seq2seq.load(translator_folder, precision="float32")


@pytest.fixture(scope="module", params=["subword", "word", "char", "no attention"])
def any_model(request, model, toy, tmp_path_factory):
    if request.param == "subword":
        return model
    options = {"attention": False} if request.param == "no attention" else {"vocabulary": request.param}
    return seq2seq.train(**toy, **options, steps=15, out=tmp_path_factory.mktemp("other"))


def found(tokenizer, text):
    return [text[span.start : span.end] for span in Finder(tokenizer).spans(text)]


def looking(tokenizer, read, written, columns):
    """Attention in which each written word looks at one source word."""
    weights, words = np.zeros((len(written), len(read))), words_of(tokenizer, read)[0]
    for rows, column in zip(words_of(tokenizer, written)[0], columns, strict=True):
        weights[rows, words[column].start] = 1
    return weights


def in_languages(tokenizer, source, target):
    return Tokenizer(tokenizer._model, tokenizer.kind, source, target, "the chrome")


def test_a_span_ends_before_the_sentences_punctuation(model):
    for span in set(SPANS) - {"1860"}:
        assert found(model.tokenizer, f"Ali buys ({span}), {span}.") == [span, span]


def test_ordinary_text_has_no_spans(model):
    text = "The king's 21st rice and/or 3.5 fish, 100% sure: 1 < 2, e.g. a 16-year-old in the mid-1960s."
    assert found(model.tokenizer, text) == []


def test_what_is_a_name_or_foreign_depends_on_the_language(model):
    urdu, german = (in_languages(model.tokenizer, source, "en") for source in ("ur", "de"))
    assert found(urdu, "میں chrome اور/یا linux چلاتا ہوں") == ["chrome", "linux"]
    assert found(urdu, "main chrome chalata hoon") == found(german, "der Donaudampfer") == []


@pytest.mark.parametrize(
    "method", [{}, {"beam": 1}, {"n_best": 3}, {"temperature": 2, "samples": 3}], ids=str
)
def test_every_span_comes_through_once(any_model, method):
    config = any_model.method(**method, seed=1, max_tokens=30)
    lines = any_model.outputs([f"Ali buys {span} rice." for span in SPANS], config)
    for span, outputs in zip(SPANS, lines, strict=True):
        assert [output.text.count(span) for output in outputs] == [1] * len(outputs), span


def test_hundreds_of_spans_come_through_and_their_tags_stay_paired(any_model):
    line = " and ".join(f"<i id={n}>Ali</i> eats www.a{n}.org/ {100 + n} Qux{n}" for n in range(80))
    output = any_model.translate(line, beam=1)
    assert sorted(map(int, re.findall(r"<i id=(\d+)>[^<]*</i>", output))) == list(range(80))
    assert all(output.count(f"www.a{n}.org/") == 1 and f"Qux{n}" in output for n in range(80))
    assert values_in(line) <= values_in(output)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.sampled_from([*SPANS, "Ali eats", "23", "24.5", "<b>", "</b>", ".", "?", ","]), max_size=9)
)
def test_no_mixture_loses_a_span(model, pieces):
    output = model.translate(" ".join(pieces), temperature=2, seed=1)
    assert all(piece in output for piece in pieces if piece in (*SPANS, "<b>", "</b>"))
    assert output.count(PLACE) == pieces.count(PLACE)


def test_tags_and_emoji_leave_the_translation_as_it_was(model):
    plain = model.translate("Ali eats fish.")
    assert model.translate("<p>Ali eats fish.</p> 😀") == f"<p>{plain}</p> 😀"
    tagged = model.translate("Ali <b>eats</b> fish.")
    assert re.sub(r"<b>(\S+)</b>", r"\1", tagged) == plain != tagged


def test_an_element_moves_with_its_words(model):
    read, written = (
        model.tokenizer.encode_source(["Ali eats fish"])[0],
        model.tokenizer.encode_target(["علی مچھلی ہے"])[0],
    )
    ((part,),) = Splitter(model.tokenizer, 100).parts(["Ali <a>eats</a> <b>fish</b>."])
    trace = Trace(read, (), written, looking(model.tokenizer, read, written, [0, 2, 1]))
    assert (
        Draft("علی مچھلی ہے", part.copies, trace, model.tokenizer).finished() == "علی <b>مچھلی</b> <a>ہے</a>"
    )


def test_a_line_with_no_words_is_not_translated(model):
    lines = ["https://example.com/a?b", "3.14", "😀 {a}", "<hr>"]
    assert model.translate([*lines, "۱۲۳۴۵۶"]) == [*lines, "123456"]


def test_a_stand_in_is_no_number_of_the_source_or_the_prefix(model):
    ((part,),) = Splitter(model.tokenizer, 100).parts(["۲۳ eats {a}5 and {b}"], prefix="24")
    assert part.copies.source == "۲۳ eats 25 5 and 26"
    assert part.copies.finished("23 26, 26 255 25ء 24") == "23 {b}, {a} 24"


def test_a_stream_shows_no_stand_in_and_adds_up_to_the_output(model):
    pieces, line = [], "Ali eats fish. Ali buys {thing} rice."
    (sentences,) = model.sentences([line], model.method(beam=1), on_text=pieces.append)
    assert "".join(pieces) == model.translate(line, beam=1) and len(pieces) > 3
    source = model.tokenizer.decode([sentences[1].task.source])[0]
    assert "{" not in source and sentences[1].restored(source) == "Ali buys {thing} rice."


def test_a_prefix_and_a_glossary_come_first(model):
    terms = {"Jyotsna": "جیوتسنا بی بی", "Node.js": "نوڈ"}
    output = model.translate("Qux7 Jyotsna eats Node.js 45", prefix="کسان 44", glossary=terms, max_tokens=60)
    assert output.startswith("کسان 44 ") and all(term in output for term in (*terms.values(), "Qux7", "45"))
    assert "Jyotsna" not in output and "Node" not in output


def test_it_can_be_turned_off(model):
    assert "{a}" not in model.translate("Ali eats {a}.", verbatim=False)


@pytest.mark.parametrize(
    ("source", "terms", "output", "respelled"),
    [
        ("in 1860", (), "im 18600", "im 1860"),
        ("in ۱۸۶۰", (), "im 186", "im 1860"),
        ("1,500 or 2.5", (), "۱۵۰۰ 2,5", "۱۵۰۰ 2,5"),
        ("5 million", (), "50 لاکھ", "50 لاکھ"),
        ("68 or 689", (), "689", "689"),
        ("by Equinox", ("Equinox",), "von Equino.", "von Equinox."),
    ],
)
def test_near_misses_are_respelled(source, terms, output, respelled):
    assert Copies(source, terms).respelled(output) == respelled


def test_a_number_inside_another_is_missing():
    assert Copies("19 COVID-19 68 2.5", ("COVID-19",)).missing("COVID-19 689 25") == ["19", "68", "2.5"]


@pytest.mark.parametrize(
    ("source", "output", "completed"),
    [
        ("x 120 80", "x 80 80", "x 120 80"),
        ("x 2 y", "x zwei y", "x zwei y"),
        ("x 45 y", "x z y", "x 45 z y"),
        ("x Qux y", "x (garbled), y", "x (Qux), y"),
        ("x Qux y", "x ہے y", "x Qux ہے y"),
    ],
)
def test_what_is_lacking_goes_where_the_model_looked(source, output, completed, model):
    tokenizer = model.tokenizer
    read, written = tokenizer.encode_source([source])[0], tokenizer.encode_target([output])[0]
    weights = looking(tokenizer, read, written, [0, 1, 2])
    copies = Copies(source, ("Qux",) * ("Qux" in source))
    assert Draft(output, copies, Trace(read, (), written, weights), tokenizer).finished() == completed


def test_backticks_hide_code_but_not_quotations(model):
    assert found(model.tokenizer, "run `a b` or ``c``.") == ["`a b`", "``c``"]
    for text in ("``rice,'' he said. ``fish''", "`` rice '' or `` fish ''", "it`s rice, it`s fish"):
        assert found(model.tokenizer, text) == []


def test_a_line_of_punctuation_is_not_translated(model):
    assert model.translate(["???", "* * *"]) == ["???", "* * *"]


def test_a_number_word_that_became_a_digit_is_no_garbled_stand_in(model):
    ((part,),) = Splitter(model.tokenizer, 100).parts(["Ali buys {a} three times"])
    assert part.copies.finished("23 x 3 y") == "{a} x 3 y"


def test_a_common_word_is_no_near_miss():
    copies = Copies("Frank", ("Frank",))
    assert copies.respelled("Frau", {"Frau"}.__contains__) == "Frau"
    assert copies.respelled("Frau Frunk", {"Frau"}.__contains__) == "Frau Frank"


def test_a_minus_sign_comes_through(model):
    assert found(model.tokenizer, "rice -5, (−2.5) or 3 - 4") == ["-5", "−2.5"]
    assert "-5" in model.translate("Ali buys -5 apples.")


def test_a_known_word_with_an_affix_is_no_name_where_it_opens_a_sentence(model):
    assert found(model.tokenizer, 'Farmers eat. "Unbread" buys Jyotsna. Qux eats') == ["Jyotsna", "Qux"]
    assert found(model.tokenizer, "Ali buys Farmers") == ["Farmers"]
