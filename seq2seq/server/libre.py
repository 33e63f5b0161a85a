"""LibreTranslate's routes, in the shapes that its clients expect."""

from functools import partial
from itertools import islice
from typing import Any, Literal, NotRequired, TypeVar

from babel import Locale
from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, TypeAdapter
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from seq2seq.data.text import language_code, script_of
from seq2seq.errors import require
from seq2seq.inference.translator import Translator, joined
from seq2seq.server.layout import Layout
from seq2seq.server.models import AUTO, UNKNOWN, Models, familiarity, in_target_script, languages
from seq2seq.server.service import Served, Service

B = TypeVar("B", bound=BaseModel)

router = APIRouter(tags=["LibreTranslate"])

_JSON, _FORM = "application/json", "application/x-www-form-urlencoded"
_OBJECT = TypeAdapter(dict[str, Any])


class Texts(BaseModel, use_attribute_docstrings=True):
    q: str | list[str] = Field(min_length=1, examples=["The children are playing."])
    """A text, or several."""

    @property
    def documents(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class Translate(Texts):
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
    content = await request.body()  # even if it is not used, since only then is a disconnect noticed
    if request.headers.get("content-type", "").lower().startswith(_JSON):
        fields = _OBJECT.validate_json(content)
    else:
        async with request.form(max_files=0) as form:
            fields = {**request.query_params, **form}
    require(
        not any(value for name, value in fields.items() if name.startswith("glossary")),
        "This server takes no glossary. Leave it out, or run: seq2seq translate --glossary FILE",
    )
    return body.model_validate({name: value for name, value in fields.items() if value not in (None, "")})


def _detection(translator: Translator, text: str) -> Detection:
    source, target = languages(translator)
    if in_target_script(translator, text) and (script := script_of(target)):
        letters = "".join(filter(str.isalpha, text))
        share = len(script.findall(letters)) / max(len(letters), 1)
        return {"language": target, "confidence": round(100 * share, 1)}
    return {"language": source, "confidence": round(100 * familiarity(translator, text), 1)}


def _already_in_target(models: Models, texts: list[str], asked: Translate) -> Translator | None:
    """LibreTranslate gives such texts back as they are. Returns a translator that knows their language."""
    target, whole = language_code(asked.target), " ".join(texts)
    if target == UNKNOWN:
        return None
    if asked.source != AUTO:
        knowing = (model for model in models.translators if target in languages(model))
        return next(knowing, None) if language_code(asked.source) == target else None
    found = models.direction(whole, AUTO, None)
    if found.info.both_directions and any(in_target_script(found, text) for text in texts):
        return None  # some are in the model's other language
    return found if languages(found)[0] == target and familiarity(found, whole) >= 0.5 else None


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
    documents, is_html = asked.documents, asked.format == "html"
    service.limit_text(documents)
    prose = [Layout(document, is_html).texts for document in documents]
    texts = [text for own in prose for text in own]
    translator = _already_in_target(service.models, texts, asked)
    if translator:
        versions = [[document] for document in documents]
    else:
        translator = service.models.direction(" ".join(texts), asked.source, asked.target)
        layouts = [Layout(document, is_html, partial(in_target_script, translator)) for document in documents]
        versions = await _versions(service, translator, layouts, asked.alternatives + 1)

    def shaped(values: list[Any]) -> Any:
        return values[0] if isinstance(asked.q, str) else values

    answer: Translated = {"translatedText": shaped([own[0] for own in versions])}
    if asked.source == AUTO:
        answer["detectedLanguage"] = shaped([_detection(translator, " ".join(own)) for own in prose])
    if asked.alternatives:
        answer["alternatives"] = shaped([own[1:] for own in versions])
    return answer


@router.post("/detect", openapi_extra=_takes(Texts))
async def detect(request: Request, service: Served) -> list[Detection]:
    """Which language a text is in. A list is judged as a whole."""
    documents = (await _read(request, Texts)).documents
    service.limit_text(documents)
    text = " ".join(documents)
    return [_detection(service.models.direction(text, AUTO, None), text)]


@router.get("/languages")
async def list_languages(service: Served) -> list[Language]:
    """Each language, with those that it can be translated into."""
    pairs = dict.fromkeys(languages(way) for model in service.models.translators for way in model.directions)
    return [
        {"code": code, "name": language_name(code), "targets": [to for start, to in pairs if start == code]}
        for code in dict.fromkeys(code for pair in pairs for code in pair)
    ]


@router.get("/frontend/settings")
async def settings(service: Served) -> dict[str, Any]:
    """The limit on text, the first translator's languages, and the features that this server lacks."""
    pair = languages(service.models.named(None, Translator))
    source, target = ({"code": code, "name": language_name(code)} for code in pair)
    return {
        "charLimit": service.config.max_characters,
        "frontendTimeout": 500,  # milliseconds that a page waits after a keystroke
        "language": {"source": source, "target": target},
        "supportedFilesFormat": [],
        **dict.fromkeys(("apiKeys", "keyRequired", "suggestions", "filesTranslation"), False),
    }


@router.get("/health")
async def health() -> dict[str, str]:
    """Answers once the models are loaded, however busy they are."""
    return {"status": "ok"}
