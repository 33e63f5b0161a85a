"""/translate, /detect and /languages, in the shapes that LibreTranslate's clients expect."""

from itertools import islice
from typing import Any, Literal, NotRequired, TypeVar

from babel import Locale
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, TypeAdapter
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from seq2seq.data.languages import language_code
from seq2seq.inference.translator import Translator, joined
from seq2seq.server.layout import Layout
from seq2seq.server.models import AUTO, UNKNOWN, Models, familiarity, languages
from seq2seq.server.service import Served, Service

B = TypeVar("B", bound=BaseModel)

router = APIRouter(tags=["LibreTranslate"])

_JSON, _FORM = "application/json", "application/x-www-form-urlencoded"
_OBJECT = TypeAdapter(dict[str, Any])


class Detect(BaseModel):
    q: str = Field(min_length=1, examples=["The children are playing."])


class Translate(BaseModel, use_attribute_docstrings=True):
    q: str | list[str] = Field(min_length=1, examples=["The children are playing."])
    """A text, or several."""
    source: str = Field(min_length=1, examples=[AUTO])
    """A code from /languages, or auto."""
    target: str = Field(min_length=1, examples=["ur"])
    format: Literal["text", "html"] = "text"
    """Under html, the text between the tags is translated."""
    alternatives: int = Field(0, ge=0, le=9)
    """The most other translations to list."""


class Detection(TypedDict):
    language: str
    confidence: float


class Translated(TypedDict):
    translatedText: str | list[str]
    detectedLanguage: NotRequired[Detection | list[Detection]]
    alternatives: NotRequired[list[str] | list[list[str]]]


class Language(TypedDict):
    code: str
    name: str
    targets: list[str]


def language_name(code: str) -> str:
    return Locale("en").languages.get(code, code)


def _takes(body: type[BaseModel]) -> dict[str, Any]:
    """FastAPI cannot describe a body that may be JSON or a form."""
    content = {kind: {"schema": body.model_json_schema()} for kind in (_JSON, _FORM)}
    return {"requestBody": {"required": True, "content": content}}


async def _read(request: Request, body: type[B]) -> B:
    """Clients send JSON, a form or a query string, and leave an option out as null or as nothing."""
    if request.headers.get("content-type", "").lower().startswith(_JSON):
        fields = _OBJECT.validate_json(await request.body())
    else:
        async with request.form(max_files=0) as form:
            fields = {**request.query_params, **form}
    return body.model_validate({name: value for name, value in fields.items() if value not in (None, "")})


def _detection(translator: Translator, text: str) -> Detection:
    return {"language": languages(translator)[0], "confidence": round(100 * familiarity(translator, text), 1)}


def _already_in_target(models: Models, text: str, asked: Translate) -> Translator | None:
    """LibreTranslate gives such a text back as it is. Returns the translator that recognised it."""
    if asked.source != AUTO:
        return None
    found = models.direction(text, AUTO, None)
    is_there = languages(found)[0] == language_code(asked.target) != UNKNOWN
    return found if is_there and familiarity(found, text) >= 0.5 else None


async def _versions(
    service: Service, translator: Translator, layouts: list[Layout], most: int
) -> list[list[str]]:
    """Each document's distinct translations, best first."""
    method = translator.method(n_best=most)
    service.limit_paths(method)
    texts = [text for layout in layouts for text in layout.texts]
    lines = map(joined, await service.worker.sentences(translator, method, texts))
    versions = []
    for layout in layouts:
        own = list(islice(lines, len(layout.texts)))
        ranked = ([line[min(rank, len(line) - 1)].text for line in own] for rank in range(most))
        versions.append(list(dict.fromkeys(map(layout.filled, ranked))))
    return versions


@router.post("/translate", openapi_extra=_takes(Translate))
async def translate(request: Request, service: Served) -> Translated:
    """Translate by beam search. Concurrent requests share a batch. Any api_key is ignored."""
    asked = await _read(request, Translate)
    documents = [asked.q] if isinstance(asked.q, str) else asked.q
    service.limit_text(documents)
    layouts = [Layout(document, asked.format == "html") for document in documents]
    whole = " ".join(text for layout in layouts for text in layout.texts)
    translator = _already_in_target(service.models, whole, asked)
    if translator:
        versions = [[document] for document in documents]
    else:
        translator = service.models.direction(whole, asked.source, asked.target)
        versions = await _versions(service, translator, layouts, asked.alternatives + 1)

    def shaped(values: list[Any]) -> Any:
        return values[0] if isinstance(asked.q, str) else values

    answer: Translated = {"translatedText": shaped([own[0] for own in versions])}
    if asked.source == AUTO:
        answer["detectedLanguage"] = shaped([_detection(translator, " ".join(own.texts)) for own in layouts])
    if asked.alternatives:
        answer["alternatives"] = shaped([own[1:] for own in versions])
    return answer


@router.post("/detect", openapi_extra=_takes(Detect))
async def detect(request: Request, service: Served) -> list[Detection]:
    """Which source language a text is in. The confidence is the percentage of its words seen in training."""
    text = (await _read(request, Detect)).q
    service.limit_text([text])
    return [_detection(service.models.direction(text, AUTO, None), text)]


@router.get("/languages")
async def list_languages(service: Served) -> list[Language]:
    """Each language, with those that it can be translated into."""
    pairs = dict.fromkeys(languages(way) for model in service.models.translators for way in model.directions)
    return [
        {"code": code, "name": language_name(code), "targets": [to for start, to in pairs if start == code]}
        for code in dict.fromkeys(code for pair in pairs for code in pair)
    ]
