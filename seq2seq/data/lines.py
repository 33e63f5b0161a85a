"""Reads files, compressed or not, as lines. Only a line feed ends one, so parallel files stay aligned."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, compress, count, islice, pairwise, repeat, zip_longest
from pathlib import Path
from typing import Any

from seq2seq.data.text import known_language
from seq2seq.errors import UserError, require

MAX_LINE_LENGTH = 1_000_000
"""In characters. A whole novel fits."""

_STRETCH = 100  # lines; enough to hold a header, to show a slip, and to keep most of a document together
_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# zipfile raises RuntimeError for a password, and for a method that it lacks.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_DECLARED = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# How gzip, bzip2, xz, zip, zstd, 7z, rar and tar files begin. A one-byte encoding would take them for text.
_ARCHIVE = re.compile(
    rb"\x1f\x8b|BZh.1AY&SY|\xfd7zXZ|PK\x03\x04|\(\xb5/\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar(\0|  \0)",
    re.DOTALL,
)


class EncodingError(UserError):
    """A file's bytes are not text in the encoding that was asked for."""


def one_line(text: str) -> str:
    """The text with a space in place of anything that some program takes for a line break."""
    return _BREAK.sub(" ", text)


def sampled[Item](items: Iterable[Item], share: float) -> Iterator[Item]:
    """That share of the items, in evenly spaced stretches. The first stretch is at the start."""
    period = b"\1" * _STRETCH + bytes(round(_STRETCH / share) - _STRETCH)
    return compress(items, chain.from_iterable(repeat(period)))


def with_numbers[Item](lines: Iterable[Item], share: float) -> Iterator[tuple[int, Item]]:
    """The lines of a sample of that share, each with its number in the whole file."""
    return zip(sampled(count(1), share), lines, strict=False)


def suffix_of(path: str | Path) -> str:
    """The suffix that says what a file holds: "ur" for train.UR.gz, train.ur.txt, or a zip of train.ur."""
    name = Path(path).name.lower()
    if name.endswith(".zip"):
        with suppress(OSError, zipfile.BadZipFile, UserError), zipfile.ZipFile(path) as archive:
            name = _only_member(archive).lower()  # if this fails, reading the file will say why
    elif Path(name).suffix in _DECOMPRESSORS:
        name = Path(name).stem
    inner = Path(name.removesuffix(".txt")).suffix[1:]
    return inner if known_language(inner) else Path(name).suffix[1:]


def text_bytes(path: str, size: int) -> int:
    """About how much text a file of that size holds."""
    suffix = Path(path).suffix.lower()
    return size * (2 if suffix == ".parquet" else 3 if suffix in (*_DECOMPRESSORS, ".zip") else 1)


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not Path(name).name.startswith((".", "_"))] or names  # as macOS adds
    require(
        len(names) == 1,
        f"{archive.filename} holds {len(names)} files {names[:5]}. Unpack it, and name those to read.",
    )
    return names[0]


@contextmanager
def open_bytes(path: str | Path, *errors: type[Exception]) -> Iterator[Any]:
    """Open a file, decompressing it by its suffix. `errors` are those of a parser that mean a bad file."""
    suffix = Path(path).suffix.lower()
    try:
        if suffix == ".zip":
            with zipfile.ZipFile(path) as archive, archive.open(_only_member(archive)) as stream:
                yield stream
        else:
            with _DECOMPRESSORS.get(suffix, open)(path, "rb") as stream:
                yield stream
    except _READ_ERRORS + errors as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(
            f"Cannot read {path}: {reason}. Check the name, and that the file is complete."
        ) from error


def read_lines(
    path: str | Path, encoding: str = "utf-8", longest: int = MAX_LINE_LENGTH, share: float = 1
) -> Iterator[str]:
    """Every line of a file, which may be compressed. Blank lines are kept and line ends are not."""
    with open_bytes(path) as stream:
        yield from read_stream(stream, encoding, str(path), longest, share)


def read_stream(
    stream: io.BufferedReader,
    encoding: str = "utf-8",
    name: str = "standard input",
    longest: int = MAX_LINE_LENGTH,
    share: float = 1,
) -> Iterator[str]:
    """Every line of a stream, which is left open, as it arrives. A byte-order mark overrules `encoding`.

    With a `share`, only the lines that `sampled` would choose. The others are passed over at little cost.
    """
    start = stream.peek(512)
    require(
        not _ARCHIVE.match(start),
        f"{name} is compressed or an archive. Unpack it: only one file in a .gz, .bz2, .xz or .zip is read.",
    )
    if not start.startswith(codecs.BOM_UTF32_LE):  # which begins like UTF-16's
        encoding = next((own for mark, own in _DECLARED.items() if start.startswith(mark)), encoding)
    try:
        # Bad bytes are let through as surrogates, so that the message can name their line.
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding. Try --encoding utf-8, utf-16 or cp1256.") from None
    try:
        for last, number in pairwise(chain([0], sampled(count(1), share))):
            if number > last + 1:
                deque(islice(text, number - last - 1), maxlen=0)
            raw = text.readline(longest + len("\ufeff\r\n")).lstrip("\ufeff")
            if not raw:
                return
            line = raw.rstrip("\r\n")
            if len(line) > longest:
                raise UserError(f"{name}, line {number} has over {longest:,} characters. Break it up.")
            if line.isprintable():  # the common case, and much quicker than the searches below
                yield line
            elif _UNDECODED_BYTE.search(line) or (number <= 2 and line.strip("\0") != line):
                raise UnicodeError  # NULs at the start of a file mean UTF-16
            elif number == 1 and not raw.endswith("\n"):  # no line feed at all: old Macs end lines with CR
                yield from map(one_line, line.split("\r"))
            else:
                yield one_line(line)
    except UnicodeError:
        raise EncodingError(
            f"{name}, line {number}: this is not {encoding} text. Save it as UTF-8, "
            "or name its encoding with --encoding (such as cp1256)."
        ) from None
    finally:
        if not text.closed:
            text.detach()


def read_aligned(
    source: str | Path,
    target: str | Path,
    encoding: str = "utf-8",
    target_encoding: str | None = None,
    share: float = 1,
) -> Iterator[tuple[str, str]]:
    """The lines of two files in pairs, as written. Blank lines at the end of only one file are ignored."""
    sources = targets = 0
    unpaired_text = False
    lines = zip_longest(
        read_lines(source, encoding, share=share),
        read_lines(target, target_encoding or encoding, share=share),
    )
    try:
        for left, right in lines:
            sources += left is not None
            targets += right is not None
            if left is not None and right is not None:
                yield left, right
            elif (left or right or "").strip():
                unpaired_text = True
    except EncodingError as error:
        raise UserError(
            f"{error} If the two files differ, name the target's with --target-encoding."
        ) from None
    if unpaired_text and share < 1:  # the message needs the whole counts
        deque(read_aligned(source, target, encoding, target_encoding), maxlen=0)
    require(
        not unpaired_text,
        f"{source} has {sources:,} lines but {target} has {targets:,}. "
        "Each line of one must be the translation of the same line of the other.",
    )
