"""The `seq2seq` command, and the manners that all of its subcommands share."""

import importlib
import io
import os
import sys
import time

from seq2seq.errors import UserError, missing, say

STARTED = time.monotonic()
"""A budget in minutes counts from here, before torch is imported."""

COMMANDS = {
    "train": "train a translator or a language model",
    "translate": "translate text",
    "generate": "write text with a language model",
    "evaluate": "score a model on a test set",
    "export": "write a model as one file that runs without PyTorch",
    "serve": "show the models at work on a local page, with a JSON API",
}

# Threads that spin while they wait for work take the core from the one that they wait for, if another program
# is busy. These are for GNU's OpenMP, LLVM's and Intel's, and NumPy's BLAS, which read them as they load.
_SHORT_WAITS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "4"}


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
    if torch := sys.modules.get("torch"):  # an exported model does without
        from seq2seq.kernels.device import tune_memory

        tune_memory()
        if threads:
            torch.set_num_threads(threads)


def run(command: str, arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # text is UTF-8, whatever the locale
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in _SHORT_WAITS.items():
            os.environ.setdefault(name, value)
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
    except ModuleNotFoundError as error:  # the small install has only what an exported model needs
        say(f"error: {missing(error, 'This')}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
