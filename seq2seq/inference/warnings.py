"""Estimates a translation's quality with no reference, and says why to distrust it.

The weights and limits were tuned with scripts/bench/quality_estimation.py.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import regex

from seq2seq.arrays import unit_vectors
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.decoding.config import DecodingConfig
from seq2seq.inference.base import Output
from seq2seq.inference.inspect import words_of
from seq2seq.inference.spans import PLACEHOLDER
from seq2seq.inference.translator import Sentence, Translator, joined

MOSTLY_UNSEEN = "mostly words that this model never saw"
_NEGATION_LOST = "a negation may be lost"
_UNTRANSLATED, _UNKNOWN = "words may be untranslated", "unknown words"
_UNSURE, _SHORT = "low confidence", "much shorter than expected"

_WEIGHTS = {_UNTRANSLATED: 0.5, _UNSURE: 1.0, _UNKNOWN: 1.0}
_NOTABLE = {_UNTRANSLATED: 0.35, _UNSURE: 0.5, _UNKNOWN: 0.1, _SHORT: 0.4}
_MAX_RISK, _MAX_DOUBT = 0.2, 0.95
_LOST, _WORDS_NAMED = 0.65, 3
_SMALL_WORD = 3  # letters; articles and the like often need no translation
_PUNCTUATION = '.,;:!?"()۔،؟'
_NOT_WORDS = regex.compile(rf"{PLACEHOLDER.pattern}|<[^<>]*+>")
# A lost "not" reverses a sentence and hardly moves any score, so it is looked for by name.
_NEGATIONS = {
    language: regex.compile(rf"\b(?:{words})\b", regex.IGNORECASE)
    for language, words in {
        "en": r"not|no|never|cannot|nothing|nobody|none|neither|nor|\w+n['’]t",
        "de": r"nichts?|kein\w*|nie|niemals|niemand\w*|nein|weder",
        "ur": "نہیں|نہ|مت|نا",
        "vi": "không|chưa|chẳng|chả|đừng",
    }.items()
}


@dataclass(frozen=True)
class Checked:
    """A line's translations, and the reasons to distrust the best one."""

    outputs: list[Output]
    warnings: list[str]
    """Each is a kind of fault, and after a colon any words that it is about."""
    risk: float
    """That of the line's worst sentence, from 0 up. It orders lines for review, and is no probability."""


class Checker:
    """Translates lines, and checks their translations."""

    def __init__(self, model: Translator) -> None:
        self.model, self._lexicon_of = model, cache(_Lexicon)

    def __call__(self, texts: list[str], config: DecodingConfig, **how: Any) -> list[Checked]:
        """`how` is as for `Translator.sentences`."""
        lines = self.model.sentences(texts, config, **how)
        ways = [self.model.direction_of(text, how.get("to")) for text in texts]
        tokens = {token for line in lines for sentence in line for token in sentence.request.source}
        lexicons = {way: self._lexicon_of(way).knowing(tokens) for way in set(ways)}
        return [_checked(line, way, lexicons[way]) for line, way in zip(lines, ways, strict=True)]


