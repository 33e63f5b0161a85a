"""The models being served, and which of them a request means."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from seq2seq.data.text import language_code, script_of
from seq2seq.data.tokenizer import side_of
from seq2seq.errors import UserError, require
from seq2seq.inference.base import TextModel
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator

M = TypeVar("M", bound=TextModel)

AUTO = "auto"
UNKNOWN = "und"
"""ISO 639's code for a language that is not known. A model trained without names answers to any."""
_NOUNS: dict[type, str] = {Translator: "translator", LanguageModel: "language model"}


def languages(translator: Translator) -> tuple[str, str]:
    return translator.tokenizer.source_lang or UNKNOWN, translator.tokenizer.target_lang or UNKNOWN


def familiarity(translator: Translator, text: str) -> float:
    """The share of a text's words that the translator saw in training."""
    return 1 - translator.tokenizer.unseen_share(text)


def in_target_script(translator: Translator, text: str) -> bool:
    """Whether a text is written in the target's script, where that is not also the source's."""
    source, target = map(script_of, languages(translator))
    if not (target and source != target and target.search(text)):
        return False
    return side_of(text, translator.tokenizer) == "target"


class Models:
    def __init__(self, loaded: Sequence[tuple[Path, Translator | LanguageModel]]) -> None:
        """Each is known by its folder's name, so that no path of this machine is given out."""
        self.by_name: dict[str, Translator | LanguageModel] = {}
        for folder, model in loaded:
            name, copy = folder.resolve().name, 1
            while name in self.by_name:
                copy += 1
                name = f"{folder.resolve().name}-{copy}"
            self.by_name[name] = model
        self.translators = [model for _, model in loaded if isinstance(model, Translator)]

    def named(self, name: str | None, kind: type[M]) -> M:
        """The model of this name, or else the first of its kind."""
        fitting = {own: model for own, model in self.by_name.items() if isinstance(model, kind)}
        noun = _NOUNS.get(kind, "model")
        require(fitting, f"This server has no {noun}. Start it with one as --model.")
        require(
            name is None or name in fitting, f"There is no {noun} named {name!r}. Use {' or '.join(fitting)}."
        )
        return fitting[name or next(iter(fitting))]

    def amateurs(self, expert: TextModel) -> dict[str, TextModel]:
        """The models that contrastive decoding can subtract from this one."""
        return {
            name: model
            for name, model in self.by_name.items()
            if model is not expert
            and (model.info.kind, model.tokenizer.fingerprint)
            == (expert.info.kind, expert.tokenizer.fingerprint)
        }

    def direction(self, text: str, source: str, target: str | None, name: str | None = None) -> Translator:
        """The one-way translator for a text. Between language pairs, the one that knows most of its words."""
        named = self.named(name, Translator)
        models = self.translators if name is None else [named]
        wanted = None if source == AUTO else language_code(source), language_code(target)
        fitting = [way for model in models for way in _fitting(model, text, wanted)]
        if not fitting:
            pairs = dict.fromkeys(" to ".join(languages(way)) for model in models for way in model.directions)
            raise UserError(
                f"{source!r} to {target!r} is not supported. This server translates {', '.join(pairs)}."
            )
        fitting = [way for way in fitting if UNKNOWN not in languages(way)] or fitting
        if len({languages(way)[0] for way in fitting}) == 1:
            return fitting[0]
        return max(fitting, key=lambda way: familiarity(way, text))


def _fitting(model: Translator, text: str, wanted: tuple[str | None, str | None]) -> list[Translator]:
    ways = [
        way
        for way in model.directions
        if all(
            code in (None, own) or own == UNKNOWN for code, own in zip(wanted, languages(way), strict=True)
        )
    ]
    if len(ways) > 1:
        with suppress(UserError):  # where the model cannot tell, both stay in the running
            return [model.direction_of(text)]
    return ways
