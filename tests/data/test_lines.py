import io
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seq2seq.data.lines import MAX_LINE_LENGTH, read_aligned, read_lines, read_stream
from seq2seq.errors import UserError


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.bz2", "a.xz", "a.zip"])
@pytest.mark.parametrize(
    "content",
    [
        "one\n\ntwo words\n",
        "\ufeffone\r\n\r\ntwo words",
        "one\r\r\n\r\r\n\ufefftwo words\r\r\n",
        "one\r\rtwo words\r",
        *(f"one\n\ntwo{inner}words\n" for inner in "\r\u2028\u2029\x85\f\v\x1c"),
    ],
)
def test_line_ends_and_marks_change_nothing(write, name, content):
    assert list(read_lines(write(name, content))) == ["one", "", "two words"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0"))))
def test_line_count_is_kept_for_any_unicode(lines):
    read = list(read_stream(io.BufferedReader(io.BytesIO("".join(line + "\n" for line in lines).encode()))))
    assert len(read) == len(lines)
    assert all(len(line.splitlines()) <= 1 for line in read)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1256"])
def test_another_encoding_is_read_only_when_it_is_named(write, encoding):
    name = write("other.ur", ["کتاب", "قلم"], encoding)
    assert list(read_lines(name, encoding)) == ["کتاب", "قلم"]
    with pytest.raises(UserError, match=r"other\.ur, line [12].*--encoding"):
        list(read_lines(name))


def test_a_bad_byte_is_reported_by_its_line(write):
    with pytest.raises(UserError, match="line 5001:"):
        list(read_lines(write("a.txt", b"good\n" * 5000 + b"caf\xe9\n")))


@pytest.mark.parametrize("encoding", ["utf-16", "klingon", "hex"])
def test_a_wrong_encoding_is_refused(write, encoding):
    with pytest.raises(UserError, match="--encoding"):
        list(read_lines(write("a.txt", ["plain text"]), encoding))


@pytest.mark.parametrize("asked", ["utf-8", "cp1256"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.ur", "a.ur.zip"])
def test_a_byte_order_mark_declares_the_encoding(write, name, encoding, asked):
    assert list(read_lines(write(name, "\ufeffکتاب\r\nقلم", encoding), asked)) == ["کتاب", "قلم"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_compressed_bytes_are_never_taken_for_text(write, suffix):
    name = write(f"texts/a.{suffix}", ["کتاب"], "cp1256")
    assert list(read_lines(name, "cp1256")) == ["کتاب"]
    for packed in (shutil.copy(name, "renamed.ur"), shutil.make_archive("all", "gztar", "texts")):
        with pytest.raises(UserError, match="Unpack it"):
            list(read_lines(packed, "cp1256"))


def test_a_zip_must_hold_one_file_of_the_users():
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("deck/", "__MACOSX/deck/._a.txt", "_about.txt", "deck/a.txt"):
            archive.writestr(name, name)
    assert list(read_lines("a.zip")) == ["deck/a.txt"]
    with zipfile.ZipFile("a.zip", "a") as archive:
        archive.writestr("deck/b.txt", "more")
    with pytest.raises(UserError, match=r"holds 2 files.*b\.txt"):
        list(read_lines("a.zip"))


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip"])
def test_missing_and_truncated_files_are_named(write, suffix):
    cut = Path(write(f"cut.{suffix}", ["some text"] * 100))
    cut.write_bytes(cut.read_bytes()[:-12])
    for name in (f"absent.{suffix}", cut.name, "."):
        with pytest.raises(UserError, match=f"Cannot read {name}"):
            list(read_lines(name))


def test_an_overlong_line_is_refused_without_being_read():
    stream = io.BufferedReader(io.BytesIO(b"x" * MAX_LINE_LENGTH + b"\r\n" + b"x" * 10 * MAX_LINE_LENGTH))
    with pytest.raises(UserError, match="line 2 has over 1,000,000 characters"):
        list(read_stream(stream))
    assert stream.tell() < 3 * MAX_LINE_LENGTH


def test_a_pipe_yields_each_line_as_it_arrives():
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb", buffering=0) as writer:
        lines = read_stream(pipe)
        for word in ("پہلا", "second"):
            writer.write(f"{word}\n".encode())
            assert next(lines) == word


def test_unequal_files_are_refused_with_both_counts(write):
    with pytest.raises(UserError, match=r"a\.en has 3 lines but a\.ur has 2"):
        list(read_aligned(write("a.en", "a\nb\nc\n"), write("a.ur", "ا\nب\n")))


def test_blank_lines_at_the_end_of_one_file_are_ignored(write):
    assert list(read_aligned(write("a.en", "a\n\n \n"), write("a.ur", "ا"))) == [("a", "ا")]
