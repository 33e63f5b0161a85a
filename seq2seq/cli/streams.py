"""Reads a command's lines in chunks and writes its outputs, for files, pipes and terminals."""

import json
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING, Any

from seq2seq.data.lines import read_stream
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import require
from seq2seq.files import replacing

if TYPE_CHECKING:
    from seq2seq.inference.base import Output

Result = Any
"""What a line gave: its `outputs`, and any other fields, which only JSON shows."""

_CHUNK_LINES, _CHUNK_CHARACTERS = 4096, 400_000
_PAUSE = 0.02  # seconds of silence after which the lines that have come are answered


def standard_input(encoding: str) -> Iterator[list[str]]:
    """Read standard input in chunks, or line by line with a prompt if it is a terminal."""
    # A reader of our own, since Python cannot exit while a thread is blocked on sys.stdin.
    lines = read_stream(os.fdopen(sys.stdin.fileno(), "rb", closefd=False), encoding)
    return _prompted(lines) if sys.stdin.isatty() else chunks(lines)


def _prompted(lines: Iterator[str]) -> Iterator[list[str]]:
    print("Type a sentence and press Enter. Ctrl-C ends.\n> ", end="", file=sys.stderr, flush=True)
    for line in lines:
        yield [line]
        print("> ", end="", file=sys.stderr, flush=True)


def chunks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Group the lines that are ready, up to a limit: a file goes in big batches, and a pipe never waits."""
    arrivals: queue.Queue[str | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for line in lines:
                arrivals.put(line)
            raise EOFError
        except Exception as error:  # raised again below, once the lines before it are answered
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    chunk: list[str] = []
    characters = 0
    while True:
        try:
            item = arrivals.get(timeout=_PAUSE if chunk else None)
        except queue.Empty:
            item = None
        if isinstance(item, str):
            chunk.append(item)
            characters += len(item)
            if len(chunk) < _CHUNK_LINES and characters < _CHUNK_CHARACTERS:
                continue
        if chunk:
            yield chunk
        chunk, characters = [], 0
        if isinstance(item, EOFError):
            return
        if isinstance(item, Exception):
            raise item


@contextmanager
def destination(output: str | None, inputs: Iterable[str | None]) -> Iterator[IO[bytes]]:
    """Open standard output, or a file that appears only when it is complete and is none of the `inputs`."""
    if output is None:
        yield sys.stdout.buffer
        return
    path = Path(output)
    for name in inputs:
        same = name and path.is_file() and Path(name).exists() and path.samefile(name)
        require(not same, f"{output} is also an input, and would be overwritten. Write to another file.")
    # Renaming would replace a device or a pipe itself. /dev/stdout may well lead to a plain file.
    is_device = (path.exists() and not path.is_file()) or path.parent.as_posix() in ("/dev", "/dev/fd")
    with path.open("wb") if is_device else replacing(path.resolve()) as file:
        yield file


def write_outputs(
    lines: Iterable[list[str]],
    outputs_of: Callable[..., list[list["Output"]]],
    config: DecodingConfig,
    file: IO[bytes],
    as_json: bool,
) -> None:
    """Write each line's outputs in order."""

    def results_of(*arguments: Any, **how: Any) -> list[Result]:
        return [SimpleNamespace(outputs=outputs) for outputs in outputs_of(*arguments, **how)]

    for _ in written(lines, results_of, config, file, as_json):
        pass


def written(
    lines: Iterable[list[str]],
    results_of: Callable[..., list[Result]],
    config: DecodingConfig,
    file: IO[bytes],
    as_json: bool,
) -> Iterator[Result]:
    """Write each line's result, then yield it. A terminal gets the tokens as they are chosen, if it can."""

    def write(text: str) -> None:
        file.write(text.encode(errors="replace"))
        file.flush()

    done = 0
    for chunk in lines:
        if file.isatty() and config.streams and not as_json:
            for number, line in enumerate(chunk, done):
                results = results_of([line], config, first_line=number, on_text=write)
                write("\n")
                yield from results
        else:
            results = results_of(chunk, config, first_line=done)
            pairs = zip(chunk, results, strict=True)
            write(
                "".join(_json(line, own) if as_json else _plain(own.outputs, config) for line, own in pairs)
            )
            yield from results
        done += len(chunk)


def _plain(outputs: list["Output"], config: DecodingConfig) -> str:
    """One line for each output, padded with blank lines so that the output stays aligned with the input."""
    return "".join(output.text + "\n" for output in outputs) + "\n" * (config.outputs - len(outputs))


def _json(line: str, result: Result) -> str:
    return json_line({"input": line, **vars(result), "outputs": list(map(record, result.outputs))})


def record(output: "Output") -> dict[str, Any]:
    """An output as a JSON object, without the fields that do not apply to it."""
    return {name: value for name, value in asdict(output).items() if value is not None}


def json_line(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) + "\n"
