"""What is hidden from a model comes through as typed, and what the model wrote stays as it is."""

import random
import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seq2seq
from seq2seq.data.text import script_of, split_sentences
from seq2seq.inference.glossary import Glossary
from seq2seq.inference.placeholders import Masked
from seq2seq.inference.spans import PLACEHOLDER, values_in, verbatim_spans
from seq2seq.inference.translator import Translator
from seq2seq.tokens import CLOSINGS, NUMBERS, OPENINGS, PLACEHOLDERS
from seq2seq.tokens import FIELDS as FIELD_MARKS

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
    "%.*s",
    "39°C",
    "12.5%",
    "£25",
    "\ufdd0",
]
SPANS = [*FIELDS, "<br/>", '<a @click="go">', "👩‍👩‍👧", "🇵🇰"]
METHODS = [{}, {"beam": 1}, {"n_best": 3}, {"temperature": 2, "samples": 3}, {"strategy": "stochastic-beam"}]
METHODS += [{"strategy": "contrastive"}, {"strategy": "mbr", "samples": 3}, {"max_tokens": 2}]


@pytest.fixture(scope="module")
def model(toy, toy_pairs, tmp_path_factory):
    pairs = [*toy_pairs]
    for n, (source, target) in enumerate(toy_pairs, 20):
        *start, thing = source.split()
        who, rest = target.split(" ", 1)
        pairs.append((f"{' '.join(start)} {n} {thing}", f"{who} {n} {rest}"))
    options = {name: value for name, value in toy.items() if name not in ("source", "target")}
    options |= {"source_lang": "en", "target_lang": "ur", "embedding_size": 64, "hidden_size": 64}
    folder = tmp_path_factory.mktemp("placeholders")
    seq2seq.train(
        data=pairs, valid_data=pairs[::9], **options, steps=900, dropout=0.0, patience=0, out=folder
    )
    return seq2seq.load(folder, precision="float32")


@pytest.fixture(scope="module", params=["subword", "word", "char", "no attention"])
def any_model(request, model, toy, tmp_path_factory):
    """All but the first are hardly trained, so only the search can make them carry anything."""
    if request.param == "subword":
        return model
    options = {"attention": False} if request.param == "no attention" else {"vocabulary": request.param}
    return seq2seq.train(**toy, **options, steps=15, out=tmp_path_factory.mktemp("other"))


def spans_of(text, tokenizer):
    return [span.text for span in verbatim_spans(text, tokenizer)]


def test_case_quotes_a_bullet_and_the_last_stop_do_not_change_a_translation(model, toy_pairs):
    sources, targets = map(list, zip(*toy_pairs, strict=True))
    for typed in (str, str.upper, str.title, str.lower, lambda text: text[:-1]):
        assert model.translate(list(map(typed, sources))) == targets
    assert model.translate(["• " + sources[0], "2) " + sources[0]]) == ["• " + targets[0], "2) " + targets[0]]
    assert model.tokenizer.encode_source(["“Ali’s”"]) == model.tokenizer.encode_source(['"ali\'s"'])


def test_a_slip_of_the_finger_seldom_changes_a_translation(model, toy_pairs):
    slips = {"farmer": "famrer", "doctor": "docter", "brings": "brigns", "apples": "aples", "honey": "honney"}
    pairs = [(s.replace(word, slip), t) for s, t in toy_pairs for word, slip in slips.items() if word in s]
    right = sum(map(str.__eq__, model.translate([s for s, _ in pairs]), (t for _, t in pairs)))
    assert right > 0.8 * len(pairs)


@pytest.mark.parametrize("method", [{}, {"beam": 1}], ids=str)
def test_an_amount_takes_its_place_in_the_right_translation(model, method):
    amounts = ["7", "$25,000", "19.99", "-5", "6-59", "%d"]
    outputs = model.translate([f"Ali buys {span} rice." for span in amounts], **method)
    assert outputs == [f"علی {span} چاول خریدتا ہے۔" for span in amounts]


