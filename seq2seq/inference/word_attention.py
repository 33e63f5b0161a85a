"""Where in its source each word of a translation looked."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Float
from torch.nn.utils.rnn import pad_sequence

from seq2seq.data.batching import padded_source
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.tokens import PAD, SOS

_AT_ONCE = 16


def words_of(tokenizer: Tokenizer, ids: Sequence[int]) -> tuple[list[slice], list[str]]:
    """Each word's tokens, and its text."""
    starts = [i for i, token in enumerate(ids) if i == 0 or tokenizer.starts_word(token)]
    spans = [slice(*bounds) for bounds in pairwise([*starts, len(ids)])]
    words = tokenizer.decode(ids[span] for span in spans)
    return [span for span, word in zip(spans, words, strict=True) if word], list(filter(None, words))


@torch.inference_mode()
def word_attention(
    network: Seq2Seq,
    tokenizer: Tokenizer,
    pairs: Sequence[tuple[Sequence[int], Sequence[int]]],
    tag: int,
    device: torch.device,
) -> list[Float[np.ndarray, "written_words source_words"] | None]:
    """The mean over the heads for each source and its output, or None. A source begins with `tag` tokens.

    Feeding an output back gives the weights that it was written under, so the search need keep none.
    """
    sources, written = [source for source, _ in pairs], [output for _, output in pairs]
    found: list[np.ndarray | None] = [None] * len(pairs)
    order = sorted(range(len(pairs)), key=lambda i: len(written[i]))
    for start in range(0, len(order), _AT_ONCE):
        batch = order[start : start + _AT_ONCE]
        state = network.start(padded_source([sources[i] for i in batch]).to(device), len(batch))
        tokens = pad_sequence([torch.tensor([SOS, *written[i]]) for i in batch], padding_value=PAD)
        _, _, weights = network.decoder.unroll(network.fed(tokens.to(device)), state)
        if weights is None:
            break
        for i, own in zip(batch, weights.float().mean(1).cpu().numpy(), strict=True):
            rows, columns = (words_of(tokenizer, ids)[0] for ids in (written[i], sources[i][tag:]))
            found[i] = _by_word(own[:, tag:], rows, columns)
    return found


def _by_word(
    weights: Float[np.ndarray, "written source"], written: list[slice], source: list[slice]
) -> Float[np.ndarray, "written_words source_words"]:
    """The mean over an output word's tokens of the sum over a source word's."""
    columns = np.array([weights[:, span].sum(1) for span in source]).reshape(len(source), len(weights)).T
    return np.array([columns[span].mean(0) for span in written]).reshape(len(written), len(source))
