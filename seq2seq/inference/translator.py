"""Translates lines of any length: each is split into sentences, and their translations are joined again."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import regex

from seq2seq.data.text import has_loop, language_code, script_of, tidy
from seq2seq.data.tokenizer import side_of
from seq2seq.decoding.config import MAX_TOKENS, DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.errors import require
from seq2seq.inference.base import OnText, Output, TextModel, as_list, shaped_like, stream_seed
from seq2seq.inference.config import TRANSLATING
from seq2seq.inference.glossary import Glossary, Terms
from seq2seq.inference.placeholders import Masked, blanked, masked_sentences, without_bullet
from seq2seq.inference.spans import PLACEHOLDER, Span, may_be_words, name_spans, verbatim_spans
from seq2seq.tokens import EOS, REVERSE_TAG, UNK

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SCORED_TOKENS = 4096
"""A pair is scored whole, and attention's memory grows with the product of its two lengths."""
_SURE = math.log(0.15)  # label smoothing leaves little probability to a word of several pieces
_BANNED_RUN = {"word": 3, "subword": 3, "char": 12}
_WORD = regex.compile(r"\p{Han}|[^\W\d\p{Han}]+")


class Sentence(NamedTuple):
    """A part of a line that was translated on its own."""

    request: Request
    outputs: list[Output]
    masked: Masked = Masked()

    def restored(self, text: str) -> str:
        """A text decoded from this sentence's tokens, with what the user wrote for each placeholder."""
        return self.masked.restored(text)


