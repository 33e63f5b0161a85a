"""One spelling for text that looks the same. Only Urdu has its letters changed."""

import re
import unicodedata

# Control characters other than white space, lone surrogates, and the byte-order mark.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ud800-\udfff\ufeff]")

_PRESENTATION_FORMS = "\ufb50-\ufdff\ufe70-\ufefc"
# Tatweel, the soft hyphen, zero-width spaces and direction marks. The joiners change a word's shape and stay.
_DECORATIONS = "\u0640\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
_ARABIC_LETTERS = "يىكهةۀ٠١٢٣٤٥٦٧٨٩"
_TO_URDU_LETTERS = str.maketrans(_ARABIC_LETTERS, "ییکہۃۂ۰۱۲۳۴۵۶۷۸۹")
_NOT_PLAIN_URDU = re.compile(f"[{_PRESENTATION_FORMS}{_DECORATIONS}{_ARABIC_LETTERS}]")
# Arabic heh stands for both ہ and ھ. It mostly marks aspiration after these consonants inside a word, and
# after fewer at its end: compare کھانا and ساتھ with کہ and زیادہ.
_ASPIRATING_HEH = re.compile(r"(?<=[بپجدڈکكگ])ه(?=\w)|(?<=[تٹچڑ])ه")


def tidy(text: str) -> str:
    """One line, with single spaces and no control characters."""
    if not text.isprintable():
        text = _NOT_TEXT.sub("", text)
    elif "  " not in text:
        return text.strip()
    return " ".join(text.split())


def normalise(text: str, language: str | None) -> str:
    """The form in which a model reads and writes text. Normalising twice changes nothing more."""
    text = unicodedata.normalize("NFC", tidy(text))
    return _normalise_urdu(text) if language == "ur" else text


def _normalise_urdu(text: str) -> str:
    if not _NOT_PLAIN_URDU.search(text):
        return text
    # Ligatures expand to Arabic letters, so they go first.
    text = re.sub(f"[{_PRESENTATION_FORMS}]+", lambda forms: unicodedata.normalize("NFKC", forms[0]), text)
    text = unicodedata.normalize("NFC", re.sub(f"[{_DECORATIONS}]", "", text))
    text = _ASPIRATING_HEH.sub("ھ", text).translate(_TO_URDU_LETTERS)
    return unicodedata.normalize("NFC", tidy(text))
