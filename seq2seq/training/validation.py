"""Scores the weights in training on the validation set, as a user of the saved model would."""

from dataclasses import replace
from typing import NamedTuple

from seq2seq.data.examples import Examples, Sequences
from seq2seq.data.prepare import PreparedCorpus
from seq2seq.evaluation.metrics import References, perplexity, text_scores
from seq2seq.inference.loading import text_model
from seq2seq.inference.saved import SavedModel
from seq2seq.inference.translator import Translator
from seq2seq.kernels import hardware

MOST_TOKENS = 60_000
"""Of a larger validation set, only the beginning is used."""
_FEWEST_FOR_CHRF, _MOST_TRANSLATED = 100, 500
_SAMPLES = 3


class Result(NamedTuple):
    scores: dict[str, float]
    samples: list[str]
    """Lines to show."""


class Validator:
    def __init__(self, model: SavedModel, corpus: PreparedCorpus, precision: str) -> None:
        self.model, self.precision = model, precision
        count = max(1, int(corpus.valid.target.offsets.searchsorted(MOST_TOKENS)) - 1)
        source, target = corpus.valid.source, corpus.valid.target
        self.examples = Examples(_first(source, count) if source else None, _first(target, count))
        self.targets = corpus.valid_targets[:count]
        self.sources = corpus.valid_sources[:count][:_MOST_TRANSLATED]
        self.merit = "chrf" if len(self.sources) >= _FEWEST_FOR_CHRF else "loss"
        """What picks the best weights. On a few sentences, chrF is mostly noise."""
        if self.sources:
            self.references = References(self.targets[:_MOST_TRANSLATED], model.tokenizer.target_lang)

    def __call__(self) -> Result:
        device = self.model.network.embedding.weight.device
        self.model.network.eval()
        # A new record, so that the int8 copy is made from the weights as they are now.
        model = text_model([replace(self.model)], None, hardware.decoding_precision("auto", device))
        with hardware.autocast(device, self.precision):
            log_probs = model.forced_log_probs(self.examples)
        nats = -float(sum(own.sum() for own in log_probs))
        loss = nats / sum(map(len, log_probs))
        scores = {"loss": loss, "perplexity": perplexity(loss)}
        if isinstance(model, Translator):
            outputs = model.translate(self.sources, strategy="greedy")
            scores |= self.references.score(outputs)
            labels = "source:   ", "reference:", "output:   "
            shown = list(zip(self.sources, self.targets, outputs, strict=False))[:_SAMPLES]
            samples = [
                f"{label} {text}" for texts in shown for label, text in zip(labels, texts, strict=True)
            ]
        else:
            scores |= text_scores(model, self.targets, nats)
            samples = model.generate(samples=_SAMPLES, max_tokens=60, seed=0)
        self.model.network.train()
        return Result(scores, samples)


def _first(sequences: Sequences, count: int) -> Sequences:
    return Sequences(sequences.ids, sequences.offsets[: count + 1])
