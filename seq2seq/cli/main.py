"""The `seq2seq` command, and the manners that all of its subcommands share."""

import importlib
import io
import os
import sys
import time

from seq2seq.errors import UserError, say

STARTED = time.monotonic()
"""A budget in minutes counts from here, before torch is imported."""

COMMANDS = {
    "train": "train a translator or a language model",
    "translate": "translate text",
    "generate": "write text with a language model",
    "evaluate": "score a model on a test set",
    "serve": "show the models at work on a local page, with a JSON API",
}


def main() -> None:
    command, *arguments = sys.argv[1:] or [""]
    if command in COMMANDS:
        run(command, arguments)
        return
    usage = "\n".join(["usage: seq2seq COMMAND [--help]\n", *(f"  {c:10} {j}" for c, j in COMMANDS.items())])
    if command in ("-h", "--help"):
        print(usage)
    else:
        say(f"error: there is no command {command!r}.\n{usage}" if command else usage)
        sys.exit(2)


def tune_process(threads: int | None = None) -> None:
    """Apply the settings that hold for a whole process, which the library leaves to its host."""
    import torch

    from seq2seq.kernels.device import tune_memory

    tune_memory()
    if threads:
        torch.set_num_threads(threads)


def run(command: str, arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # text is UTF-8, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        importlib.import_module(f"seq2seq.cli.{command}").main(
            sys.argv[1:] if arguments is None else arguments
        )
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as head, has all it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (UserError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
