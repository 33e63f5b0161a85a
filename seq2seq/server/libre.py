"""LibreTranslate's routes, in the shapes that its clients expect."""

from typing import Any, Literal, NotRequired, TypedDict

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field, TypeAdapter

from seq2seq.data.text import language_code, script_of
from seq2seq.data.tokenizer import in_target_script
from seq2seq.documents.document import Document, untagged
from seq2seq.documents.html import translate_html
from seq2seq.errors import require
from seq2seq.inference.translator import Translator, joined
from seq2seq.server.service import (
    AUTO,
    UNKNOWN,
    Served,
    Service,
    familiarity,
    language_name,
    languages,
    translate_lines,
)
from seq2seq.stepper import pause

_FEW_TEXTS = 20

router = APIRouter(tags=["LibreTranslate"])

_JSON, _FORM = "application/json", "application/x-www-form-urlencoded"
_OBJECT = TypeAdapter(dict[str, Any])


class DetectBody(BaseModel, use_attribute_docstrings=True):
    q: str | list[str] = Field(min_length=1, examples=["The children are playing."])
    """A text, or several."""

    @property
    def documents(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class TranslateBody(DetectBody):
    source: str = Field(min_length=1, examples=[AUTO])
    """A code from /languages, or auto."""
    target: str = Field(min_length=1, examples=["ur"])
    format: Literal["text", "html"] = "text"
    """Under html, the prose is translated and the markup is kept."""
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


def _body_schema(schema: type[BaseModel]) -> dict[str, Any]:
    """Describes a body that may be JSON or a form, which FastAPI cannot do itself."""
    content = {kind: {"schema": schema.model_json_schema()} for kind in (_JSON, _FORM)}
    return {"requestBody": {"required": True, "content": content}}


async def _read[B: BaseModel](request: Request, schema: type[B]) -> B:
    """Read the fields from JSON, a form or a query string. One that is null or empty counts as left out."""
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
    return schema.model_validate({name: value for name, value in fields.items() if value not in (None, "")})


def _detection(translator: Translator, text: str) -> Detection:
    source, target = languages(translator)
    if in_target_script(text, translator.tokenizer) and (script := script_of(target)):
        letters = "".join(filter(str.isalpha, text))
        share = len(script.findall(letters)) / max(len(letters), 1)
        return {"language": target, "confidence": round(100 * share, 1)}
    return {"language": source, "confidence": round(100 * familiarity(translator, text), 1)}


def _already_in_target(service: Service, texts: list[str], body: TranslateBody) -> Translator | None:
    """If the texts are in the target language already, a translator that knows that language."""
    target, whole = language_code(body.target), " ".join(texts)
    if target == UNKNOWN:
        return None
    if body.source != AUTO:
        knowing = (model for model in service.translators if target in languages(model))
        return next(knowing, None) if language_code(body.source) == target else None
    found = service.translator(whole, AUTO, None)
    if found.info.both_directions and any(in_target_script(text, found.tokenizer) for text in texts):
        return None  # some are in the model's other language
    return found if languages(found)[0] == target and familiarity(found, whole) >= 0.5 else None


async def _translations(
    service: Service, translator: Translator, texts: list[str], body: TranslateBody
) -> dict[str, list[str]]:
    """Each text's translations, best first, unless it is in the target's script."""
    method = translator.method(n_best=body.alternatives + 1)
    service.limit_paths(method)

    texts = [
        text for text in dict.fromkeys(texts) if not in_target_script(untagged(text), translator.tokenizer)
    ]
    # Without placeholders a model would spoil the tags, so the document places them.
    hides_tags = body.format == "html" and not translator.info.verbatim
    found = await service.worker.sentences(
        translator, method, [*map(untagged, texts)] if hides_tags else texts
    )
    return {text: [output.text for output in joined(line)] for text, line in zip(texts, found, strict=True)}


def _versions(document: Document[str], table: dict[str, list[str]]) -> list[str]:
    """A document's distinct translations, best first. The nth has each text's nth, or else its last."""
    choices = [table.get(text, [text]) for text in document.texts]
    versions = []
    for rank in range(max(map(len, choices), default=1)):
        versions.append(document.filled(each[min(rank, len(each) - 1)] for each in choices))
        pause()
    return list(dict.fromkeys(versions))


@router.post("/translate", openapi_extra=_body_schema(TranslateBody))
async def translate(request: Request, service: Served) -> Translated:
    """Translate by beam search. Concurrent requests share a batch. Any api_key is ignored."""
    body = await _read(request, TranslateBody)
    service.limit_text(body.documents)
    handler = translate_html if body.format == "html" else translate_lines
    documents = [Document(source, handler) for source in body.documents]
    texts = [text for document in documents for text in document.texts]
    prose, table = list(map(untagged, texts)), {}
    translator = _already_in_target(service, prose, body)  # LibreTranslate gives such texts back as they are
    if not translator:
        translator = service.translator(" ".join(prose), body.source, body.target)
        table = await _translations(service, translator, texts, body)

    def filled() -> list[list[str]]:
        return [_versions(document, table) for document in documents]

    # Long work here would keep Python's lock from the model's thread, so it takes turns on that thread.
    versions = await service.worker.run(filled) if len(texts) > _FEW_TEXTS else filled()

    def shaped(values: list[Any]) -> Any:
        return values[0] if isinstance(body.q, str) else values

    answer: Translated = {"translatedText": shaped([own[0] for own in versions])}
    if body.source == AUTO:
        answer["detectedLanguage"] = shaped(
            [_detection(translator, untagged(" ".join(d.texts))) for d in documents]
        )
    if body.alternatives:
        answer["alternatives"] = shaped([own[1:] for own in versions])
    return answer


@router.post("/detect", openapi_extra=_body_schema(DetectBody))
async def detect(request: Request, service: Served) -> list[Detection]:
    """Which language a text is in. A list is judged as a whole."""
    documents = (await _read(request, DetectBody)).documents
    service.limit_text(documents)
    text = " ".join(documents)
    return [_detection(service.translator(text, AUTO, None), text)]


@router.get("/languages")
async def list_languages(service: Served) -> list[Language]:
    """Each language, with those that it can be translated into."""
    pairs = dict.fromkeys(languages(way) for model in service.translators for way in model.directions)
    return [
        {"code": code, "name": language_name(code), "targets": [to for start, to in pairs if start == code]}
        for code in dict.fromkeys(code for pair in pairs for code in pair)
    ]


@router.get("/frontend/settings")
async def settings(service: Served) -> dict[str, Any]:
    """The limit on text, the first translator's languages, and the features that this server lacks."""
    pair = languages(service.model(None, Translator))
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