class Translator(TextModel):
    defaults = TRANSLATING
    tag: tuple[int, ...] = ()
    """The tokens that go before every source."""

    @property
    def directions(self) -> list["Translator"]:
        """A one-way translator for each direction that the model was trained in."""
        return [self]

    def direction_of(self, text: str, to: str | None = None) -> "Translator":
        """The one-way translator for a text. `to` names the language to translate into."""
        target = self.tokenizer.target_lang
        require(
            not (to and target) or language_code(to) == target,
            f"This model translates into {target}, not {to}. Leave out --to, or choose another model.",
        )
        return self

    def translate(
        self,
        texts: str | Sequence[str],
        *,
        prefix: str = "",
        glossary: Terms | None = None,
        to: str | None = None,
        verbatim: bool = True,
        **options: Any,
    ) -> Any:
        """Each text's translation, which begins with `prefix`. The options are those of `DecodingConfig`.

        If `verbatim`, amounts, addresses, fields, code and markup are carried through by placeholders.
        """
        config = self.method(**options)
        terms = None if glossary is None else Glossary(glossary, self.tokenizer)
        outputs = self.outputs(
            as_list(texts), config, prefix=prefix, glossary=terms, to=to, verbatim=verbatim
        )
        return shaped_like(texts, outputs, config)

    def outputs(self, texts: list[str], config: DecodingConfig, **how: Any) -> list[list[Output]]:
        """Each text's translations with their scores. `how` is as for `sentences`."""
        return [joined(line) for line in self.sentences(texts, config, **how)]

    def sentences(
        self,
        texts: list[str],
        config: DecodingConfig,
        *,
        prefix: str = "",
        glossary: Glossary | None = None,
        first_line: int = 0,
        on_text: OnText | None = None,
        to: str | None = None,
        verbatim: bool = True,
    ) -> list[list[Sentence]]:
        """Each text's parts with their translations. `first_line` numbers the texts, for their seeds."""
        self.direction_of("", to)
        prefix = PLACEHOLDER.sub("", prefix)
        translated = partial(
            self._sentences, config=config, prefix=prefix, first_line=first_line, verbatim=verbatim
        )
        if glossary and self.info.verbatim:
            # The model writes a better sentence around a word than around a placeholder, so it tries first.
            lines = translated(texts, glossary=None)
            lacking = [
                not all(glossary.is_kept(text, own.text) for own in joined(line))
                for text, line in zip(texts, lines, strict=True)
            ]
            again = translated(
                [text if lacks else "" for text, lacks in zip(texts, lacking, strict=True)], glossary=glossary
            )
            lines = [new if lacks else old for old, new, lacks in zip(lines, again, lacking, strict=True)]
        else:
            lines = translated(texts, glossary=glossary)
        if on_text:
            on_text(" ".join(joined(line)[0].text for line in lines))
        return lines

    def _sentences(
        self,
        texts: list[str],
        config: DecodingConfig,
        prefix: str,
        glossary: Glossary | None,
        first_line: int,
        verbatim: bool,
    ) -> list[list[Sentence]]:
        (forced,) = self.tokenizer.encode_target([prefix])
        lines = self._masked(texts, prefix, glossary, verbatim and self.info.verbatim)
        sources = iter(self.tokenizer.encode_normalised([part.source for line in lines for part in line]))
        sentences = []
        for number, line in enumerate(lines, first_line):
            for index, (masked, source) in enumerate(zip(line, sources, strict=False)):
                # A model that has not learned placeholders gets its terms by constrained beam search.
                terms = glossary.spans(masked.source) if glossary and not self.info.verbatim else []
                phrases = self.tokenizer.encode_target([term.text for term in terms]) if terms else []
                usual = int(2 * self.info.length_ratio * len(source)) + 10 + sum(map(len, phrases))
                most = config.max_tokens or min(MAX_TOKENS, usual + (config.min_tokens or 0))
                start, seed = () if index else forced, stream_seed(config, number, index)
                tagged = [*self.tag, *(source or [EOS])]
                request = Request(most, start, phrases, seed, int(not start), tagged, masked.placeholders)
                sentences.append(Sentence(request, [], masked))
        self._translate(sentences, config)
        found = iter(sentences)
        return [list(islice(found, len(line))) for line in lines]

    def _masked(
        self, texts: list[str], prefix: str, glossary: Glossary | None, verbatim: bool
    ) -> list[list[Masked]]:
        """Each text's sentences, as the model is to read them."""
        if not verbatim:  # there is then no span to carry a placeholder's character in
            texts = [PLACEHOLDER.sub("", text) for text in texts]
        parted = [without_bullet(text) if verbatim else ("", tidy(text)) for text in texts]
        found = [self._spans(text, glossary, verbatim) for _, text in parted]
        spellings = self._spelled([name.text for _, names in found for name in names])
        doubtful = [
            set(may_be_words(text, names)) for (_, text), (_, names) in zip(parted, found, strict=True)
        ]
        known = self._known([name.text for names in doubtful for name in names])
        lines = []
        for (bullet, text), (spans, names), maybe in zip(parted, found, doubtful, strict=True):
            for name in names:
                translation = known.get(name.text) if name in maybe else None
                spans.append(name._replace(text=translation or spellings.get(name.text, name.text)))
            line = list(
                masked_sentences(text, _unwritten(spans, prefix), self.tokenizer, self.info.longest_source)
            )
            if verbatim:
                line = [part if any(map(str.isalpha, part.source)) else _untranslated(part) for part in line]
            if bullet:
                first, *rest = line or [Masked()]
                line = [replace(first, before=bullet + first.before), *rest]
            lines.append(line)
        return lines

    def _spans(self, text: str, glossary: Glossary | None, verbatim: bool) -> tuple[list[Span], list[Span]]:
        """A text's terms and verbatim spans, and the unknown names among the rest of it."""
        spans = verbatim_spans(text, self.tokenizer) if verbatim else []
        if glossary and self.info.verbatim:
            # A term may hold a whole span, as "Windows 10" does, but not part of one, such as an address.
            inner = {place for span in spans for place in range(span.start + 1, span.end)}
            terms = [term for term in glossary.spans(text) if inner.isdisjoint((term.start, term.end))]
            taken = {place for term in terms for place in range(term.start, term.end)}
            spans = terms + [span for span in spans if span.start not in taken]
        finds_names = verbatim and (self._spells_names or self.tokenizer.copies_names)
        return spans, name_spans(blanked(text, spans), self.tokenizer) if finds_names else []

    @property
    def _spells_names(self) -> bool:
        return self.info.spells_names and not self.tag  # a dictionary teaches the forward direction only

    def _spelled(self, names: list[str]) -> dict[str, str]:
        """The model's spelling of each name that it can read. The other names are to be copied."""
        requests = {}
        for name in dict.fromkeys(names) if self._spells_names else ():
            unaccented = regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", name))
            rows = self.tokenizer.encode_letters([name.lower(), unaccented.lower()])
            if letters := next((row for row in rows if UNK not in row), None):
                requests[name] = Request(2 * len(letters), min_tokens=1, source=letters)
        if not requests:
            return {}
        found = self._search(
            list(requests.values()), self.method(no_repeat_ngram=4), None, banned=self._foreign_tokens
        )
        return {name: best.text for name, (best,) in zip(requests, found, strict=True) if best.text}

    def _known(self, words: list[str]) -> dict[str, str]:
        """The translations of those words that a dictionary has taught the model, by its confidence."""
        if not (words and self._spells_names):
            return {}
        words = list(dict.fromkeys(words))
        requests = [
            Request(2 * len(row) + 4, min_tokens=1, source=row) for row in self.tokenizer.encode_source(words)
        ]
        found = self._search(requests, self.method(beam=1), None, banned=self._foreign_tokens)
        return {
            word: best.text for word, (best,) in zip(words, found, strict=True) if sum(best.log_probs) > _SURE
        }

    def _translate(self, sentences: list[Sentence], config: DecodingConfig) -> None:
        """Fill in each sentence's outputs. One with a known kind of fault is searched again, under a ban."""

        def search(chosen: list[Sentence], config: DecodingConfig, banned: Sequence[int] = ()) -> None:
            found = self._search([sentence.request for sentence in chosen], config, None, banned=banned)
            for sentence, outputs in zip(chosen, found, strict=True):
                sentence.outputs[:] = outputs

        worded = [sentence for sentence in sentences if sentence.masked.source]
        search(worded, config)
        if garbled := list(filter(self._is_garbled, worded)):
            search(garbled, config, self._blank_and_foreign_tokens)
        # A ban on repeats in every search would spoil sound outputs that have them.
        may_ban = config.strategy == "beam" and config.no_repeat_ngram is None
        if looping := [sentence for sentence in worded if may_ban and self._loops(sentence, config)]:
            banning = replace(config, no_repeat_ngram=_BANNED_RUN[self.tokenizer.kind])
            search(looping, banning, self._blank_and_foreign_tokens)
        for _, outputs, masked in sentences:
            outputs[:] = [
                replace(output, text=masked.before + masked.restored(output.text) + masked.after)
                for output in outputs or [Output("", 0.0, [], [])]
            ]

    def _is_garbled(self, sentence: Sentence) -> bool:
        """Whether an output is empty, or has a word in the source's script that is not the source's."""
        texts = [output.text for output in sentence.outputs]
        if not all(texts):
            return True
        script = self._foreign_script
        if not (script and script.search(written := " ".join(texts).lower())):
            return False
        (prefix, *phrases) = self.tokenizer.decode([sentence.request.prefix, *sentence.request.required])
        given = set(_WORD.findall(" ".join([sentence.masked.source, prefix, *phrases]).lower()))
        return any(script.search(word) and word not in given for word in _WORD.findall(written))

    def _loops(self, sentence: Sentence, config: DecodingConfig) -> bool:
        best, has_room = sentence.outputs[0], config.max_tokens is None  # then only a loop reaches the limit
        ran_out = has_room and best.tokens[-1:] != self.tokenizer.pieces([EOS])
        return (ran_out or has_loop(best.text)) and not has_loop(sentence.masked.source)

    @cached_property
    def _foreign_script(self) -> re.Pattern[str] | None:
        """The source's script, if the target has another."""
        ours, theirs = script_of(self.tokenizer.source_lang), script_of(self.tokenizer.target_lang)
        return ours if ours and theirs and not theirs.search(ours.pattern) else None

    @cached_property
    def _foreign_tokens(self) -> list[int]:
        return self._tokens_where(self._foreign_script.search) if self._foreign_script else []

    @cached_property
    def _blank_and_foreign_tokens(self) -> list[int]:
        return self._tokens_where(lambda text: not text) + self._foreign_tokens

    def _tokens_where(self, test: Callable[[str], object]) -> list[int]:
        tokens = range(EOS + 1, self.tokenizer.output_size)
        return list(compress(tokens, map(test, self.tokenizer.decode([token] for token in tokens))))

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[Output]:
        """How likely the model finds each target as its source's translation, as a log-probability."""
        sources, targets = as_pairs(sources, targets)
        ids = [[*self.tag, *row] for row in self.tokenizer.encode_source(sources)]
        for text, *sides in zip(sources, ids, self.tokenizer.encode_target(targets), strict=True):
            require(
                max(map(len, sides)) <= MAX_SCORED_TOKENS,
                f"The pair that begins {text[:40]!r} has over {MAX_SCORED_TOKENS:,} tokens on a side. "
                "Split it into sentences.",
            )
        return self._scored(targets, ids)

    def check(self, texts: str | Sequence[str], *, to: str | None = None, **options: Any) -> Any:
        """Each text's `outputs`, with the `warnings` that say why to distrust the best, and its `risk`."""
        from seq2seq.inference.warnings import Checker  # it imports this module

        results = Checker(self)(as_list(texts), self.method(**options), to=to)
        return results[0] if isinstance(texts, str) else results

    def plot_attention(self, text: str, *, to: str | None = None, **options: Any) -> "Image":
        """A picture of where each word of a sentence's translation looked. It has `save("map.png")`."""
        from seq2seq.inference.attention_map import plot_attention  # it imports this module, and fonts

        return plot_attention(self.direction_of(text, to), text, self.method(**options))


