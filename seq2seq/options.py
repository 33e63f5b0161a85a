"""Checks that every config shares, so that flags, config files and Python keywords are refused alike."""

import difflib
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import Field, field, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin

from seq2seq.errors import UserError, flag, require


def number(default: Any, low: float, high: float, *, above: bool = False) -> Any:
    """A field from `low` (or just `above` it) to `high`. Whole-number bounds admit only whole numbers."""
    return field(default=default, metadata={"range": (low, high, above)})


def check_fields(config: Any) -> None:
    for option in fields(config):
        value = getattr(config, option.name)
        if value is not None or option.default is not None:
            _check(option, value)


def _check(option: Field[Any], value: Any) -> None:
    kinds = [option.type, *get_args(option.type)]
    choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    if choices:
        fits, wanted = value in choices, f"one of {', '.join(choices)}"
    elif "range" in option.metadata:
        low, high, above = option.metadata["range"]
        whole = isinstance(low, int)
        fits = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
        fits = fits and (low < value if above else low <= value) and value <= high
        span = f"above {low:,g} and at most {high:,}" if above else f"from {low:,} to {high:,}"
        wanted = f"a {'whole ' if whole else ''}number {span}"
    elif bool in kinds:
        fits, wanted = isinstance(value, bool), "true or false"
    elif option.type == tuple[float, ...]:
        fits = all(isinstance(item, Real) and 1e-9 < float(item) < 1e9 for item in value)
        wanted = "a list of positive numbers"
    elif get_origin(option.type) is tuple:
        fits, wanted = all(isinstance(item, str) for item in value), "a name or a list of names"
    else:
        fits, wanted = str not in kinds or isinstance(value, str), "text"
    require(fits, f"{flag(option.name)} must be {wanted}, not {reprlib.repr(value)}.")


def refuse_unknown(options: Iterable[str], *configs: Any) -> None:
    known = [option.name for config in configs for option in fields(config)]
    for name in options:
        if name not in known:
            hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, n=1))
            raise UserError(f"There is no option named {name}.{hint}")


def own_options(config: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the options that are fields of this config."""
    return {option.name: options[option.name] for option in fields(config) if option.name in options}
