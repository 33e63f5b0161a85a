"""A translation word by word: how sure the model was, and where in the source it looked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from jaxtyping import Float
from torch import Tensor

from seq2seq.data.batching import padded_source
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.inference.translator import Sentence, Translator
from seq2seq.tokens import EOS, SOS


@dataclass(frozen=True)
class Alignment:
    source: list[str]
    output: list[str]
    confidence: list[float]
    """Each output word's probability, given the words before it."""
    attention: list[list[float]] | None
    """A row for each output word and a column for each source word. None for a model without attention.

    It is the mean over the heads and the word's tokens. What a row lacks of 1 went to the source's end mark.
    """


def alignment(translator: Translator, sentence: Sentence, rank: int = 0) -> Alignment:
    """The alignment of a sentence's best output, or of a later one."""
    tokenizer, task, output = translator.tokenizer, sentence.task, sentence.outputs[rank]
    prefix, tag = task.request.prefix, len(translator.tag)
    written = [*prefix, *(token for token in translator.ids(output) if token != EOS)]
    log_probs = [0.0] * len(prefix) + output.log_probs
    source_spans, source_words = _words(tokenizer, task.source[tag:], sentence)
    spans, words = _words(tokenizer, written, sentence)
    if len(shown := output.text.split()) == len(words):
        words = shown  # the text may have been mended since the tokens were chosen
    attention = None
    if (weights := _attention(translator, task.source, written)) is not None:
        rows = [weights[span, tag:].mean(0).tolist() for span in spans]
        attention = [[sum(row[span]) for span in source_spans] for row in rows]
    return Alignment(source_words, words, [math.exp(sum(log_probs[span])) for span in spans], attention)


def _words(tokenizer: Tokenizer, ids: Sequence[int], sentence: Sentence) -> tuple[list[slice], list[str]]:
    """Each word's tokens, and its text as the user knows it."""
    starts = [i for i, token in enumerate(ids) if i == 0 or tokenizer.starts_word(token)]
    spans = [slice(*bounds) for bounds in pairwise([*starts, len(ids)])]
    words = [sentence.restored(word) for word in tokenizer.decode(ids[span] for span in spans)]
    return [span for span, word in zip(spans, words, strict=True) if word], list(filter(None, words))


@torch.inference_mode()
def _attention(
    translator: Translator, source: Sequence[int], written: Sequence[int]
) -> Float[Tensor, "written source"] | None:
    """Feeding the output back gives the weights that it was written under, so the search need keep none."""
    network = translator.members[0].network
    state = network.start(padded_source([source]).to(translator.device), 1)
    fed = network.fed(torch.tensor([SOS, *written], device=translator.device)[:, None])
    _, _, weights = network.decoder.unroll(fed, state)
    return None if weights is None else weights[0].float().mean(0).cpu()
