import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seq2seq.data.text import normalise

TRICKY = "يیىكهہھةۀەےاوتبپ\u0653\u0654\u0655\u064e\u0651\u0640\u200c\u200f\ufeff\ufe71\ufbaaﷺﻻ \0\xa0"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("كتاب ميز پر هے۔", "کتاب میز پر ہے۔"),
        ("\u200fپانـــی", "پانی"),
        ("ا\u0653م", "آم"),
        ("كهانا ساته، زياده كه", "کھانا ساتھ، زیادہ کہ"),
        ("ﻛﺘﺎﺏ", "کتاب"),
        ("گي\u0654ے", "گئے"),
        ("٢٥", "۲۵"),
        ("خوش\u200cحال … ½ 25", "خوش\u200cحال … ½ 25"),
    ],
)
def test_urdu_has_one_spelling(typed, expected):
    assert normalise(typed, "ur") == expected


@pytest.mark.parametrize("language", [None, "ar", "fa", "en"])
def test_other_languages_keep_their_letters(language):
    text = "كتابي هـنا “ﬁne” ½ x² … 👩\u200d🔬"
    assert normalise(f" {text}\x07\t\xa0e\u0301 ", language) == f"{text} é"


@settings(derandomize=True, deadline=None, database=None, max_examples=500)
@given(st.text() | st.text(TRICKY), st.sampled_from(["ur", None]))
def test_normalising_twice_changes_nothing_more(text, language):
    once = normalise(text, language)
    assert normalise(once, language) == once
    assert " ".join(once.split()) == once