def _unwritten(spans: list[Span], prefix: str) -> list[Span]:
    """The spans without the first of those that the prefix has written already."""
    written = Counter(span.text for span in spans if span.text in prefix)
    for text in written:
        written[text] = len(regex.findall(rf"(?<!\w){regex.escape(text)}(?![.,]?\w)", prefix))
    unwritten = []
    for span in sorted(spans):
        written[span.text] -= 1
        if written[span.text] < 0:
            unwritten.append(span)
    return unwritten


def _untranslated(masked: Masked) -> Masked:
    return Masked(before=masked.before + masked.restored(masked.source) + masked.after)


def as_pairs(sources: Sequence[str], targets: Sequence[str]) -> tuple[list[str], list[str]]:
    sources, targets = as_list(sources), as_list(targets)
    require(len(sources) == len(targets), f"There are {len(sources)} sources and {len(targets)} targets.")
    return sources, targets


def joined(line: list[Sentence]) -> list[Output]:
    """A line's nth output joins each part's nth. Scores add up."""
    parts = [sentence.outputs for sentence in line]
    if len(parts) == 1:
        return parts[0]
    outputs = []
    for rank in range(max(map(len, parts), default=1)):
        chosen = [own[min(rank, len(own) - 1)] for own in parts]
        proofs = [part.proved for part in chosen if part.proved is not None]
        outputs.append(
            Output(
                " ".join(part.text for part in chosen if part.text),
                sum(part.score for part in chosen),
                [token for part in chosen for token in part.tokens],
                [log_prob for part in chosen for log_prob in part.log_probs],
                all(proofs) if proofs else None,
            )
        )
    return outputs


class TwoWayTranslator(Translator):
    """Hands each line to one of two one-way translators, which share the networks and their int8 copies."""

    @cached_property
    def directions(self) -> list[Translator]:
        forward, reverse = (Translator(self.members, self.amateur, self.precision) for _ in range(2))
        reverse.info, reverse.tokenizer, reverse.tag = (
            self.info.reversed(),
            self.tokenizer.reversed,
            REVERSE_TAG,
        )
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
