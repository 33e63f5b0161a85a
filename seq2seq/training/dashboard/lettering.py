"""Draws a word in Latin or Arabic script, with a font from a package, so that the system need have none.

Pillow joins letters only where it finds system libraries, so HarfBuzz does the work.
"""

from functools import cache

import fontpkg
import regex
import uharfbuzz as hb
from PIL import Image

from seq2seq.training.dashboard.markup import runs_right_to_left

HEIGHT = 36
_SIZE, _BASELINE, _MARGIN = 20, 12, 6  # pixels
_UNITS = 64  # HarfBuzz's positions are whole numbers, so they count parts of a pixel
# Latin letters and digits, with the marks between them, run left to right even inside an Urdu word.
_LEFT_TO_RIGHT_RUN = regex.compile(r"([\p{Latin}\d](?:\P{Arabic}*[\p{Latin}\d])?)")


def can_draw(text: str) -> bool:
    return all(_font().get_nominal_glyph(ord(character)) for character in set(text))


def drawn(word: str) -> Image.Image:
    """The word as a mask: 255 where there is ink."""
    raster, x = hb.RasterDraw(), _MARGIN * _UNITS
    for run, direction in _runs(word):
        buffer = hb.Buffer()
        buffer.add_str(run)
        buffer.direction = direction
        buffer.guess_segment_properties()
        hb.shape(_font(), buffer)
        for glyph, place in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
            left, down = (x + place.x_offset) / _UNITS, HEIGHT - _BASELINE - place.y_offset / _UNITS
            raster.transform = 1 / _UNITS, 0, 0, -1 / _UNITS, left, down
            raster.draw_glyph(_font(), glyph.codepoint)
            x += place.x_advance
    width = x // _UNITS + _MARGIN
    raster.extents = hb.RasterExtents(0, 0, width, HEIGHT, width)
    return Image.frombytes("L", (width, HEIGHT), raster.render().buffer)


def _runs(word: str) -> list[tuple[str, str]]:
    """The word's parts of one direction each, leftmost first."""
    parts = _LEFT_TO_RIGHT_RUN.split(word)
    if not any(map(runs_right_to_left, parts)):
        return [(word, "ltr")]
    return [(part, "ltr" if i % 2 else "rtl") for i, part in enumerate(parts) if part][::-1]


@cache
def _font() -> hb.Font:
    font = hb.Font(hb.Face(fontpkg.path("Noto Sans Arabic").read_bytes()))
    font.scale = _SIZE * _UNITS, _SIZE * _UNITS
    return font