def test_a_field_a_term_and_an_unknown_name_stand_where_their_word_would(model):
    assert model.translate("The farmer buys {thing}.") == "کسان {thing} خریدتا ہے۔"
    assert model.translate("The farmer buys rice.", glossary={"rice": "باسمتی"}) == "کسان باسمتی خریدتا ہے۔"
    assert model.translate("The farmer buys Shakespeare.") == "کسان Shakespeare خریدتا ہے۔"


def test_tags_and_emoji_leave_the_translation_as_it_was(model):
    fish, rice = "علی مچھلی کھاتا ہے۔", "کسان چاول بیچتا ہے۔"
    line = "<p>Ali eats fish.</p> 😀 <p><i>The farmer sells rice.</i></p>"
    assert model.translate(line) == f"<p>{fish}</p> 😀 <p><i>{rice}</i></p>"
    assert model.translate("The farmer sells <b>apples</b>.") == "کسان <b>سیب</b> بیچتا ہے۔"


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_any_output_is_the_models_own_text_and_the_span_once(any_model, method):
    config = any_model.method(**{"max_tokens": 30} | method, seed=1)
    lines = any_model.outputs([f"Ali buys {span} rice." for span in SPANS], config)
    for span, outputs in zip(SPANS, lines, strict=True):
        for output in outputs:
            (written,) = any_model.tokenizer.decode([any_model.ids(output)])
            before, after = PLACEHOLDER.split(written)
            assert output.text.replace(" ", "") == f"{before}{span}{after}".replace(" ", "")


def test_a_sentence_is_given_no_placeholder_of_its_neighbour(any_model):
    plain, _ = any_model.outputs(
        ["Ali eats rice.", "{a} {b} eats 5."], any_model.method(temperature=5, samples=50)
    )
    assert not any(PLACEHOLDER.search(output.text) for output in plain)


def test_hundreds_of_spans_come_through_and_their_tags_stay_paired(any_model):
    line = " and ".join(f"<i id={n}>Ali</i> eats www.a{n}.org/ fish" for n in range(80))
    output = any_model.translate(line, beam=1)
    assert sorted(map(int, re.findall(r"<i id=(\d+)>(?:(?!<i ).)*?</i>", output))) == list(range(80))
    assert all(output.count(f"www.a{n}.org/") == 1 for n in range(80))


_PIECES = st.sampled_from(
    ["Ali eats", "fish", "26", "$1,500.50", ".", "?", "{a}", "%d", "%s", "<br/>", "😀", ""]
)
_DOCUMENTS = st.recursive(
    _PIECES,
    lambda inner: st.builds(
        lambda tag, gap, parts: f"<{tag}>{gap.join(parts)}</{tag}>",
        st.sampled_from("bi"),
        st.sampled_from([" ", ", "]),
        st.lists(inner, max_size=4),
    ),
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(_DOCUMENTS, max_size=5))
def test_any_mixture_keeps_its_spans_their_nesting_and_the_order_of_its_fields(any_model, pieces):
    line = " ".join(pieces)
    output = any_model.translate(line, temperature=1, top_k=3, seed=1, glossary={"fish": "ماہی"})
    assert output.count("ماہی") == line.count("fish")
    ElementTree.fromstring(f"<p>{''.join(re.findall('</?[bi]>', output))}</p>")
    assert all(
        output.count(span) == line.count(span) for span in ("{a}", "$1,500.50", "<b>", "<i>", "<br/>", "😀")
    )
    assert re.findall("%[ds]", output) == re.findall("%[ds]", line)


def test_a_span_ends_before_the_sentences_punctuation(model):
    for span in SPANS:
        assert spans_of(f"Ali buys ({span}), {span}.", model.tokenizer) == [span, span]


@pytest.mark.parametrize(
    "text",
    [
        "The king's rice and/or fish, e.g. an mp3.",
        "``rice,'' he said. ``fish'' it`s rice, it`s fish",
        "<Please write here> if a<b and so, then c>d",
    ],
)
def test_prose_is_prose(model, text):
    assert spans_of(text, model.tokenizer) == []


