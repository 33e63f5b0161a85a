"""Bytes to lines of text. Only a line feed ends a line, so that parallel files stay aligned."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import count, zip_longest
from pathlib import Path
from typing import IO

from seq2seq.errors import UserError, require

MAX_LINE_LENGTH = 1_000_000
"""In characters. A whole novel fits."""

_BREAK = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


class EncodingError(UserError):
    """A file's bytes are not text in the encoding that was asked for."""

    def __init__(self, name: str, line: int, encoding: str) -> None:
        super().__init__(
            f"{name}, line {line}: this is not {encoding} text. Save it as UTF-8, "
            "or name its encoding with --encoding (such as utf-16 or cp1256)."
        )


def one_line(text: str) -> str:
    """The text with a space in place of anything that some program takes for a line break."""
    return _BREAK.sub(" ", text)


def read_lines(path: str | Path, encoding: str = "utf-8") -> Iterator[str]:
    """Every line of a file, which may be gzipped. Blank lines are kept and line ends are not."""
    try:
        with gzip.open(path) if Path(path).suffix.lower() == ".gz" else Path(path).open("rb") as stream:
            yield from read_stream(stream, encoding, str(path))
    except (OSError, EOFError, zlib.error) as error:
        raise unreadable(path, error) from error


def unreadable(path: str | Path, error: Exception) -> UserError:
    reason = getattr(error, "strerror", None) or error
    return UserError(f"Cannot read {path}: {reason}. Check the name, and that the file is complete.")


def read_stream(
    stream: IO[bytes] | io.BufferedIOBase, encoding: str = "utf-8", name: str = "standard input"
) -> Iterator[str]:
    """Every line of an open binary stream, each as soon as it arrives. The stream is left open."""
    try:
        # Bad bytes are let through as surrogates, so that the message can name their line.
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")  # type: ignore[type-var]
    except LookupError:
        raise UserError(f"{encoding!r} is not an encoding. Try --encoding utf-8, utf-16 or cp1256.") from None
    try:
        yield from _split_lines(text, encoding, name)
    finally:
        if not text.closed:
            text.detach()


def _split_lines(text: IO[str], encoding: str, name: str) -> Iterator[str]:
    for number in count(1):
        try:
            raw = text.readline(MAX_LINE_LENGTH + len("\ufeff\r\n"))
        except UnicodeError:
            raise EncodingError(name, number, encoding) from None
        if not raw.lstrip("\ufeff"):
            return
        line = raw.lstrip("\ufeff").rstrip("\r\n")
        if len(line) > MAX_LINE_LENGTH:
            raise UserError(f"{name}, line {number} has over {MAX_LINE_LENGTH:,} characters. Break it up.")
        if line.isprintable():  # the common case, and much quicker than the searches below
            yield line
        elif _UNDECODED_BYTE.search(line) or (number <= 2 and line.strip("\0") != line):  # NULs mean UTF-16
            raise EncodingError(name, number, encoding)
        elif number == 1 and not raw.endswith("\n"):  # no line feed at all: old Macs end lines with CR
            yield from map(one_line, line.split("\r"))
        else:
            yield one_line(line)


def read_aligned(
    source: str | Path, target: str | Path, encoding: str = "utf-8", target_encoding: str | None = None
) -> Iterator[tuple[str, str]]:
    """The lines of two files in pairs, as written. Blank lines at the end of only one file are ignored."""
    sources = targets = 0
    unpaired_text = False
    lines = zip_longest(read_lines(source, encoding), read_lines(target, target_encoding or encoding))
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
    require(
        not unpaired_text,
        f"{source} has {sources:,} lines but {target} has {targets:,}. "
        "Each line of one must be the translation of the same line of the other.",
    )
