"""What the routes share: the served models, which of them a request means, and the limits on its work."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated

from babel import Locale
from fastapi import Depends, Request

from seq2seq.data.text import language_code
from seq2seq.decoding import search
from seq2seq.decoding.config import DecodingConfig
from seq2seq.documents.document import Translate
from seq2seq.errors import UserError, flag, require
from seq2seq.inference.base import TextModel
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator
from seq2seq.server.config import ServerConfig
from seq2seq.server.worker import Worker

Models = Mapping[str, TextModel]
"""By the name that each is served under."""

AUTO = "auto"
UNKNOWN = "und"
"""ISO 639's code for a language that is not known. A model trained without names answers to any."""
_CANDIDATES_PER_PATH = 8  # that the degeneration penalty may try; each costs a step, but no output layer


def languages(translator: Translator) -> tuple[str, str]:
    """The source's and the target's code."""
    return translator.tokenizer.source_lang or UNKNOWN, translator.tokenizer.target_lang or UNKNOWN


def language_name(code: str) -> str:
    return Locale("en").languages.get(code, code)


def familiarity(translator: Translator, text: str) -> float:
    """The share of a text's words that the translator saw in training."""
    return 1 - translator.tokenizer.unseen_share(text)


def translate_lines(source: str, translate: Translate, _: object = None) -> str:
    """A `Document`'s handler for plain text. Line breaks, and the spaces around each line, stay."""

    def rewritten(line: re.Match[str]) -> str:
        text = " ".join(line[0].split())
        translation = translate(text)
        return line[0] if translation == text else translation

    return re.sub(r"\S(?:[^\r\n]*\S)?", rewritten, source)


class Service:
    """The models, the worker that runs them, and the server's limits."""

    def __init__(self, models: Models, config: ServerConfig) -> None:
        self.models, self.config = models, config
        self.translators = [model for model in models.values() if isinstance(model, Translator)]
        self.worker = Worker(config.max_waiting, models.values())

    def model[M: TextModel](self, name: str | None, kind: type[M]) -> M:
        """The model of this name, or else the first of its kind."""
        models = {key: model for key, model in self.models.items() if isinstance(model, kind)}
        noun = "translator" if kind is Translator else "language model" if kind is LanguageModel else "model"
        require(models, f"This server has no {noun}. Start it with one as --model.")
        require(name in (None, *models), f"There is no {noun} named {name!r}. Use {' or '.join(models)}.")
        return models[name or next(iter(models))]

    def amateurs(self, expert: TextModel) -> list[str]:
        """The names of the models that contrastive decoding can subtract from this one."""
        alike = expert.info.kind, expert.tokenizer.fingerprint
        others = {name: model for name, model in self.models.items() if model is not expert}
        return [
            name for name, model in others.items() if (model.info.kind, model.tokenizer.fingerprint) == alike
        ]

    def translator(self, text: str, source: str, target: str | None, name: str | None = None) -> Translator:
        """The one-way translator for a text. Between language pairs, the one that knows most of its words."""
        named = self.model(name, Translator)
        models = self.translators if name is None else [named]
        wanted = None if source == AUTO else language_code(source), language_code(target)
        ways = [way for model in models for way in _matching_directions(model, text, wanted)]
        if not ways:
            pairs = dict.fromkeys(" to ".join(languages(way)) for model in models for way in model.directions)
            raise UserError(
                f"{source!r} to {target!r} is not supported. This server translates {', '.join(pairs)}."
            )
        ways = [way for way in ways if UNKNOWN not in languages(way)] or ways
        if len({languages(way)[0] for way in ways}) == 1:
            return ways[0]
        return max(ways, key=lambda way: familiarity(way, text))

    def limit_text(self, texts: Sequence[str]) -> None:
        count = sum(len(text) or 1 for text in texts)
        self._limit(count, "characters", "Shorten the text.", "max_characters")

    def limit_paths(self, method: DecodingConfig) -> None:
        self._limit(
            method.paths, "paths", f"Lower {flag('beam' if method.beam else 'samples')}.", "max_paths"
        )
        self._limit(
            method.width, "candidates at each step", "Lower --top-k.", "max_paths", _CANDIDATES_PER_PATH
        )

    def limit_search(self, request: search.Request, method: DecodingConfig, cure: str) -> None:
        """`cure` says how to ask for fewer tokens."""
        self.limit_paths(method)
        self._limit(
            len(request.prefix) + request.max_tokens, "tokens of prompt and output", cure, "max_tokens"
        )
        # Exact search may do the work of the largest beam search.
        self._limit(
            method.exact_cap or 0, "prefixes", "Lower --exact-cap.", "max_paths", self.config.max_tokens
        )

    def _limit(self, asked: int, unit: str, cure: str, option: str, times: int = 1) -> None:
        most = getattr(self.config, option) * times
        require(
            asked <= most,
            f"The request is for {asked:,} {unit}, and the limit is {most:,}. {cure} "
            f"(The server's {flag(option)} sets the limit.)",  # the page leaves this out
        )


def _matching_directions(model: Translator, text: str, wanted: Sequence[str | None]) -> list[Translator]:
    def matches(way: Translator) -> bool:
        return all(
            code in (None, has) or has == UNKNOWN for code, has in zip(wanted, languages(way), strict=True)
        )

    ways = list(filter(matches, model.directions))
    if len(ways) > 1:
        with suppress(UserError):  # where the model cannot tell, both stay in the running
            return [model.direction_of(text)]
    return ways


async def _service(request: Request) -> Service:  # async, or FastAPI would call it on another thread
    return request.app.state.service


Served = Annotated[Service, Depends(_service)]