def test_an_amount_keeps_its_value_in_a_language_with_other_separators(model):
    german, line = replace(model.tokenizer, target_lang="de"), "$25,000 or 19.99 or ۱۲ on 1.2.2024 at 5 pm"
    assert spans_of(line, model.tokenizer) == ["$25,000", "19.99", "12", "1.2.2024", "5"]
    assert spans_of(line, german) == ["$25.000", "19,99", "12", "1.2.2024"]
    assert spans_of("1.500,25 €", replace(german, source_lang="de", target_lang="en")) == ["1,500.25 €"]


def test_a_span_never_joins_what_the_model_wrote_into_another_number_or_word():
    one, two, field = *NUMBERS[:2], FIELD_MARKS[0]
    masked = Masked("x", {one: "25", two: "7", field: "a.org"})
    assert masked.restored(f"3{one}،000 {one}{two} {one}.{two}") == "3 25 ،000 25 7 25. 7"
    assert masked.restored(f"x{field}y {one}th ({field})") == "x a.org y 25th (a.org)"
    assert masked.restored(f"ہے{one} ہے۔{field}") == "ہے 25 ہے۔ a.org"


def test_fields_that_touch_stay_together(any_model):
    assert "%d%%" in any_model.translate("Ali eats %d%% rice.")
    assert "{a}{b}" in any_model.translate("Ali eats {a}{b}.")


def test_a_full_stop_beside_a_closing_tag_is_written_once(model):
    assert model.translate("The farmer sells <b>apples.</b>") == "کسان <b>سیب</b> بیچتا ہے۔"
    assert model.translate("<b>The farmer sells apples</b>.") == "<b>کسان سیب بیچتا ہے۔</b>"


@pytest.mark.parametrize("method", [{}, {"beam": 1}], ids=str)
def test_an_element_that_held_words_is_not_left_empty(model, method, monkeypatch):
    bias = model.network.output.bias
    monkeypatch.setattr(bias, "data", bias.data.clone())
    bias.data[[model.tokenizer.placeholder_ids[mark] for mark in CLOSINGS]] += 30  # it closes when it may
    output = model.translate("The farmer sells <b>apples</b>.", **method)
    assert re.search(r"<b>.*\S.*</b>", output)


@pytest.mark.parametrize("verbatim", [True, False])
def test_odd_text_is_translated_whatever_else_is_asked(any_model, verbatim):
    pieces = ["Ali ", "rice", "Xqzvk ", " ", ". ", "<b>", "</b>", "%s", "5", "• ", "İ", "中", "`", "\u0301"]
    pieces += [NUMBERS[0], OPENINGS[0], CLOSINGS[1]]
    chance = random.Random(1)
    lines = ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(60)]
    how = {"prefix": f"علی {NUMBERS[0]} 5", "glossary": {"rice 5": "چاول", NUMBERS[0]: "سیب", "b": "شہد"}}
    for options in ({}, how):
        outputs = any_model.translate(lines, verbatim=verbatim, beam=1, max_tokens=12, **options)
        for line, output in zip(lines, outputs, strict=True):
            assert all(output.count(span) == line.count(span) * verbatim for span in ("<b>", "</b>"))


def test_a_bullet_before_nothing_but_marks_stays(model):
    urdu = Translator(model.members, None, "float32")
    urdu.tokenizer = replace(model.tokenizer, source_lang="ur", target_lang="en")
    assert urdu.translate("• \u200f").strip() == "•"


def test_a_placeholder_is_a_letter_of_no_script():
    assert not script_of("ur").search("".join(PLACEHOLDERS))


def test_a_name_beside_a_term_is_still_copied(model):
    output = model.translate("The farmer buys Xqzvk Zyxwq.", glossary={"Xqzvk": "سیب"})
    assert "سیب" in output and "Zyxwq" in output


