"""The routes behind the page's four parts, which show the model at work."""

import secrets
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from seq2seq.data.lines import one_line
from seq2seq.data.text import tidy
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import require
from seq2seq.inference.base import TextModel
from seq2seq.inference.inspect import (
    Alignment,
    Neighbourhood,
    Node,
    Token,
    alignment,
    beam_tree,
    explained,
    neighbours,
)
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Sentence, Translator, joined
from seq2seq.server.layout import Layout
from seq2seq.server.models import AUTO, familiarity, in_target_script, languages
from seq2seq.server.service import Served

router = APIRouter(prefix="/api", tags=["Looking inside"])

_ALIGNED_SENTENCES, _ALTERNATIVES, _EXPLAINED_OUTPUTS, _TREE_TOKENS = 20, 5, 4, 20


class _Asked(BaseModel, extra="forbid", use_attribute_docstrings=True):
    model: str | None = Field(None, examples=[None])
    """A name from /api/catalogue. By default, the first model that fits."""


class Inspect(_Asked):
    text: str = Field(examples=["The children are playing."])
    target: str | None = Field(None, examples=[None])
    """The language to translate into, where there is a choice."""


class Grow(Inspect):
    beam: int = Field(5, ge=1, le=12)
    length_alpha: float | None = Field(None, examples=[None])


class Generate(_Asked):
    prompt: str = Field("", examples=["The minister said"])
    decoding: DecodingConfig = Field(DecodingConfig(), examples=[{"top_p": 0.9, "max_tokens": 40}])
    amateur: str | None = Field(None, examples=[None])
    """Another model's name, for contrastive decoding."""
    explain: bool = False
    """Give the distribution behind each token of the first four outputs."""


class Near(_Asked):
    word: str = Field(examples=["water"])
    count: int = Field(12, ge=1, le=100)
    as_token: bool = False
    """Take the word as one token's name, such as ▁water or ing."""


@dataclass(frozen=True)
class Version:
    text: str
    score: float
    alignment: Alignment


@dataclass(frozen=True)
class Inspection:
    text: str
    source: str
    target: str
    familiarity: float
    """The share of the words that the model saw in training."""
    sentence_count: int
    sentences: list[list[Version]]
    """The first twenty, each with its versions, best first."""


@dataclass(frozen=True)
class BeamTree:
    start: str
    """The sentence that was translated, or the prompt."""
    stand_ins: dict[str, str]
    """What the user wrote, by the number that the model saw in its place."""
    steps: list[list[Node]]
    decoding: dict[str, Any]
    translation: str | None = None
    """The winning path, or what repairs made of it."""


@dataclass(frozen=True)
class Continuation:
    text: str
    score: float
    proved: bool | None
    tokens: list[Token] | None


@dataclass(frozen=True)
class Generation:
    outputs: list[Continuation]
    decoding: dict[str, Any]
    """The whole method, with the seed that gives these outputs again."""


@router.post("/translate")
async def inspect(asked: Inspect, service: Served) -> Inspection:
    """A translation with its alternatives, each word's probability, and where the decoder looked."""
    service.limit_text([asked.text])
    translator = service.models.direction(asked.text, AUTO, asked.target, asked.model)
    layout = Layout(asked.text, stays=partial(in_target_script, translator))
    method = translator.method(n_best=_ALTERNATIVES)
    service.limit_paths(method)
    lines = await service.worker.sentences(translator, method, layout.texts)
    sentences = [sentence for line in lines for sentence in line]

    def versions(sentence: Sentence) -> list[Version]:
        ranked = enumerate(sentence.outputs)
        return [Version(own.text, own.score, alignment(translator, sentence, rank)) for rank, own in ranked]

    aligned = await service.worker.run(lambda: list(map(versions, sentences[:_ALIGNED_SENTENCES])))
    text = layout.filled(joined(line)[0].text for line in lines)
    return Inspection(
        text, *languages(translator), familiarity(translator, asked.text), len(sentences), aligned
    )


@router.post("/beam")
async def grow(asked: Grow, service: Served) -> BeamTree:
    """Each step of a beam search: for a text's first sentence, or for 20 tokens after a prompt."""
    service.limit_text([asked.text])
    model, text = service.models.named(asked.model, TextModel), one_line(asked.text)
    options = {"beam": asked.beam, "length_alpha": asked.length_alpha}

    async def of_translation() -> BeamTree:
        translator = service.models.direction(text, AUTO, asked.target, asked.model)
        method = translator.method(**options)
        service.limit_paths(method)
        (sentences,) = await service.worker.sentences(translator, method, [text])
        require(sentences, "The text is empty. Type a sentence.")
        first = sentences[0]
        request = first.request
        (source,) = translator.tokenizer.decode([request.source[len(translator.tag) :]])
        steps = await service.worker.run(lambda: beam_tree(translator, request, method, first.restored))
        stand_ins = {number: first.restored(number) for number in first.stand_ins.spans}
        return BeamTree(first.restored(source), stand_ins, steps, method.given(), first.outputs[0].text)

    def of_continuation() -> BeamTree:
        writer = service.models.named(asked.model, LanguageModel)
        method = writer.method(**options, max_tokens=_TREE_TOKENS)
        (request,) = writer.requests([text], method)
        service.limit_search(request, method)
        return BeamTree(tidy(text), {}, beam_tree(writer, request, method), method.given())

    return await (of_translation() if isinstance(model, Translator) else service.worker.run(of_continuation))


@router.post("/generate")
async def generate(asked: Generate, service: Served) -> Generation:
    """Continue a prompt by any decoding method."""
    service.limit_text([asked.prompt])
    writer, prompt = service.models.named(asked.model, LanguageModel), one_line(asked.prompt)
    if asked.amateur is not None:
        amateurs = service.models.amateurs(writer)
        require(
            asked.amateur in amateurs, "The amateur must be another served model with the same tokenizer."
        )
        writer = LanguageModel(writer.members, amateurs[asked.amateur].members[0], writer.precision)
    method = writer.method(**asked.decoding.given())
    if method.seed is None:
        method = replace(method, seed=secrets.randbelow(10**6))
    (request,) = writer.requests([prompt], method)
    service.limit_search(request, method)

    def write() -> Generation:
        outputs = []
        for rank, output in enumerate(writer.outputs([prompt], method)[0]):
            wanted = asked.explain and rank < _EXPLAINED_OUTPUTS
            tokens = explained(writer, request, method, output) if wanted else None
            outputs.append(Continuation(output.text, output.score, output.proved, tokens))
        return Generation(outputs, method.given())

    return await service.worker.run(write)


@router.post("/neighbours")
async def near(asked: Near, service: Served) -> Neighbourhood:
    """The tokens nearest to a word in the embedding matrix E, by cosine."""
    service.limit_text([asked.word])
    model = service.models.named(asked.model, TextModel)
    return await service.worker.run(lambda: neighbours(model, asked.word, asked.count, asked.as_token))
