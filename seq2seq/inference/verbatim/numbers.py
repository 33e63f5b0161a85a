"""Whole numbers in text, compared by value whatever their script."""

import unicodedata

import regex

NUMBER = regex.compile(r"\d++(?:[.,٫٬]\d++)*+")
_GROUPED = regex.compile(r"([1-9]\d{0,2}(?:\.\d{2,3}){0,8}\.\d{3})(\.\d+)?")  # 1,00,000 too
_ASCII_SEPARATORS = str.maketrans("٫٬", ".,")


def in_ascii(text: str) -> str:
    """The text with the digits that readers of any language know."""
    if text.isascii():
        return text
    return "".join(str(unicodedata.decimal(char, char)) for char in text.translate(_ASCII_SEPARATORS))


def value(number: str) -> str:
    """One spelling for 1,500 and ۱۵۰۰, and one for 2.5 and 2,5."""
    plain = in_ascii(number).replace(",", ".")
    if grouped := _GROUPED.fullmatch(plain):
        return grouped[1].replace(".", "") + (grouped[2] or "")
    whole, point, rest = plain.partition(".")
    return (whole.lstrip("0") or "0") + point + rest


def values_in(text: str) -> set[str]:
    return set(map(value, NUMBER.findall(text)))
