"""Scores the weights on the validation set: the loss, and for a translator greedy chrF and BLEU.

Decoding is in float32 and without placeholders, so that only the weights decide which checkpoint is best.
"""

from statistics import fmean
from typing import NamedTuple

from seq2seq.checkpoint import SavedModel
from seq2seq.data.batching import Examples, in_memory
from seq2seq.data.dataset import PreparedCorpus
from seq2seq.evaluation.metrics import References, perplexity, text_scores
from seq2seq.inference.loading import text_model
from seq2seq.inference.translator import Translator, joined
from seq2seq.kernels.device import autocast
from seq2seq.training.tensorboard import Samples

MOST_TOKENS = 60_000
"""Of a larger validation set, only the beginning is used."""
_MOST_QUICK_TOKENS = 4000
_FEWEST_FOR_CHRF, _MOST_TRANSLATED = 100, 500


class Validation(NamedTuple):
    scores: dict[str, float]
    samples: Samples


class Validator:
    """Scores a model. A two-way one is also scored on the same pairs reversed.

    Its directions count alike. The caller puts the network in eval mode.
    """

    def __init__(self, model: SavedModel, corpus: PreparedCorpus, precision: str, batch_tokens: int) -> None:
        self.model, self.precision = text_model([model], None, "float32"), precision
        count = max(1, int(corpus.valid.target.offsets.searchsorted(MOST_TOKENS)) - 1)
        self.sources, self.targets = corpus.valid_sources[:count], corpus.valid_targets[:count]
        self.metric = "chrf" if len(self.sources) >= _FEWEST_FOR_CHRF else "loss"
        """What picks the best weights. On a few sentences, chrF is mostly noise."""
        self.examples = [corpus.valid.first(count)]
        """For each direction."""
        if isinstance(self.model, Translator):
            sides = self.sources[:_MOST_TRANSLATED], self.targets[:_MOST_TRANSLATED]
            self.translated = [
                (sources, targets, References(targets, way.tokenizer.target_lang))
                for way, (sources, targets) in zip(self.model.directions, (sides, sides[::-1]), strict=False)
            ]
            self.examples += [self._reversed(reverse) for reverse in self.model.directions[1:]]
        tokens = min(2 * batch_tokens, _MOST_QUICK_TOKENS) // len(self.examples)
        few = min(count, int(corpus.valid.target.offsets.searchsorted(tokens)) - 1)
        self.quick_examples = [examples.first(few) for examples in self.examples if few > 0]

    def quick_loss(self) -> float | None:
        """The loss on the set's first lines, at about the cost of one update. None if they are too long."""
        nats, tokens = self._cross_entropy(self.quick_examples)
        return nats / tokens if tokens else None

    def __call__(self) -> Validation:
        model, samples = self.model, Samples()
        nats, tokens = self._cross_entropy(self.examples)
        loss = nats / tokens
        scores = {"loss": loss, "perplexity": perplexity(loss)}
        if isinstance(model, Translator):
            scores |= self._translation_scores(model.directions, samples)
        else:
            scores |= text_scores(model, self.targets, nats)
            samples.add_writing(model, self.targets)
        return Validation(scores, samples)

    def _cross_entropy(self, directions: list[Examples]) -> tuple[float, int]:
        """The summed loss in nats, and the number of tokens."""
        with autocast(self.model.device, self.precision):
            log_probs = [own for examples in directions for own in self.model.forced_log_probs(examples)]
        return -float(sum(own.sum() for own in log_probs)), sum(map(len, log_probs))

    def _reversed(self, reverse: Translator) -> Examples:
        sources = [[*reverse.tag, *row] for row in reverse.tokenizer.encode_source(self.targets)]
        return Examples(in_memory(sources), in_memory(reverse.tokenizer.encode_target(self.sources)))

    def _translation_scores(self, directions: list[Translator], samples: Samples) -> dict[str, float]:
        """The mean over the directions; and, if there are two, each one's as well."""
        each: list[dict[str, float]] = []
        named: dict[str, float] = {}
        for way, (sources, targets, references) in zip(directions, self.translated, strict=True):
            suffix = f"_into_{way.tokenizer.target_lang}" if len(directions) > 1 else ""
            found = way.sentences(sources, way.method(strategy="greedy"), verbatim=False)
            each.append(references.score([joined(line)[0].text for line in found]))
            named |= {name + suffix: score for name, score in each[-1].items()}
            samples.add_translations(way, sources, targets, found, suffix)
        return {name: fmean(own[name] for own in each) for name in each[0]} | named


def describe(scores: dict[str, float]) -> str:
    text = ", ".join(f"{name.replace('_', ' ')} {value:.2f}" for name, value in scores.items())
    return text.replace("chrf", "chrF").replace("bleu", "BLEU")
