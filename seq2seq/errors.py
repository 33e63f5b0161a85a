"""The one error that users are meant to see."""


class UserError(ValueError):
    """A mistake that the user can mend. The message names the cause and the cure."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def flag(option: str) -> str:
    """An option's name as it is typed on the command line."""
    return "--" + option.replace("_", "-")
