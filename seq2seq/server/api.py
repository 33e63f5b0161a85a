"""The routes under /api, which the page calls to show the models at work."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, get_args

from babel import Locale, UnknownLocaleError
from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from seq2seq.data.lines import one_line
from seq2seq.data.text import tidy
from seq2seq.data.tokenizer import in_target_script
from seq2seq.decoding.config import AMATEUR_OPTIONS, STRATEGIES_THAT_TAKE, DecodingConfig, StrategyName
from seq2seq.documents.document import Document
from seq2seq.errors import require
from seq2seq.inference import inspect
from seq2seq.inference.base import TextModel
from seq2seq.inference.config import GENERATING, METHODS
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator, joined
from seq2seq.server.service import (
    AUTO,
    UNKNOWN,
    Served,
    familiarity,
    language_name,
    languages,
    translate_lines,
)

router = APIRouter(prefix="/api", tags=["Looking inside"])

_ALIGNED_SENTENCES, _ALTERNATIVES, _EXPLAINED_OUTPUTS, _TREE_TOKENS = 20, 5, 4, 20


class _Body(BaseModel, extra="forbid", use_attribute_docstrings=True):
    model: str | None = Field(None, examples=[None])
    """A name from /api/catalogue. By default, the first model that fits."""


class TextBody(_Body):
    text: str = Field(examples=["The children are playing."])
    target: str | None = Field(None, examples=[None])
    """The language to translate into, where there is a choice."""


class BeamBody(TextBody):
    sentence: int = Field(0, ge=0)
    """Which of the text's sentences, from 0."""
    beam: int = Field(5, ge=1, le=12)
    length_alpha: float | None = Field(None, examples=[None])


class GenerateBody(_Body):
    prompt: str = Field("", examples=["The minister said"])
    decoding: DecodingConfig = Field(DecodingConfig(), examples=[{"top_p": 0.9, "max_tokens": 40}])
    amateur: str | None = Field(None, examples=[None])
    """Another model's name, for contrastive decoding."""
    explain: bool = False
    """Give the distribution behind each token of the first four outputs."""


class NeighboursBody(_Body):
    word: str = Field(examples=["water"])
    count: int = Field(12, ge=1, le=100)
    as_token: bool = False
    """Take the word as one token's name, such as ▁water or ing."""


@dataclass(frozen=True)
class Alternative:
    text: str
    score: float
    alignment: inspect.Alignment


@dataclass(frozen=True)
class AlignedSentence:
    search: dict[str, Any]
    """The fields with which /api/beam repeats its search."""
    alternatives: list[Alternative]
    """Best first, and each text once."""


@dataclass(frozen=True)
class Translation:
    text: str
    source: str
    target: str
    familiarity: float
    """The share of the words that the model saw in training."""
    sentence_count: int
    sentences: list[AlignedSentence]
    """The first twenty."""


@dataclass(frozen=True)
class BeamTree:
    start: str
    """The sentence as the model read it, or the prompt."""
    steps: list[list[inspect.Node]]
    decoding: dict[str, Any]
    translation: str | None = None
    """The winning path's text, unless the translator had to search again."""


@dataclass(frozen=True)
class Continuation:
    text: str
    score: float
    proved: bool | None
    tokens: list[inspect.Token] | None


@dataclass(frozen=True)
class Generation:
    outputs: list[Continuation]
    decoding: dict[str, Any]
    """The whole method, with the seed that gives these outputs again."""


@router.post("/translate")
async def translate(body: TextBody, service: Served) -> Translation:
    """A translation with its alternatives, each word's probability, and where the decoder looked."""
    service.limit_text([body.text])
    translator = service.translator(body.text, AUTO, body.target, body.model)
    document = Document(body.text, translate_lines)
    texts = [text for text in document.texts if not in_target_script(text, translator.tokenizer)]
    method = translator.method(n_best=_ALTERNATIVES)
    service.limit_paths(method)
    lines = await service.worker.sentences(translator, method, texts)
    # A sentence with no words is copied, and has no search to show.
    places = [(line, i) for line, own in enumerate(lines) for i, each in enumerate(own) if each.masked.source]

    def aligned(line: int, index: int) -> AlignedSentence:
        sentence, distinct = lines[line][index], {}
        for rank, output in enumerate(sentence.outputs):
            if output.text not in distinct:  # different tokens can spell the same text
                words = inspect.alignment(translator, sentence, rank)
                distinct[output.text] = Alternative(output.text, output.score, words)
        search = {"text": texts[line], "sentence": index, "beam": method.beam}
        return AlignedSentence(search, list(distinct.values()))

    shown = await service.worker.run(lambda: [aligned(*place) for place in places[:_ALIGNED_SENTENCES]])
    best = {text: joined(line)[0].text for text, line in zip(texts, lines, strict=True)}
    text = document.filled(best.get(text, text) for text in document.texts)
    return Translation(text, *languages(translator), familiarity(translator, body.text), len(places), shown)