class _Lexicon:
    """Reads the embeddings as a dictionary.

    Training starts them from word alignments, so a word lies near its translations. Attention would not do:
    it also passes over the words that do not get written, and some models have none.
    """

    def __init__(self, model: Translator) -> None:
        self.tokenizer = tokenizer = model.tokenizer
        texts = tokenizer.decode([token] for token in range(tokenizer.size))
        self.letters = np.array([sum(map(str.isalpha, text)) for text in texts])
        self.nearest = np.zeros(tokenizer.size)
        sources, targets = map(sorted, tokenizer.own_tokens)
        self.is_aligned = bool(sources and targets) and tokenizer.kind != "char"
        if self.is_aligned:
            rows = model.members[0].embeddings
            self.rows = unit_vectors(rows - rows[targets].mean(0))
            self.targets = self.rows[targets].T
            # Without alignments, a word's nearest target is no nearer than its farthest is far.
            cosines = self.rows[sources[:: 1 + len(sources) // 200]] @ self.targets
            self.is_aligned = cosines.max(1).mean() > -1.1 * cosines.min(1).mean()

    def knowing(self, tokens: set[int]) -> "_Lexicon":
        """Find each new token's cosine to the nearest target token. All at once is much the fastest."""
        new = [token for token in tokens if self.is_aligned and not self.nearest[token]]
        for part in (new[start : start + 512] for start in range(0, len(new), 512)):
            self.nearest[part] = (self.rows[part] @ self.targets).max(1, initial=1e-6)
        return self

    def untranslated(self, source: list[int], written: list[int]) -> tuple[float, list[str]]:
        """The share of the source's letters with no match in the output, and the worst words first."""
        match = (self.rows[source] @ self.rows[written].T).max(1, initial=0) / self.nearest[source]
        letters = self.letters[source].tolist()
        lost = ((1 - match.clip(max=1)) * letters).tolist()
        words = [
            (sum(lost[span]), sum(letters[span]), word)
            for span, word in zip(*words_of(self.tokenizer, source), strict=True)
            if not PLACEHOLDER.search(word)
        ]
        share = sum(gone for gone, _, _ in words) / max(1, sum(size for _, size, _ in words))
        named = [
            word
            for gone, size, word in sorted(words, reverse=True)
            if gone > _LOST * size and size > _SMALL_WORD
        ]
        negation = _NEGATIONS.get(self.tokenizer.source_lang or "")  # these have their own, surer test
        return share, [word.strip(_PUNCTUATION) for word in named if not (negation and negation.match(word))]


def _checked(line: list[Sentence], model: Translator, lexicon: _Lexicon) -> Checked:
    found: dict[str, list[str]] = {}
    risk = unseen = total = 0.0
    for sentence in line:
        text = _NOT_WORDS.sub(" ", sentence.masked.source)
        if not any(map(str.isalpha, text)):
            continue
        shares, untranslated = _shares(sentence, text, model, lexicon)
        words = text.split()
        unseen, total = unseen + shares[_UNKNOWN] * len(words), total + len(words)
        # Where the embeddings tell nothing, low confidence counts for both.
        doubt = sum(weight * shares.get(kind, shares[_UNSURE]) for kind, weight in _WEIGHTS.items())
        # The shorter a translation, the less of it is left right when some of it is wrong.
        own_risk = doubt / (len(sentence.outputs[0].text) + 1) ** (1 / 3)
        risk = max(risk, own_risk)
        if negations := _lost_negations(text, sentence.outputs[0].text, model.tokenizer):
            found.setdefault(_NEGATION_LOST, []).extend(negations)
        if own_risk > _MAX_RISK or doubt > _MAX_DOUBT or shares[_SHORT] > _NOTABLE[_SHORT]:
            suspects = words if shares[_UNKNOWN] > _NOTABLE[_UNKNOWN] else []  # a test of each word is slow
            unknown = [word.strip(_PUNCTUATION) for word in suspects if model.tokenizer.unseen_share(word)]
            about = {_UNTRANSLATED: untranslated, _UNKNOWN: unknown}
            notable = [
                kind for kind, share in shares.items() if share > _NOTABLE[kind] and about.get(kind, True)
            ]
            for kind in notable or [_UNSURE]:
                found.setdefault(kind, []).extend(about.get(kind, []))
    if unseen > total / 2:
        found = {MOSTLY_UNSEEN: []} | {kind: found[kind] for kind in found if kind != _UNKNOWN}
    named = {kind: ", ".join(list(dict.fromkeys(own))[:_WORDS_NAMED]) for kind, own in found.items()}
    return Checked(joined(line), [f"{kind}: {own}" if own else kind for kind, own in named.items()], risk)


def _shares(
    sentence: Sentence, text: str, model: Translator, lexicon: _Lexicon
) -> tuple[dict[str, float], list[str]]:
    """How much of a sentence has each fault, from 0 to 1; and its untranslated words."""
    source, output = list(sentence.request.source[len(model.tag) :]), sentence.outputs[0]
    written, letters = model.written(sentence.request, output), lexicon.letters[model.ids(output)]
    probabilities = np.exp(np.minimum(output.log_probs, 0))
    shares = {
        _UNSURE: 1 - float(probabilities @ letters / max(1, letters.sum())),
        _UNKNOWN: model.tokenizer.unseen_share(text),
        _SHORT: max(0, 1 - (len(written) + 1) / (model.info.length_ratio * len(source))),
    }
    if not lexicon.is_aligned:
        return shares, []
    share, words = lexicon.untranslated(source, written)
    return {_UNTRANSLATED: share} | shares, words


def _lost_negations(source: str, output: str, tokenizer: Tokenizer) -> list[str]:
    ours, theirs = (_NEGATIONS.get(code or "") for code in (tokenizer.source_lang, tokenizer.target_lang))
    return ours.findall(source) if ours and theirs and not theirs.search(output) else []
