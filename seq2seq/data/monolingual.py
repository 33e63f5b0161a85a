"""Chooses the sentences to back-translate, from text of any size in the target language."""

from collections.abc import Iterator

from seq2seq.data.clean import Tally
from seq2seq.data.config import CorpusConfig
from seq2seq.data.dataset import PreparedCorpus
from seq2seq.data.readers import open_file, text_files
from seq2seq.data.text import split_sentences
from seq2seq.data.tokenizer import is_not_target, side_of
from seq2seq.errors import require

_MOST_PER_REAL = 10
"""The most text that is taken, as a multiple of the real targets. More would drown them or overuse them."""


class MonolingualText:
    """Making one reads the files through and checks them. Its `str()` says what became of them."""

    def __init__(self, config: CorpusConfig, corpus: PreparedCorpus) -> None:
        self._config, self._tokenizer = config, corpus.tokenizer
        self._names = [path for name in config.monolingual for path in text_files(name)]
        self._tally = Tally()
        references = [self._tokenizer.normalise_target(text) for text in corpus.valid_targets]
        self._held_out = {*references, *(part for text in references for part in self._split(text))}
        characters = sum(self._checked_length(origin) for origin in range(len(self._names)))
        self._share = min(1.0, _MOST_PER_REAL * corpus.report.target_characters / characters)

    def sentences(self) -> Iterator[str]:
        """Normalised, each once, and spread evenly over the files if there are too many."""
        seen: set[int] = set()  # no more than are taken
        allowance = 0.0
        for origin in range(len(self._names)):
            for line, raw in self._lines(origin):
                allowance += self._share * len(raw)
                if allowance <= 0:
                    continue
                text = self._tokenizer.normalise_target(raw)
                for sentence in [text] if text in self._held_out else self._split(text):
                    self._tally.read += 1
                    if fault := "duplicate" if hash(sentence) in seen else self._fault(sentence):
                        self._tally.drop(fault, origin, line)
                    elif allowance > 0 or self._share == 1:
                        seen.add(hash(sentence))
                        allowance -= len(sentence) * (self._share < 1)
                        self._tally.used += 1
                        yield sentence
        require(self._tally.used, f"{self}\nNo sentence is left to back-translate. Check --monolingual.")

    def __str__(self) -> str:
        lines = [f"Monolingual: {self._tally.used:,} sentences", *self._tally.describe_drops(self._names)]
        if self._share < 1:
            lines.append(
                f"  an even {self._share:.0%} of the text is taken: {_MOST_PER_REAL} times the real targets"
            )
        return "\n".join(lines)

    def _lines(self, origin: int) -> Iterator[tuple[int, str]]:
        name, language = self._names[origin], self._tokenizer.target_lang
        corpus = open_file(name, self._config)
        require(
            corpus.languages[0] in (None, language) or self._config.trust_corpus,
            self._wrong_language(f"{corpus.evidence} of {name} says {corpus.languages[0]}"),
        )
        return ((line, text) for line, _, text in corpus.rows if text.strip())

    def _checked_length(self, origin: int) -> int:
        characters = judged = wrong = 0
        for count, (_, text) in enumerate(self._lines(origin)):
            characters += len(text)
            if count % (1 + count // 1000) == 0:  # ever fewer lines of a long file
                is_wrong = is_not_target(text, self._tokenizer)
                wrong += is_wrong
                judged += is_wrong or side_of(text, self._tokenizer) != "neither"
        name = self._names[origin]
        require(characters, f"{name} has no text. Fill it, or leave it out of --monolingual.")
        require(
            wrong <= judged / 2 or self._config.trust_corpus, self._wrong_language(f"most of {name} is not")
        )
        return characters

    def _wrong_language(self, evidence: str) -> str:
        language = self._tokenizer.target_lang
        return (
            f"--monolingual takes text in the target language, {language}, but {evidence}. "
            "Name other text, swap the source and the target, or give --trust-corpus."
        )

    def _split(self, text: str) -> list[str]:
        return split_sentences(text, self._tokenizer.target_lang)

    def _fault(self, sentence: str) -> str | None:
        if sentence in self._held_out:
            return "in the validation set"
        if len(sentence) > self._config.max_characters:
            return "too long"
        if not any(map(str.isalpha, sentence)):
            return "without words"
        if not self._config.trust_corpus and is_not_target(sentence, self._tokenizer):
            return "in another language"
        return None
