"""Errors and messages for the user."""

import importlib
import sys
from typing import Any


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the cure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def needed(module: str, purpose: str) -> Any:
    """Import a package that not every install has."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing(error, purpose) from None


def missing(error: ModuleNotFoundError, purpose: str) -> UserError:
    cure = "Install the whole product. In a clone, run: pip install -e ."
    if error.name == "onnxruntime" and sys.version_info >= (3, 15):
        cure = "Try pip install onnxruntime. If that has no build for this Python yet, use Python 3.14."
    return UserError(f"{purpose} needs {error.name}, which is not installed. {cure}")


def flag(option: str) -> str:
    """An option's name as it is typed on the command line."""
    return "--" + option.replace("_", "-")


def say(message: object) -> None:
    """Print to standard error, since standard output is for results."""
    print(message, file=sys.stderr, flush=True)
