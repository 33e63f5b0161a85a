"""One model that translates both ways. A tag before the source asks it for the reverse direction."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from seq2seq.data.languages import language_code
from seq2seq.data.parts import TURNED_TAG
from seq2seq.data.sides import side_of
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import require
from seq2seq.inference.text_model import Output
from seq2seq.inference.translator import Sentence, Translator, as_pairs


class TwoWayTranslator(Translator):
    """Hands each line to one of two one-way translators, which share the networks and their int8 copies."""

    @cached_property
    def directions(self) -> list[Translator]:
        forward, reverse = (Translator(self.members, self.amateur, self.precision) for _ in range(2))
        reverse.info, reverse.tokenizer, reverse.tag = self.info.turned(), self.tokenizer.turned, TURNED_TAG
        return [forward, reverse]

    def direction_of(self, text: str, to: str | None = None) -> Translator:
        """A text in neither language, such as a number, goes forward."""
        forward, reverse = self.directions
        source, target = self.tokenizer.source_lang, self.tokenizer.target_lang
        cure = f"Give --to {target} or --to {source}."
        if to:
            require(language_code(to) in (source, target), f"This model does not translate into {to}. {cure}")
            return forward if language_code(to) == target else reverse
        side = side_of(text, self.tokenizer)
        require(
            side != "unclear", f"It is not clear whether {text[:60]!r} is in {source} or {target}. {cure}"
        )
        return reverse if side == "target" else forward

    def translate(self, texts: str | Sequence[str], *, to: str | None = None, **how: Any) -> Any:
        """As for a one-way model. With no `to`, each text goes into the language that it is not in."""
        return self.direction_of("", to).translate(texts, **how) if to else super().translate(texts, **how)

    def sentences(
        self,
        texts: list[str],
        config: DecodingConfig,
        *,
        first_line: int = 0,
        to: str | None = None,
        **how: Any,
    ) -> list[list[Sentence]]:
        ways = [self.direction_of(text, to) for text in texts]
        for text, way in zip(texts, ways, strict=True):
            if text.strip():
                self._refuse_other_direction(text, way, how, guessed=not to)
        if how.get("on_text"):  # what streams must come in order
            lines = enumerate(zip(texts, ways, strict=True), first_line)
            return [way.sentences([text], config, first_line=n, **how)[0] for n, (text, way) in lines]
        found = {}
        for way in dict.fromkeys(ways):
            # The other direction's lines are blanked, so that each line keeps its number and its seed.
            own = [text if its is way else "" for text, its in zip(texts, ways, strict=True)]
            found[way] = way.sentences(own, config, first_line=first_line, **how)
        return [found[way][line] for line, way in enumerate(ways)]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[Output]:
        sources, targets = as_pairs(sources, targets)
        ways = [self.direction_of(source) for source in sources]
        scored = {}
        for way in dict.fromkeys(ways):
            own = [line for line, its in enumerate(ways) if its is way]
            scored[way] = iter(way.score([sources[line] for line in own], [targets[line] for line in own]))
        return [next(scored[way]) for way in ways]

    def _refuse_other_direction(self, text: str, way: Translator, how: dict[str, Any], guessed: bool) -> None:
        """A glossary and a prefix each belong to one direction."""
        into, glossary, prefix = way.tokenizer.target_lang, how.get("glossary"), how.get("prefix")
        require(
            not glossary or glossary.tokenizer.target_lang == into,
            f"{text[:60]!r} goes into {into}, but the glossary was read for the other direction. "
            "With a glossary, give --to and lines in one language.",
        )
        require(
            not (guessed and prefix and side_of(prefix, way.tokenizer) == "source"),
            f"{text[:60]!r} goes into {into}, but the prefix is not in {into}. Change it, or give --to.",
        )