def test_a_long_run_of_names_is_cut_like_any_text(model):
    (line,) = model.sentences(["Xqzvk " * 200], model.method(beam=1))
    assert max(len(sentence.request.source) for sentence in line) < 200
    assert sum(sentence.outputs[0].text.count("Xqzvk") for sentence in line) == 200


def test_a_prefix_stands_for_a_span_only_as_often_as_it_has_it(any_model):
    (line,) = any_model.sentences(["Ali eats 44. Ali buys 44."], any_model.method(), prefix="علی 44")
    assert [list(sentence.masked.spans.values()) for sentence in line] == [[], ["44"]]


def test_a_model_of_escaped_text_reads_entities(toy, model, tmp_path):
    source = tmp_path / "escaped.en"
    source.write_text(toy["source"].read_text().replace(" buys", " &apos;s"))
    escaped = seq2seq.train(**toy | {"source": source}, steps=1, out=tmp_path / "run")
    assert spans_of("Ali &apos;s fish", escaped.tokenizer) == []
    assert spans_of("Ali &apos;s fish", model.tokenizer) == ["&apos;"]


def test_a_line_with_no_words_is_not_translated(model):
    lines = ["https://example.com/a?b", "3.14", "😀 {a}", "<hr>", "???", "* * *", "- 5"]
    assert model.translate([*lines, "۱۲۳۴۵۶"]) == [*lines, "123456"]


def test_a_word_is_never_written_half_in_the_sources_script(translator_folder):
    latin = seq2seq.load(translator_folder, precision="float32")
    (letter,) = latin.tokenizer.encode_target(["q"])[0][-1:]
    latin.members[0].network.output.bias.data[letter] += 30
    assert latin.translate("Ali eats fish.") == "علی مچھلی کھاتا ہے۔"


def test_a_glossary_finds_plurals_and_tells_an_acronym_from_a_word(model):
    glossary = Glossary({"WHO": "ادارہ", "box": "ڈبہ", "city hall": "ہال", "city": "شہر"}, model.tokenizer)
    text = "Who told the WHO of BOXES, cities and City Halls? Boxer's who."
    assert [text[term.start : term.end] for term in glossary.spans(text)] == [
        "WHO",
        "BOXES",
        "cities",
        "City Halls",
    ]


def test_a_prefix_and_a_glossary_stay_whole_and_a_field_is_no_term(model):
    terms = {"rice": "باسمتی چاول", "Node.js": "نوڈ"}
    output = model.translate("{rice} eats 44 rice Node.js", prefix="کسان 44", glossary=terms, max_tokens=60)
    assert output.startswith("کسان 44") and "Node" not in output
    assert all(output.count(term) == 1 for term in (*terms.values(), "{rice}"))


def test_an_abbreviation_does_not_end_a_sentence():
    sentences = ["Govt. schools open in Jan. 2024.", "The fee is Rs. 500.", "It is late."]
    for typed in (str, str.title, str.upper, str.lower):
        assert split_sentences(typed(" ".join(sentences)), "en") == list(map(typed, sentences))


def test_an_urdu_target_is_taught_with_urdus_punctuation(model):
    ids = model.tokenizer.encode_target(["علی, کسان 2.5 a.org ہے.", "کون ہے ?"])
    assert model.tokenizer.decode(ids) == ["علی، کسان 2.5 a.org ہے۔", "کون ہے؟"]


def test_it_can_be_turned_off(model):
    assert "{a}" not in model.translate("Ali eats {a}.", verbatim=False)


def test_numbers_are_compared_by_their_digits():
    assert values_in("1,500 ۱۵۰۰ 1.500 1،500 007") == {"1500", "7"}


def test_a_translation_that_has_its_terms_already_is_left_as_it_is(model):
    config, texts = model.method(), ["Ali eats rice.", "Ali eats fish."]
    glossary = Glossary({"rice": "چاول", "fish": "ماہی"}, model.tokenizer)
    kept, forced = model.outputs(texts, config, glossary=glossary)
    assert kept[0].tokens == model.outputs(texts, config)[0][0].tokens
    assert forced[0].text == "علی ماہی کھاتا ہے۔"
