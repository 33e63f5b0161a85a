"""What a header's names say: which column is the source, which the target, and in which languages."""

import re

from seq2seq.data.languages import known_language, language_code

_SOURCE = {"source", "src", "input", "original"}
_TARGET = {"target", "tgt", "trg", "output"}
_TEXT = {"text", "texts", "sentence", "sentences", "content", "word", "words", "phrase"}
_USUAL_WORDS = _SOURCE | _TARGET | _TEXT | {"translation", "translations"}
_ROW_NUMBER = {"id", "no"}  # far more often than they are Indonesian and Norwegian

Columns = tuple[int, ...]


def language_of(name: str, asked: tuple[str | None, ...] = ()) -> str | None:
    """The language of "Urdu", "text_ur" or "translation.ur"; any code will do if it is asked for."""
    if code := re.fullmatch(r"translation\.([a-z]{2,3}([-_]\w+)?)", name):
        return language_code(code[1])
    rest = "-".join(word for word in _words(name) if word not in _USUAL_WORDS)
    if rest in asked:
        return rest
    return None if rest in _ROW_NUMBER else known_language(rest)


def is_usual_name(name: str) -> bool:
    """Whether it reads as the name of a text column, rather than as text."""
    words = set(_words(name))
    return bool(language_of(name) or (words and words <= _USUAL_WORDS))


def named_columns(names: list[str], wanted: list[str]) -> Columns | None:
    """The columns that flags name, in any letter case, or by another name for their language."""

    def answers_to(name: str, flag: str) -> bool:
        return name.strip().casefold() == flag.strip().casefold()

    return _one_each(*([answers_to(name, flag) for name in names] for flag in wanted)) or _one_each(
        *(
            [answers_to(name, flag) or language_of(name) == language_code(flag) for name in names]
            for flag in wanted
        )
    )


def pair_columns(names: list[str], source: str | None, target: str | None) -> Columns | None:
    """The source and target columns, for languages that may not be known yet."""
    languages = [language_of(name, asked=(source, target)) for name in names]
    words = [set(_words(name)) if is_usual_name(name) else set() for name in names]
    return (
        _one_each(*([bool(code) and code == side for code in languages] for side in (source, target)))
        or _one_each([bool(w & _SOURCE) for w in words], [bool(w & _TARGET) for w in words])
        or _two_languages(languages, source, target)
        or _one_each([bool(w - {"translation"}) for w in words], [w == {"translation"} for w in words])
    )


def text_column(names: list[str], language: str | None) -> Columns | None:
    languages = [language_of(name, asked=(language,)) for name in names]
    return (
        _one_each([bool(code) and code == language for code in languages])
        or _one_each([name.strip().casefold() in _TEXT for name in names])
        or _one_each([bool(code) for code in languages])
    )


def _two_languages(languages: list[str | None], source: str | None, target: str | None) -> Columns | None:
    """A flag decides the direction; failing that English is the source; failing that the left column is."""
    columns = [column for column, code in enumerate(languages) if code]
    if (
        len(columns) != 2
        or languages[columns[0]] == languages[columns[1]]
        or not {source, target} <= {None, *languages}
    ):
        return None
    return tuple(
        sorted(columns, key=lambda n: (languages[n] != source, languages[n] == target, languages[n] != "en"))
    )


def _one_each(*tests: list[bool]) -> Columns | None:
    """The column that passes each test, if each is passed by exactly one column of its own."""
    columns = tuple(passed.index(True) for passed in tests if passed.count(True) == 1)
    return columns if len(set(columns)) == len(tests) else None


def _words(name: str) -> list[str]:
    return re.findall(r"[^\s._()\[\]:#*-]+", name.casefold())
