"""Translates lines of any length: each is split into sentences, and their translations are joined again."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import sentencex

from seq2seq.data.languages import language_code
from seq2seq.decoding.config import MAX_TOKENS, DecodingConfig
from seq2seq.decoding.search import Request
from seq2seq.errors import require
from seq2seq.inference.config import TRANSLATING
from seq2seq.inference.glossary import Glossary, Terms
from seq2seq.inference.phrases import has_loop
from seq2seq.inference.stand_ins import StandIns
from seq2seq.inference.text_model import OnText, Output, Task, TextModel, as_list, shaped_like, stream_seed
from seq2seq.tokens import EOS

MAX_SCORED_TOKENS = 4096
"""A pair is scored whole, and attention's memory grows with the product of its two lengths."""
_BANNED_RUN = {"word": 3, "subword": 3, "char": 12}
_CLAUSE_ENDS = tuple(",;:.،؛۔")


class Sentence(NamedTuple):
    """A part of a line that was translated on its own."""

    task: Task
    outputs: list[Output]
    stand_ins: StandIns = StandIns()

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
        **options: Any,
    ) -> Any:
        """Each text's translation, which begins with `prefix`. The options are those of `DecodingConfig`."""
        config = self.method(**options)
        terms = None if glossary is None else Glossary(glossary, self.tokenizer)
        outputs = self.outputs(as_list(texts), config, prefix=prefix, glossary=terms, to=to)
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
    ) -> list[list[Sentence]]:
        """Each text's parts with their translations. `first_line` numbers the texts, for their seeds."""
        self.direction_of("", to)
        require(
            not glossary or config.strategy == "beam",
            f"A glossary needs beam search, not {config.strategy}. Use --beam 2 or more.",
        )
        (forced,) = self.tokenizer.encode_target([prefix])
        lines, tasks = self._parts(texts), []
        for line, parts in enumerate(lines, first_line):
            required = self._required(parts, glossary) if glossary else [[]] * len(parts)
            for index, (source, phrases) in enumerate(zip(parts, required, strict=True)):
                usual = int(2 * self.card.length_ratio * len(source)) + 10 + sum(map(len, phrases))
                most = config.max_tokens or min(MAX_TOKENS, usual + (config.min_tokens or 0))
                start = () if index else forced
                request = Request(most, start, phrases, stream_seed(config, line, index), int(not start))
                tasks.append(Task(request, [*self.tag, *source], " " if index else ""))
        outputs = self._search(tasks, config, on_text)
        if config.strategy == "beam" and config.no_repeat_ngram is None:
            self._mend_loops(tasks, outputs, config)
        found = map(Sentence, tasks, outputs)
        return [list(islice(found, len(parts))) for parts in lines]

    def score(self, sources: Sequence[str], targets: Sequence[str]) -> list[Output]:
        """How likely the model finds each target as its source's translation, as a log-probability."""
        sources, targets = as_list(sources), as_list(targets)
        require(len(sources) == len(targets), f"There are {len(sources)} sources and {len(targets)} targets.")
        ids = [[*self.tag, *row] for row in self.tokenizer.encode_source(sources)]
        for text, *sides in zip(sources, ids, self.tokenizer.encode_target(targets), strict=True):
            require(
                max(map(len, sides)) <= MAX_SCORED_TOKENS,
                f"The pair that begins {text[:40]!r} has over {MAX_SCORED_TOKENS:,} tokens on a side. "
                "Split it into sentences.",
            )
        return self._scored(targets, ids)

    def _mend_loops(self, tasks: list[Task], outputs: list[list[Output]], config: DecodingConfig) -> None:
        """Search again, with repeats banned, where the output loops and its source does not.

        A ban on every search would spoil sound outputs, such as those with 1000000 in them.
        """
        has_room = config.max_tokens is None  # then only a loop reaches the length limit
        suspects = [
            i
            for i, (best, *_) in enumerate(outputs)
            if has_loop(best.text) or (has_room and best.tokens[-1:] != self.tokenizer.pieces([EOS]))
        ]
        sources = self.tokenizer.decode(tasks[i].source for i in suspects)
        looping = [i for i, source in zip(suspects, sources, strict=True) if not has_loop(source)]
        banning = replace(config, no_repeat_ngram=_BANNED_RUN[self.tokenizer.kind])
        for i, mended in zip(looping, self._search([tasks[i] for i in looping], banning, None), strict=True):
            outputs[i] = mended

    def _parts(self, texts: list[str]) -> list[list[list[int]]]:
        """For each text, the token ids of the pieces that are translated one at a time."""
        language = self.tokenizer.source_lang or "en"
        split = [sentencex.segment(language, self.tokenizer.normalise_source(text)) for text in texts]
        ids = iter(self.tokenizer.encode_source([sentence for own in split for sentence in own]))
        return [[part for row in islice(ids, len(own)) for part in self._shortened(row)] for own in split]

    def _shortened(self, ids: list[int]) -> list[list[int]]:
        """Cut a sentence longer than the model has seen: after a clause if possible, else between words."""
        parts, start, most = [], 0, self.card.longest_source
        while len(ids) - start > most:
            latest = start + min(most, (len(ids) - start) * 2 // 3)  # leaves no scrap at the end
            cuts = [i for i in range(latest, (start + latest) // 2, -1) if self.tokenizer.starts_word(ids[i])]
            clauses = [i for i in cuts if self.tokenizer.pieces([ids[i - 1]])[0].endswith(_CLAUSE_ENDS)]
            end = (clauses or cuts or [max(latest, start + 1)])[0]
            parts.append(ids[start:end])
            start = end
        return [*parts, ids[start:]] if ids else []

    def _required(self, parts: list[list[int]], glossary: Glossary) -> list[list[list[int]]]:
        """Each part's glossary phrases. A term that straddles a cut goes to the part where it begins."""
        texts = self.tokenizer.decode(parts)
        required = [glossary.required_by(text) for text in texts]
        for i in range(len(texts) - 1):
            together = glossary.required_by(f"{texts[i]} {texts[i + 1]}")
            required[i] += [term for term in together if term not in required[i] + required[i + 1]]
        return [self.tokenizer.encode_target(terms) for terms in required]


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
