"""Stand-ins for a model, each a function from a text to its translation."""

import random
import re

from hypothesis import settings

from seq2seq.documents.document import Document

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
TAG = re.compile(r"(</?g\d+>|<x\d+/>)")


def translated(source, handler, translator, language=None):
    document = Document(source, handler)
    return document.filled(map(translator, document.texts), language)


def same(text):
    return text


def shout(text):
    return "".join(part if i % 2 else part.upper() for i, part in enumerate(TAG.split(text)))


def backwards(text):
    """The words and elements in the opposite order, still well nested."""
    words = re.findall(r"</?g\d+>|<x\d+/>|[^\s<]+|<", shout(text))[::-1]
    turned = (re.sub(r"<(/?)g", lambda tag: "<g" if tag[1] else "</g", word) for word in words)
    return " ".join(turned)


def careless(text):
    """Loses, repeats and shuffles tags, and writes characters that mean something in some format."""
    chance = random.Random(text)
    words = [*TAG.findall(text) * 2, *["one", "two", "three", "four", "five", "six", "seven"] * 2]
    words += ["<b>", "&amp;", '"', "*", "_x_", "`", "[", "](", "!", "#", "1.", "-", "|", "\\", "=", ">", "~~"]
    chance.shuffle(words)
    return " ".join(word for word in words if chance.random() < 0.6)