@router.post("/beam")
async def beam(body: BeamBody, service: Served) -> BeamTree:
    """Each step of a beam search: for one sentence of a text, or for 20 tokens after a prompt."""
    service.limit_text([body.text])
    model, text = service.model(body.model, TextModel), one_line(body.text)
    options = {"beam": body.beam, "length_alpha": body.length_alpha}
    if isinstance(model, LanguageModel):
        method = model.method(**options, max_tokens=_TREE_TOKENS)
        (request,) = model.requests([text], method)
        service.limit_search(request, method, "Shorten the prompt.")
        steps = await service.worker.run(partial(inspect.beam_tree, model, request, method))
        return BeamTree(tidy(text), steps, method.given())

    translator = service.translator(text, AUTO, body.target, body.model)
    method = translator.method(**options, n_best=body.beam)  # so that it finds all the alternatives
    service.limit_paths(method)
    (sentences,) = await service.worker.sentences(translator, method, [text])
    require(sentences, "The text is empty. Type a sentence.")
    require(
        body.sentence < len(sentences),
        f"The text ends with its sentence {len(sentences) - 1}, counting from 0.",
    )
    sentence = sentences[body.sentence]
    require(sentence.outputs[0].tokens, "This text has no words, so it is copied without a search.")
    (source,) = translator.tokenizer.decode([sentence.request.source[len(translator.tag) :]])
    steps = await service.worker.run(
        partial(inspect.beam_tree, translator, sentence.request, method, sentence.masked)
    )
    return BeamTree(inspect.as_read(sentence, source), steps, method.given(), sentence.outputs[0].text)


@router.post("/generate")
async def generate(body: GenerateBody, service: Served) -> Generation:
    """Continue a prompt by any decoding method."""
    service.limit_text([body.prompt])
    model, prompt = service.model(body.model, LanguageModel), one_line(body.prompt)
    if body.amateur is not None:
        require(
            body.amateur in service.amateurs(model),
            "The amateur must be another served model with the same tokenizer.",
        )
        model = LanguageModel(model.members, service.models[body.amateur].members[0], model.precision)
    method = model.method(**body.decoding.given())
    if method.seed is None:
        method = replace(method, seed=secrets.randbelow(10**6))
    (request,) = model.requests([prompt], method)
    service.limit_search(request, method, "Lower --max-tokens, or shorten the prompt.")

    def write() -> Generation:
        outputs = []
        for rank, output in enumerate(model.outputs([prompt], method)[0]):
            wanted = body.explain and rank < _EXPLAINED_OUTPUTS
            tokens = inspect.explain(model, request, method, output) if wanted else None
            outputs.append(Continuation(output.text, output.score, output.proved, tokens))
        return Generation(outputs, method.given())

    return await service.worker.run(write)


@router.post("/neighbours")
async def neighbours(body: NeighboursBody, service: Served) -> inspect.Neighbourhood:
    """The tokens nearest to a word in the embedding matrix E, by cosine."""
    service.limit_text([body.word])
    model = service.model(body.model, TextModel)
    return await service.worker.run(lambda: inspect.neighbours(model, body.word, body.count, body.as_token))


@router.get("/catalogue")
async def catalogue(service: Served) -> dict[str, Any]:
    """What the page builds its controls from: the models, the decoding options and the standard methods."""
    methods = GENERATING.given(), *METHODS  # the default comes first
    return {
        "models": [
            {"name": name, "amateurs": service.amateurs(model), **_describe(model)}
            for name, model in service.models.items()
        ],
        "options": _decoding_options(),
        "methods": [{"strategy": DecodingConfig(**m).resolved(GENERATING).strategy} | m for m in methods],
        "max_characters": service.config.max_characters,
    }


def _describe(model: TextModel) -> dict[str, Any]:
    ways = model.directions if isinstance(model, Translator) else []
    return {
        "kind": model.info.kind,
        "note": model.info.note,
        "directions": [list(map(_language, languages(way))) for way in ways],
        "writes": _language(model.tokenizer.target_lang or UNKNOWN),
    }


def _language(code: str) -> dict[str, str]:
    """A language's code, its name, and its direction as HTML's dir attribute takes it."""
    direction = "auto"
    with suppress(ValueError, UnknownLocaleError):
        direction = "auto" if code == UNKNOWN else Locale.parse(code).text_direction
    return {"code": code, "name": language_name(code), "direction": direction}


def _decoding_options() -> list[dict[str, Any]]:
    """Each field of `DecodingConfig`, with its docstring and its choices or range."""
    # A dataclass takes pydantic's settings only from something around it.
    schema = TypeAdapter(list[DecodingConfig], config=ConfigDict(use_attribute_docstrings=True)).json_schema()
    described = schema["$defs"][DecodingConfig.__name__]["properties"]
    return [
        {
            "name": field.name,
            "help": described[field.name]["description"],
            **described[field.name]["anyOf"][0],  # its type, and any enum
            "range": field.metadata.get("range", ())[:2],
            "strategies": STRATEGIES_THAT_TAKE.get(field.name, get_args(StrategyName)),
            "needs_amateur": field.name in AMATEUR_OPTIONS,
        }
        for field in fields(DecodingConfig)
    ]
