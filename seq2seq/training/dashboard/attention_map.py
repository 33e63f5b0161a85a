"""Where a translation looked in its source: a row for each output word, and a column for each source word."""

from bisect import bisect

from PIL import Image

from seq2seq.inference.inspect import Alignment
from seq2seq.training.dashboard import lettering
from seq2seq.training.dashboard.markup import runs_right_to_left, table

_MOST_WORDS, _WIDEST_LABEL = 24, 150  # an untrained model's output can be very long
_INK, _FULL_WEIGHT = (8, 48, 107), 0.6  # a mean over several heads is seldom larger
_SHADES, _SHADE_BOUNDS = " ░▒▓█", (0.1, 0.2, 0.35, 0.5)


def attention_map(aligned: Alignment) -> Image.Image | str:
    """A picture; or, for letters that our font lacks, a table of HTML that the browser sets."""
    assert aligned.attention is not None
    order = -1 if runs_right_to_left(" ".join(aligned.source)) else 1
    source, output = aligned.source[:_MOST_WORDS][::order], aligned.output[:_MOST_WORDS]
    weights = [row[:_MOST_WORDS][::order] for row in aligned.attention[:_MOST_WORDS]]
    return (_picture if lettering.can_draw("".join(source + output)) else _table)(source, output, weights)


def _picture(source: list[str], output: list[str], weights: list[list[float]]) -> Image.Image:
    columns, rows = ([_label(word) for word in words] for words in (source, output))
    left, width = (max((label.width for label in labels), default=1) for labels in (rows, columns))
    height = lettering.HEIGHT
    picture = Image.new("RGB", (left + width * len(columns), height * (1 + len(rows))), "white")
    for column, label in enumerate(columns):
        picture.paste("black", (left + column * width + (width - label.width) // 2, 0), label)
    for row, (label, own) in enumerate(zip(rows, weights, strict=True), 1):
        picture.paste("black", (left - label.width, row * height), label)
        for column, weight in enumerate(own):
            cell = Image.new("L", (width - 1, height - 1), round(255 * min(1.0, weight / _FULL_WEIGHT)))
            picture.paste(_INK, (left + column * width, row * height), cell)
    return picture


def _label(word: str) -> Image.Image:
    label = lettering.drawn(word)
    label.thumbnail((_WIDEST_LABEL, lettering.HEIGHT))
    return label


def _table(source: list[str], output: list[str], weights: list[list[float]]) -> str:
    """TensorBoard allows no colours in text, so block characters stand for them."""
    shades = ([3 * _SHADES[bisect(_SHADE_BOUNDS, weight)] for weight in own] for own in weights)
    return table(["", *source], ([word, *own] for word, own in zip(output, shades, strict=True)))
