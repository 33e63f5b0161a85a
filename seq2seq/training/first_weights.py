"""Starts a network from what counting can tell in a second, so that training need not find it out.

The output bias starts at the tokens' frequencies. In a translator, a source token's row of E starts near
the rows of its likely translations, and the readout passes on what attention finds. So as soon as a head
looks at the right word, the softmax favours that word's translation.
"""

import math

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from seq2seq.data.batching import Batches, Examples, Sequences, in_memory
from seq2seq.model.attention import MultiHeadAttention
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.tokens import EOS

_MOST_EXAMPLES = 60_000
_MOST_LINKS = 40_000_000  # pairs of a source token and a target token in one example
_MOST_TOKENS = 6000  # on each side; rarer ones keep their random rows
_ROUNDS = 3
_ROW_LENGTH, _SIMILARITY_SHARE, _READOUT_GAIN = 0.7, 0.6, 0.5
_MOSTLY_SOURCE = 4  # times as common in the sources as in the targets
_RARE = 5.0  # added to counts, so that one sighting is not taken for certainty


@torch.no_grad()
def start_from_counts(network: Seq2Seq, examples: Examples, both_directions: bool = False) -> None:
    sample = _sample(examples)
    size = len(network.output.bias)
    written = [sample.target, sample.source] if both_directions and sample.source else [sample.target]
    counts = 1.0 + torch.stack([_counts(side, size)[:size] for side in written]).sum(0)
    network.output.bias.copy_((counts / counts.sum()).log())
    if sample.source is None:
        return
    embedding = network.embedding.weight
    sources, targets = _commonest(sample.source), _commonest(sample.target)
    alignments = _expected_alignments(sample, sources, targets, len(embedding))
    source_counts, target_counts = alignments.sum(1, keepdim=True), alignments.sum(0)[:, None]

    alignments /= (target_counts.t() + _RARE).sqrt()
    similar = _leading_directions((alignments / (source_counts + _RARE).sqrt()).sqrt_(), embedding.shape[1])
    rows = F.normalize(embedding)
    target_rows = F.normalize(rows[targets].lerp(similar, _SIMILARITY_SHARE))
    # A token that both sides use, such as a name, gets a mean weighted by its counts.
    rows[targets] += target_counts * target_rows
    rows[sources] += source_counts * F.normalize(alignments @ target_rows)
    embedding.copy_(_ROW_LENGTH * F.normalize(rows))
    if isinstance(network.decoder.attention, MultiHeadAttention) and network.config.tie_embeddings:
        readout = network.decoder.get_parameter("readout.weight")
        readout[:, network.state_size :].diagonal().add_(_READOUT_GAIN)


@torch.no_grad()
def start_from_language_model(network: Seq2Seq, writer: Seq2Seq, examples: Examples) -> None:
    """Give a translator a language model's E, decoder and output layer (Ramachandran et al. 2017)."""
    own, outputs = network.state_dict(), len(network.output.bias)
    for name, weights in writer.state_dict().items():
        if name == "embedding.weight":  # the other rows were never read or written
            own[name][:outputs] = weights[:outputs]
        else:  # a layer that also reads the context has more columns, and the state's come first
            own[name][..., : weights.shape[-1]] = weights
    if network.decoder.feedforward and not writer.decoder.feedforward:
        for parameter in list(network.decoder.feedforward.children())[-1].parameters():
            parameter.zero_()  # it adds to the features, and should add nothing yet

    sample, embedding = _sample(examples), network.embedding.weight
    assert sample.source is not None
    sources, targets = _commonest(sample.source), _commonest(sample.target)
    alignments = _expected_alignments(sample, sources, targets, len(embedding))
    alignments /= (alignments.sum(0) + _RARE).sqrt()
    target_rows = embedding[targets] - embedding[targets].mean(0)  # what all rows share tells nothing
    rows = F.normalize(alignments @ F.normalize(target_rows)) * target_rows.norm(dim=1).mean()
    in_sources, in_targets = (
        _counts(side, len(embedding))[sources] for side in (sample.source, sample.target)
    )
    of_source = in_sources > _MOSTLY_SOURCE * in_targets
    embedding[sources[of_source]] = rows[of_source]


def _sample(examples: Examples) -> Examples:
    """Examples spread evenly over the corpus."""
    source, target = examples.source, examples.target
    links = int(target.lengths @ source.lengths) if source else 0
    stride = math.ceil(max(len(examples) / _MOST_EXAMPLES, links / _MOST_LINKS))
    if stride == 1:
        return examples
    chosen = range(0, len(examples), stride)
    return Examples(
        in_memory([source[i] for i in chosen]) if source else None, in_memory([target[i] for i in chosen])
    )


def _counts(sequences: Sequences, size: int) -> Int[Tensor, " tokens"]:
    counts = np.bincount(sequences.ids, minlength=size)
    counts[EOS] = len(sequences)
    return torch.from_numpy(counts)


def _commonest(sequences: Sequences) -> Int[Tensor, " tokens"]:
    counts = _counts(sequences, EOS + 1).numpy()
    return torch.from_numpy(np.argsort(-counts, kind="stable")[: min(_MOST_TOKENS, np.count_nonzero(counts))])


def _expected_alignments(
    examples: Examples, sources: Int[Tensor, " s"], targets: Int[Tensor, " t"], vocabulary_size: int
) -> Float[Tensor, "s t"]:
    """How often each source token gave each target token, by IBM Model 1 (Brown et al. 1993)."""
    # Row 0 and column 0 of the table take padding and the rare tokens.
    row, column = torch.zeros(2, vocabulary_size, dtype=torch.int32)
    row[sources] = torch.arange(1, len(sources) + 1, dtype=torch.int32) * (len(targets) + 1)
    column[targets] = torch.arange(1, len(targets) + 1, dtype=torch.int32)
    batches, links = Batches(examples, 4096, window=1, carry_state=False), []
    for batch in map(batches.build, batches.plan()):
        assert batch.source is not None
        sentences = batch.positions % batch.source.shape[1]
        links.append(row[batch.source.t()][sentences] + column[batch.targets][:, None])

    counts = torch.ones(len(sources) + 1, len(targets) + 1)
    table = torch.empty_like(counts)
    for _ in range(_ROUNDS):
        counts[0] = counts[:, 0] = 0
        torch.div(counts, counts.sum(1, keepdim=True) + 1, out=table)  # p(target | source)
        counts.zero_()
        for cells in links:  # each target token is shared out among its sentence's source tokens
            shares = F.normalize(table.view(-1).index_select(0, cells.view(-1)).view(cells.shape), p=1)
            counts.view(-1).index_add_(0, cells.view(-1), shares.view(-1))
    return counts[1:, 1:]


def _leading_directions(matrix: Float[Tensor, "s t"], size: int) -> Float[Tensor, "t size"]:
    """Unit vectors that are alike for columns that are alike. The first direction is only frequency."""
    directions = torch.svd_lowrank(matrix, min(size + 1, *matrix.shape), niter=1)[2][:, 1:]
    rotation = torch.linalg.qr(torch.randn(size, size)).Q  # spreads them over all of the heads
    return F.normalize(directions @ rotation[: directions.shape[1]])
