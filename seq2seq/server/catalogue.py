"""What the page builds its controls from: the models, and the options of `DecodingConfig`."""

from dataclasses import dataclass, fields
from typing import Any, get_args

from babel import Locale, UnknownLocaleError
from fastapi import APIRouter
from pydantic import ConfigDict, TypeAdapter

from seq2seq.checkpoint import Kind
from seq2seq.decoding.config import AMATEUR_OPTIONS, STRATEGIES_THAT_TAKE, DecodingConfig, StrategyName
from seq2seq.evaluation.compare import METHODS
from seq2seq.inference.base import TextModel
from seq2seq.inference.config import GENERATING
from seq2seq.inference.translator import Translator
from seq2seq.server.libre import language_name
from seq2seq.server.models import UNKNOWN, Models, languages
from seq2seq.server.service import Served

router = APIRouter(prefix="/api", tags=["Looking inside"])


@dataclass(frozen=True)
class Script:
    code: str
    name: str
    direction: str
    """ltr, rtl or auto, as in HTML."""


@dataclass(frozen=True)
class Listing:
    name: str
    kind: Kind
    note: str
    directions: list[tuple[Script, Script]]
    """From and to. Empty for a language model."""
    writes: Script
    amateurs: list[str]
    """The other models that can be subtracted from this one."""


@dataclass(frozen=True)
class Option:
    name: str
    help: str
    choices: list[str]
    """Empty for a number."""
    low: float | None
    high: float | None
    whole: bool
    strategies: list[str]
    needs_amateur: bool


@dataclass(frozen=True)
class Catalogue:
    models: list[Listing]
    options: list[Option]
    methods: list[dict[str, Any]]
    """Standard settings. The first is the default."""
    max_characters: int


@router.get("/catalogue")
async def catalogue(service: Served) -> Catalogue:
    """The models, and the ways to decode."""
    listings = [_listing(name, model, service.models) for name, model in service.models.by_name.items()]
    methods = [
        {"strategy": DecodingConfig(**method).resolved(GENERATING).strategy} | method
        for method in (GENERATING.given(), *METHODS)
    ]
    return Catalogue(listings, _options(), methods, service.config.max_characters)


def _listing(name: str, model: TextModel, models: Models) -> Listing:
    pairs = map(languages, model.directions) if isinstance(model, Translator) else ()
    directions = [(_script(source), _script(target)) for source, target in pairs]
    writes = _script(model.tokenizer.target_lang or UNKNOWN)
    return Listing(name, model.info.kind, model.info.note, directions, writes, list(models.amateurs(model)))


def _script(code: str) -> Script:
    try:
        direction = "auto" if code == UNKNOWN else Locale.parse(code).text_direction
    except (ValueError, UnknownLocaleError):
        direction = "auto"
    return Script(code, language_name(code), direction)


def _options() -> list[Option]:
    # A dataclass takes pydantic's settings only from something around it.
    schema = TypeAdapter(list[DecodingConfig], config=ConfigDict(use_attribute_docstrings=True)).json_schema()
    options = []
    for field in fields(DecodingConfig):
        described = schema["$defs"][DecodingConfig.__name__]["properties"][field.name]
        low, high, _ = field.metadata.get("range", (None, None, None))
        options.append(
            Option(
                field.name,
                described["description"],
                described["anyOf"][0].get("enum", []),
                low,
                high,
                isinstance(low, int),
                list(STRATEGIES_THAT_TAKE.get(field.name, get_args(StrategyName))),
                field.name in AMATEUR_OPTIONS,
            )
        )
    return options
