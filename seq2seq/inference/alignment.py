"""A translation word by word: how sure the model was, and where in the source it looked."""

import math
from dataclasses import dataclass

from seq2seq.inference.translator import Sentence, Translator
from seq2seq.inference.word_attention import word_attention, words_of


@dataclass(frozen=True)
class Alignment:
    source: list[str]
    output: list[str]
    """As the model wrote them, but with the user's text for each stand-in."""
    confidence: list[float]
    """Each output word's probability, given the words before it."""
    attention: list[list[float]] | None
    """A row for each output word and a column for each source word. None for a model without attention.

    It is the mean over the heads and the word's tokens. What a row lacks of 1 went to the source's end mark.
    """


def alignment(translator: Translator, sentence: Sentence, rank: int = 0) -> Alignment:
    """The alignment of a sentence's best output, or of a later one."""
    tokenizer, request, output = translator.tokenizer, sentence.request, sentence.outputs[rank]
    prefix, tag = request.prefix, len(translator.tag)
    written = translator.written(request, output)
    log_probs = [0.0] * len(prefix) + output.log_probs
    _, source_words = words_of(tokenizer, request.source[tag:])
    spans, words = words_of(tokenizer, written)
    network = translator.members[0].network
    (weights,) = word_attention(network, tokenizer, [(request.source, written)], tag, translator.device)
    return Alignment(
        list(map(sentence.restored, source_words)),
        list(map(sentence.restored, words)),
        [math.exp(sum(log_probs[span])) for span in spans],
        None if weights is None else weights.tolist(),
    )
