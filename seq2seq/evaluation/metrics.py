"""The measures: chrF, BLEU, perplexity, repetition, and whether a difference could be chance."""

import math
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from seq2seq.data.text import has_loop, phrases
from seq2seq.errors import require
from seq2seq.inference.base import Output, as_list
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator, as_pairs

# sacrebleu's default tokenizer splits neither ۔ ، ؟ nor Chinese and Japanese words.
_BLEU_TOKENIZERS: dict[str | None, str] = {"ur": "intl", "zh": "zh", "ja": "char"}
_LINES_FOR_DIRECTION = 200
_SIGNIFICANCE_LEVEL = 0.05


def evaluate(
    model: Translator | LanguageModel,
    sources: Sequence[str],
    references: Sequence[str] | None = None,
    *,
    to: str | None = None,
    verbatim: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """The scores that `evaluate --json` prints. The options are those of `DecodingConfig`.

    A translator is scored on sources and their references, and a language model on its lines alone.
    Blank lines, and pairs with a blank side, are left out.
    """
    if isinstance(model, LanguageModel):
        require(
            references is None and not (to or options),
            "A language model is scored on its lines, and nothing is decoded. Give the lines alone.",
        )
        (lines,) = without_blanks(as_list(sources))
        scored = model.score(lines)
        nats = -sum(line.score for line in scored)
        return {"perplexity": perplexity(mean_loss(scored)), **text_scores(model, lines, nats)}
    require(references is not None, "A translator is scored against references. Give one for each source.")
    sources, references = as_pairs(sources, [] if references is None else references)
    translator = direction_for(model, sources, to)
    translations = best_translations(translator, sources, verbatim, **options)
    return translation_scores(translator, *without_blanks(sources, references, translations))


def without_blanks(*columns: Sequence[Any]) -> list[list[Any]]:
    """The columns without the rows that are blank in the first two, the sources and the references."""
    rows = [row for row in zip(*columns, strict=True) if all(text.strip() for text in row[:2])]
    require(rows, "There is no text to score. Check the input.")
    return [list(column) for column in zip(*rows, strict=True)]


def direction_for(model: Translator, sources: Sequence[str], to: str | None = None) -> Translator:
    """The one direction in which a whole test set is translated: into `to`, or as its first lines say."""
    return model.direction_of(" ".join(sources[:_LINES_FOR_DIRECTION]), to)


def best_translations(model: Translator, sources: list[str], verbatim: bool, **options: Any) -> list[str]:
    """One translation for each source, even where the options ask for several."""
    found = model.outputs(sources, model.method(**options), verbatim=verbatim)
    return [outputs[0].text for outputs in found]


def translation_scores(
    model: Translator, sources: list[str], references: list[str], translations: list[str]
) -> dict[str, Any]:
    """The translations' chrF and BLEU with their signatures, and the model's perplexity on the references."""
    scorer = References(references, model.tokenizer.target_lang)
    loss = mean_loss(model.score(sources, references))
    return {**scorer.score(translations), "perplexity": perplexity(loss), **scorer.signatures()}


class References:
    """Scores translations by sacrebleu's chrF and BLEU. The references' n-grams are counted only once."""

    def __init__(self, references: Sequence[str], language: str | None) -> None:
        tokenizer = _BLEU_TOKENIZERS.get(language, "13a")
        self.bleu = BLEU(references=[references], tokenize=tokenizer, force=True)
        self.metrics = {"chrf": CHRF(references=[references]), "bleu": self.bleu}

    def score(self, translations: Sequence[str]) -> dict[str, float]:
        return {name: metric.corpus_score(translations, None).score for name, metric in self.metrics.items()}

    def signatures(self) -> dict[str, str]:
        """The settings that another person needs to get the same scores."""
        return {f"{name}_signature": str(metric.get_signature()) for name, metric in self.metrics.items()}


def paired_bootstrap(model: Sequence[str], against: Sequence[str], references: References) -> dict[str, Any]:
    """Whether one set of translations is better than another, by sacrebleu's test (Koehn 2004).

    For each metric, it gives both scores with half their 95% intervals, and the p-value of their difference.
    """
    systems = [("against", against), ("model", model)]
    signatures, results = PairedTest(systems, references.metrics, None, "bs")()
    found = {}
    for name, (sacrebleu_name, signature) in zip(references.metrics, signatures.items(), strict=True):
        theirs, ours = results[sacrebleu_name]
        assert not isinstance(theirs, str) and not isinstance(ours, str)
        # sacrebleu counts the resamples that differ by strictly more, so it calls a tie significant.
        p_value = 1.0 if ours.score == theirs.score else ours.p_value or 1.0
        higher = "model" if ours.score > theirs.score else "against"
        found[name] = {
            "model": float(ours.score),
            "model_ci": float(ours.ci or 0),
            "against": float(theirs.score),
            "against_ci": float(theirs.ci or 0),
            "p_value": p_value,
            "better": higher if p_value < _SIGNIFICANCE_LEVEL else None,
            "signature": str(signature),
        }
    return found


def perplexity(loss: float) -> float:
    """e to the cross-entropy: the number of equally likely choices that would be as hard."""
    return math.exp(min(loss, 700))  # any more overflows


def mean_loss(outputs: Sequence[Output]) -> float:
    """Cross-entropy in nats per token, eos counted."""
    log_probs = [log_prob for output in outputs for log_prob in output.log_probs]
    return -sum(log_probs) / max(1, len(log_probs))


def text_scores(model: LanguageModel, lines: Sequence[str], nats: float) -> dict[str, float]:
    """Perplexity per word and bits per byte, which compare across vocabularies. `nats` is the summed loss.

    A line's end counts as one word and one byte.
    """
    texts = [model.tokenizer.normalise_target(line) for line in lines]
    return {
        "word_perplexity": perplexity(nats / sum(len(text.split()) + 1 for text in texts)),
        "bits_per_byte": nats / math.log(2) / sum(len(text.encode()) + 1 for text in texts),
    }


def repetition(texts: Sequence[str]) -> float:
    """The share of three-word phrases that came earlier in the same text."""
    each = [phrases(text, 3) for text in texts]
    return sum(len(trigrams) - len(set(trigrams)) for trigrams in each) / max(1, sum(map(len, each)))


def loops(texts: Sequence[str]) -> float:
    """The share of texts that hold some three-word phrase three times."""
    return sum(map(has_loop, texts)) / max(1, len(texts))


def distinct(texts: Sequence[str], n: int) -> float:
    """The share of all the texts' n-grams of words that differ (Li et al. 2016)."""
    ngrams = [ngram for text in texts for ngram in phrases(text, n)]
    return len(set(ngrams)) / max(1, len(ngrams))
