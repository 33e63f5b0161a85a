"""Results go to standard output. Everything else goes through here."""

import sys


def say(message: object) -> None:
    print(message, file=sys.stderr, flush=True)
