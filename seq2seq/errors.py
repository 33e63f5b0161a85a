"""Errors and messages for the user."""

import sys


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the cure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def flag(option: str) -> str:
    """An option's name as it is typed on the command line."""
    return "--" + option.replace("_", "-")


def say(message: object) -> None:
    """Print to standard error, since standard output is for results."""
    print(message, file=sys.stderr, flush=True)
