"""Translates lines of any length: each is split into sentences, and their translations are joined again."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, NamedTuple

from seq2seq.data.text import has_loop, language_code
from seq2seq.data.tokenizer import side_of
from seq2seq.decoding.config import MAX_TOKENS, DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.errors import require
from seq2seq.inference.base import OnText, Output, TextModel, as_list, shaped_like, stream_seed
from seq2seq.inference.config import TRANSLATING
from seq2seq.inference.glossary import Glossary, Terms
from seq2seq.inference.placeholders import Placeholders
from seq2seq.inference.splitting import Splitter
from seq2seq.inference.word_attention import word_attention
from seq2seq.tokens import EOS, REVERSE_TAG

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_SCORED_TOKENS = 4096
"""A pair is scored whole, and attention's memory grows with the product of its two lengths."""
_BANNED_RUN = {"word": 3, "subword": 3, "char": 12}


class Sentence(NamedTuple):
    """A part of a line that was translated on its own."""

    request: Request
    outputs: list[Output]
    stand_ins: Placeholders = Placeholders()

    def restored(self, text: str) -> str:
        """A text decoded from this sentence's tokens, with what the user wrote for each stand-in."""
        return self.stand_ins.restored(text)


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

        Addresses, fields, code and markup come through as typed, if `verbatim` and the info both say so.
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
        require(
            not glossary or config.strategy == "beam",
            f"A glossary needs beam search, not {config.strategy}. Use --beam 2 or more.",
        )
        (forced,) = self.tokenizer.encode_target([prefix])
        verbatim = verbatim and self.info.verbatim
        lines = Splitter(self.tokenizer, self.info.longest_source).parts(texts, prefix, glossary, verbatim)
        requests, hidden = [], [part.copies for parts in lines for part in parts]
        for line, parts in enumerate(lines, first_line):
            sources = [part.source for part in parts]
            required = self._required(sources, glossary) if glossary else [[]] * len(parts)
            for index, (source, phrases) in enumerate(zip(sources, required, strict=True)):
                usual = int(2 * self.info.length_ratio * len(source)) + 10 + sum(map(len, phrases))
                most = config.max_tokens or min(MAX_TOKENS, usual + (config.min_tokens or 0))
                start = () if index else forced
                seed = stream_seed(config, line, index)
                requests.append(Request(most, start, phrases, seed, int(not start), [*self.tag, *source]))
        if on_text:
            done, gaps = [], [" " if index else "" for parts in lines for index in range(len(parts))]
            for request, own, gap in zip(requests, hidden, gaps, strict=True):
                on_text(gap)
                done.append(self._streamed(request, own, config, on_text))
        else:
            done = self._translated(requests, hidden, config)
        found = iter(done)
        return [list(islice(found, len(parts))) for parts in lines]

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

    def plot_attention(self, text: str, *, to: str | None = None, **options: Any) -> "Image":
        """A picture of where each word of a sentence's translation looked. It has `save("map.png")`."""
        from seq2seq.inference.attention_map import plot_attention  # it imports this module, and fonts

        return plot_attention(self.direction_of(text, to), text, self.method(**options))

    def _streamed(
        self, request: Request, hidden: Placeholders, config: DecodingConfig, on_text: OnText
    ) -> Sentence:
        """A sentence that hides anything is held back until it is whole."""
        if not hidden:
            return Sentence(request, self._search([request], config, on_text)[0])
        (sentence,) = self._translated([request], [hidden], config)
        on_text(sentence.outputs[0].text)
        return sentence

    def _translated(
        self, requests: list[Request], hidden: list[Placeholders], config: DecodingConfig
    ) -> list[Sentence]:
        """Search, and put back what was hidden. An output that spoils a stand-in gives way to another."""
        outputs = self._search(requests, config, None)
        if config.strategy == "beam" and config.no_repeat_ngram is None:
            self._mend_loops(requests, outputs, config)
        sentences = list(map(Sentence, requests, outputs, hidden))
        pending: list[tuple[Sentence, int]] = []
        spoiled: dict[int, list[int]] = {}
        for i, (request, found, hid) in enumerate(sentences):
            for rank, output in enumerate(found if hid else ()):
                if hid.wordless and not (request.prefix or request.required):
                    found[rank] = replace(output, text=hid.wordless)
                elif hid.fits(output.text):
                    pending.append((sentences[i], rank))
                else:
                    spoiled.setdefault(i, []).append(rank)
        self._put_back(pending)
        if spoiled:
            fallbacks = [hidden[i].fallback or Placeholders() for i in spoiled]
            sources = self.tokenizer.encode_source([fallback.source for fallback in fallbacks])
            again = [
                replace(requests[i], source=[*self.tag, *ids])
                for i, ids in zip(spoiled, sources, strict=True)
            ]
            for (i, ranks), second in zip(
                spoiled.items(), self._translated(again, fallbacks, config), strict=True
            ):
                if 0 in ranks:
                    sentences[i] = second
                for rank, output in zip(ranks, cycle(second.outputs)):
                    outputs[i][rank] = output
        return sentences

    def _put_back(self, chosen: list[tuple[Sentence, int]]) -> None:
        """Give these outputs, by rank, their hidden spans. Their tokens and scores stay the model's."""
        pairs = {
            i: (request.source, self.written(request, outputs[rank]))
            for i, ((request, outputs, hidden), rank) in enumerate(chosen)
            if hidden.insertions
        }
        network = self.decoding_network(self.members[0])
        weights = word_attention(network, self.tokenizer, list(pairs.values()), len(self.tag), self.device)
        attention = dict(zip(pairs, weights, strict=True))
        for i, ((request, outputs, hidden), rank) in enumerate(chosen):
            prefix, *terms = self.tokenizer.decode([request.prefix, *request.required])
            text = hidden.finished(outputs[rank].text, attention.get(i), prefix, terms)
            outputs[rank] = replace(outputs[rank], text=text)

    def _mend_loops(
        self, requests: list[Request], outputs: list[list[Output]], config: DecodingConfig
    ) -> None:
        """Search again, with repeats banned, where the output loops and its source does not.

        A ban on every search would spoil sound outputs, such as those with 1000000 in them.
        """
        has_room = config.max_tokens is None  # then only a loop reaches the length limit
        suspects = [
            i
            for i, (best, *_) in enumerate(outputs)
            if has_loop(best.text) or (has_room and best.tokens[-1:] != self.tokenizer.pieces([EOS]))
        ]
        sources = self.tokenizer.decode(requests[i].source for i in suspects)
        looping = [i for i, source in zip(suspects, sources, strict=True) if not has_loop(source)]
        banning = replace(config, no_repeat_ngram=_BANNED_RUN[self.tokenizer.kind])
        for i, mended in zip(
            looping, self._search([requests[i] for i in looping], banning, None), strict=True
        ):
            outputs[i] = mended

    def _required(self, parts: list[list[int]], glossary: Glossary) -> list[list[list[int]]]:
        """Each part's glossary phrases. A term that straddles a cut goes to the part where it begins."""
        texts = self.tokenizer.decode(parts)
        required = [glossary.required_by(text) for text in texts]
        for i in range(len(texts) - 1):
            together = glossary.required_by(f"{texts[i]} {texts[i + 1]}")
            required[i] += [term for term in together if term not in required[i] + required[i + 1]]
        return [self.tokenizer.encode_target(terms) for terms in required]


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
