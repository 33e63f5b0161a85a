"""Text itself: its normal form, its sentences and phrases, and the languages and scripts that it is in."""

import re
import unicodedata
from collections import Counter

import sentencex

# Control characters other than white space, lone surrogates, and the byte-order mark.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\ud800-\udfff\ufeff]")

_PRESENTATION_FORMS = "\ufb50-\ufdcf\ufdf0-\ufdff\ufe70-\ufefc"  # the placeholders lie in the first gap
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


_STRAIGHT_QUOTES = str.maketrans("‘’‚“”„", "'''\"\"\"")
_URDU_MARKS = str.maketrans(".,;?", "۔،؛؟")
_LATIN_MARK = re.compile(r"(?<=[\u0620-\u06d3]) ?[.,;?](?![.\w])|(?<!\.)[.?]$")
_URDU_LETTER = re.compile("[\u0620-\u06d3]")


def fold_source(text: str) -> str:
    """The text without what should not change its translation: letter case, and the shape of its quotes."""
    return text.lower() if text.isascii() else text.lower().translate(_STRAIGHT_QUOTES)


def fold_target(text: str, language: str | None) -> str:
    """The text with Urdu's own punctuation, if it is Urdu. Corpora mix that with the Latin marks."""
    if language != "ur" or not _URDU_LETTER.search(text):
        return text
    return _LATIN_MARK.sub(lambda mark: mark[0].strip().translate(_URDU_MARKS), text)


_SHORT_WORD = re.compile(r"(?<!\w)([^\W\d]{1,6})\.$")
_ABBREVIATIONS = {"approx", "assn", "asst", "dept", "distt", "govt", "intl", "natl", "sept", "univ"}
"""Those that sentencex does not know. In capitals or Title Case, nothing else tells them from words."""
_WINDOW = 10_000
"""The characters that are split at once: sentencex takes quadratic time over quotation marks."""


def split_sentences(text: str, language: str | None) -> list[str]:
    """A text's sentences, without the spaces around them. An unknown language is split like English."""
    found, start = [], 0
    while len(text) - start > _WINDOW:
        window = text[start : start + _WINDOW]
        *whole, last = _split(window, language) or [""]
        # The last sentence may go on, so the next window begins with it, unless it fills this one.
        end = window.rindex(last) if whole else len(window.rsplit(" ", 1)[0]) or _WINDOW
        found += whole or _split(window[:end], language)
        start += end
    return found + _split(text[start:], language)


def _split(text: str, language: str | None) -> list[str]:
    sentences: list[str] = []
    for part in sentencex.segment(language or "en", text):
        if sentences and (not part.strip() or _goes_on(sentences[-1], part)):
            sentences[-1] += part
        else:
            sentences.append(part)
    return [sentence for part in sentences if (sentence := part.strip())]


def _goes_on(before: str, after: str) -> bool:
    """Whether a full stop only ends an abbreviation, as in "Govt. schools" or "Jan. 2024"."""
    word, first = _SHORT_WORD.search(before.rstrip()[-8:]), after.lstrip()[0]
    if not word:
        return False
    looks_abbreviated = word[1][0].isupper() and len(word[1]) <= 5 and (first.islower() or first.isdecimal())
    return looks_abbreviated or word[1].lower() in _ABBREVIATIONS


def phrases(text: str, words: int) -> list[tuple[str, ...]]:
    split = text.split()
    return [tuple(split[i : i + words]) for i in range(len(split) - words + 1)]


def has_loop(text: str) -> bool:
    """Whether some three-word phrase comes three times."""
    return max(Counter(phrases(text, 3)).values(), default=0) >= 3


# A script's letters, then each language written in it: its code and the other names that it goes by.
_LANGUAGES = {
    "A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ": (
        "af afr afrikaans, ca cat catalan, cs ces czech, da dan danish, de deu ger german deutsch, "
        "en eng english انگریزی, es spa spanish español, et est estonian, fi fin finnish, "
        "fr fra fre french français, ha hau hausa, hr hrv croatian, hu hun hungarian, id ind indonesian, "
        "it ita italian italiano, lt lit lithuanian, lv lav latvian, ms msa malay, nl nld dutch, "
        "no nor norwegian, pl pol polish, pt por portuguese português, ro ron romanian, sk slk slovak, "
        "sl slv slovenian, so som somali, sq sqi albanian, sv swe swedish, sw swa swahili, "
        "tl tgl tagalog, tr tur turkish, vi vie vietnamese, yo yor yoruba, zu zul zulu"
    ),
    f"\u0620-\u06d3\u0750-\u077f{_PRESENTATION_FORMS}": (
        "ar ara arabic العربية, fa fas persian farsi فارسی, ps pus pashto, sd snd sindhi, ur urd urdu اردو"
    ),
    "\u0400-\u052f": "be bel belarusian, bg bul bulgarian, ru rus russian русский, uk ukr ukrainian",
    "\u0370-\u03ff\u1f00-\u1fff": "el ell greek",
    "\u05d0-\u05f2": "he heb hebrew",
    "\u0900-\u097f": "hi hin hindi हिन्दी, mr mar marathi, ne nep nepali",
    "\u0980-\u09ff": "bn ben bengali",
    "\u0a00-\u0a7f\u0620-\u06d3": "pa pan punjabi",
    "\u0a80-\u0aff": "gu guj gujarati",
    "\u0b80-\u0bff": "ta tam tamil",
    "\u0c00-\u0c7f": "te tel telugu",
    "\u0e00-\u0e7f": "th tha thai",
    "\u3040-\u30ff\u3400-\u9fff": "ja jpn japanese 日本語, zh zho cmn chinese 中文",
    "\uac00-\ud7a3": "ko kor korean",
}
_ENTRIES = [(names.split(), letters) for letters, group in _LANGUAGES.items() for names in group.split(",")]
_CODES = {name: names[0] for names, _ in _ENTRIES for name in names}
_LETTERS = {names[0]: letters for names, letters in _ENTRIES}


def known_language(name: str) -> str | None:
    """The code for "Urdu", "urd", "ur-PK" or "urd_Arab"; None for a name that is not in the list."""
    tag = re.fullmatch(r"([^-_]+)([-_]([a-z]{2}|latn|arab|cyrl|deva|han[st]))?", name.strip().casefold())
    return _CODES.get(tag[1]) if tag else None


def language_code(name: str | None) -> str | None:
    """The code for something that is certainly a language's name, such as a flag's value."""
    return (known_language(name) or name.strip().casefold()) if name else None


def script_of(language: str | None) -> re.Pattern[str] | None:
    """A pattern that finds a letter of the language's script, if that is known."""
    return re.compile(f"[{_LETTERS[language]}]") if language in _LETTERS else None


def looks_swapped(
    source: str, target: str, ours: re.Pattern[str] | None, theirs: re.Pattern[str] | None
) -> bool:
    """Whether each text is in the other's script. `ours` is the script that the source should be in."""
    return bool(
        ours and theirs and not theirs.search(target) and theirs.search(source) and ours.search(target)
    )


def is_foreign(text: str, script: re.Pattern[str] | None) -> bool:
    """Whether it has no letter of the script. Numbers and short names are often left as they are."""
    return bool(script and not script.search(text) and sum(map(str.isalpha, text)) > 15)
