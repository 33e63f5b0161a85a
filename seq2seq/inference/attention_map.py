"""Draws a translation's attention weights: a row for each output word and a column for each source word.

The fonts come from packages, so that the system need have none. Pillow joins Urdu's letters only where it
finds system libraries, so HarfBuzz draws the words.
"""

from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby

import fontpkg
import regex
import uharfbuzz as hb
from PIL import Image

from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import require, say
from seq2seq.inference.inspect import Alignment, alignment
from seq2seq.inference.translator import Translator

LINE_HEIGHT, _FONT_SIZE, _BASELINE, _MARGIN, _WIDEST_LABEL = 36, 20, 12, 6, 150  # pixels
_UNITS = 64  # HarfBuzz's positions are whole numbers, so they count parts of a pixel
_MOST_WORDS = 24  # an untrained model's output can be very long
_INK, _FULL_WEIGHT = (8, 48, 107), 0.6  # a mean over several heads is seldom larger
_FONTS = {"ltr": ("Noto Sans", "Noto Sans Arabic"), "rtl": ("Noto Sans Arabic", "Noto Sans")}
"""For text of each direction, in the order in which a character is looked for."""

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
# Latin letters and digits, with the marks between them, run left to right even inside an Urdu word.
_LEFT_TO_RIGHT_RUN = regex.compile(r"([\p{Latin}\d](?:\P{Arabic}*[\p{Latin}\d])?)")


def runs_right_to_left(text: str) -> bool:
    """Whether most of its letters run right to left. The first may belong to an English name."""
    return len(_RIGHT_TO_LEFT.findall(text)) > len(_LEFT_TO_RIGHT.findall(text))


def plot_attention(translator: Translator, text: str, config: DecodingConfig) -> Image.Image:
    """Translate one sentence, and draw its map."""
    (sentences,) = translator.sentences([text], config)
    require(len(sentences) == 1, f"A map shows one sentence, and this text has {len(sentences)}. Give one.")
    require(sentences[0].masked.source, "This text has no words, so it is copied and has no map.")
    aligned = alignment(translator, sentences[0])
    if not (can_draw("".join(aligned.source)) and can_draw("".join(aligned.output))):
        say("The map's fonts lack this script, so its words are boxes. `seq2seq serve` shows any script.")
    return attention_map(aligned)


def attention_map(aligned: Alignment, right_to_left: bool | None = None) -> Image.Image:
    """The picture. Its columns run as the source is read, which by default is told from its letters."""
    source, output, weights = attention_grid(aligned, right_to_left)
    columns, rows = ([_label(word) for word in words] for words in (source, output))
    left, width = (max((label.width for label in labels), default=1) for labels in (rows, columns))
    picture = Image.new("RGB", (left + width * len(columns), LINE_HEIGHT * (1 + len(rows))), "white")
    for column, label in enumerate(columns):
        picture.paste("black", (left + column * width + (width - label.width) // 2, 0), label)
    for row, (label, row_weights) in enumerate(zip(rows, weights, strict=True), 1):
        picture.paste("black", (left - label.width, row * LINE_HEIGHT), label)
        for column, weight in enumerate(row_weights):
            cell = Image.new("L", (width - 1, LINE_HEIGHT - 1), round(255 * min(1.0, weight / _FULL_WEIGHT)))
            picture.paste(_INK, (left + column * width, row * LINE_HEIGHT), cell)
    return picture


def attention_grid(
    aligned: Alignment, right_to_left: bool | None = None
) -> tuple[list[str], list[str], list[list[float]]]:
    """A map's source words from left to right, its output words from the top, and its weights."""
    require(aligned.attention is not None, "This model has no attention, so there is no map to draw.")
    if right_to_left is None:
        right_to_left = runs_right_to_left(" ".join(aligned.source))
    order = -1 if right_to_left else 1
    weights = [row[:_MOST_WORDS][::order] for row in (aligned.attention or [])[:_MOST_WORDS]]
    return aligned.source[:_MOST_WORDS][::order], aligned.output[:_MOST_WORDS], weights


def can_draw(text: str) -> bool:
    """Whether the fonts have most of the letters. A character that they lack is drawn as a box."""
    has = [bool(_font_for(c, "ltr").get_nominal_glyph(ord(c))) for c in text if c.isalpha()]
    return 2 * sum(has) >= len(has)


def draw_word(word: str) -> Image.Image:
    """The word as a mask: 255 where there is ink."""
    raster, x = hb.RasterDraw(), _MARGIN * _UNITS
    for run, direction, font in _runs(word):
        buffer = hb.Buffer()
        buffer.add_str(run)
        buffer.direction = direction
        buffer.guess_segment_properties()
        hb.shape(font, buffer)
        for glyph, place in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
            left, down = (x + place.x_offset) / _UNITS, LINE_HEIGHT - _BASELINE - place.y_offset / _UNITS
            raster.transform = 1 / _UNITS, 0, 0, -1 / _UNITS, left, down
            raster.draw_glyph(font, glyph.codepoint)
            x += place.x_advance
    width = x // _UNITS + _MARGIN
    raster.extents = hb.RasterExtents(0, 0, width, LINE_HEIGHT, width)
    return Image.frombytes("L", (width, LINE_HEIGHT), raster.render().buffer)


def _label(word: str) -> Image.Image:
    label = draw_word(word)
    label.thumbnail((_WIDEST_LABEL, LINE_HEIGHT))
    return label


def _runs(word: str) -> Iterator[tuple[str, str, hb.Font]]:
    """The word's parts of one direction and one font each, leftmost first."""
    parts = _LEFT_TO_RIGHT_RUN.split(word)
    directed = [(part, "ltr" if i % 2 else "rtl") for i, part in enumerate(parts)][::-1]
    for part, direction in directed if any(map(runs_right_to_left, parts)) else [(word, "ltr")]:
        by_font = groupby(part, partial(_font_for, direction=direction))
        runs = [("".join(characters), direction, font) for font, characters in by_font]
        yield from runs if direction == "ltr" else reversed(runs)


def _font_for(character: str, direction: str) -> hb.Font:
    first, second = map(_font, _FONTS[direction])
    return first if first.get_nominal_glyph(ord(character)) else second


@cache
def _font(name: str) -> hb.Font:
    font = hb.Font(hb.Face(fontpkg.path(name).read_bytes()))
    font.scale = _FONT_SIZE * _UNITS, _FONT_SIZE * _UNITS
    return font
