"""Perplexity, chrF and BLEU."""

import math
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from seq2seq.decoding.config import DecodingConfig
from seq2seq.inference.base import Output
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.placeholders import values_in
from seq2seq.inference.translator import Translator

# sacrebleu's default tokenizer splits neither ۔ ، ؟ nor Chinese and Japanese words.
_BLEU_TOKENIZERS: dict[str | None, str] = {"ur": "intl", "zh": "zh", "ja": "char"}


class References:
    """Scores translations against references as the user wrote them, which are counted only once."""

    def __init__(self, references: Sequence[str], language: str | None) -> None:
        tokenizer = _BLEU_TOKENIZERS.get(language, "13a")
        self.metrics = {
            "chrf": CHRF(references=[references]),
            "bleu": BLEU(references=[references], tokenize=tokenizer, force=True),
        }

    def score(self, translations: Sequence[str]) -> dict[str, float]:
        return {name: metric.corpus_score(translations, None).score for name, metric in self.metrics.items()}

    def signatures(self) -> dict[str, str]:
        return {f"{name}_signature": str(metric.get_signature()) for name, metric in self.metrics.items()}


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # any more overflows


def mean_loss(outputs: Sequence[Output]) -> float:
    """Cross-entropy in nats per token, eos counted."""
    log_probs = [log_prob for output in outputs for log_prob in output.log_probs]
    return -sum(log_probs) / max(1, len(log_probs))


def text_scores(model: LanguageModel, lines: Sequence[str], nats: float) -> dict[str, float]:
    """Measures that do not depend on the vocabulary. A line's end counts as one word and one byte."""
    texts = [model.tokenizer.normalise_target(line) for line in lines]
    return {
        "word_perplexity": perplexity(nats / sum(len(text.split()) + 1 for text in texts)),
        "bits_per_byte": nats / math.log(2) / sum(len(text.encode()) + 1 for text in texts),
    }


def evaluate_language_model(model: LanguageModel, lines: list[str]) -> dict[str, Any]:
    scored = model.score(lines)
    nats = -sum(line.score for line in scored)
    return {"perplexity": perplexity(mean_loss(scored)), **text_scores(model, lines, nats)}


def numbers_kept(
    sources: Sequence[str], targets: Sequence[str], translations: Sequence[str]
) -> dict[str, Any]:
    """Of the pairs whose two sides share numbers, the share whose translation has them all."""
    kept = [
        shared <= values_in(translation)
        for source, target, translation in zip(sources, targets, translations, strict=True)
        if (shared := values_in(source) & values_in(target))
    ]
    return {"numbers_kept": sum(kept) / len(kept), "pairs_with_numbers": len(kept)} if kept else {}


def best_translations(
    model: Translator, sources: list[str], config: DecodingConfig, verbatim: bool = True
) -> list[str]:
    return [outputs[0].text for outputs in model.outputs(sources, config, verbatim=verbatim)]


def evaluate_translator(
    model: Translator, sources: list[str], targets: list[str], config: DecodingConfig, verbatim: bool = True
) -> dict[str, Any]:
    loss = mean_loss(model.score(sources, targets))
    references = References(targets, model.tokenizer.target_lang)
    translations = best_translations(model, sources, config, verbatim)
    return {
        **references.score(translations),
        "perplexity": perplexity(loss),
        **numbers_kept(sources, targets, translations),
        **references.signatures(),
    }
