"""A new run's first weights: from a pretrained model, or from what counting can tell in a second.

The output bias starts at the tokens' frequencies. In a translator, a source token's row of E starts near
the rows of its likely translations, and the readout passes on what attention finds. So as soon as a head
looks at the right word, the softmax favours that word's translation.
"""

import math
from dataclasses import asdict, replace

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional as F

from seq2seq.checkpoint import SavedModel
from seq2seq.data.batching import Batches, Examples, Sequences
from seq2seq.data.dataset import PreparedCorpus, prepare
from seq2seq.errors import require
from seq2seq.model.attention import MultiHeadAttention
from seq2seq.model.config import LANGUAGE_MODEL_ONLY, TRANSLATOR_ONLY
from seq2seq.model.custom import Classes
from seq2seq.model.seq2seq import Seq2Seq
from seq2seq.tokens import EOS
from seq2seq.training.config import Options, RunConfig
from seq2seq.training.defaults import model_info

_MOST_EXAMPLES = 60_000
_MOST_LINKS = 40_000_000  # pairs of a source token and a target token in one example
_MOST_TOKENS = 6000  # on each side; rarer ones keep their random rows
_ROUNDS = 3
_ROW_LENGTH, _SIMILARITY_SHARE, _READOUT_GAIN = 0.7, 0.6, 0.5
_MOSTLY_SOURCE = 4  # times as common in the sources as in the targets
_PLACEHOLDER_FREQUENCY = 0.001
_RARE = 5.0  # added to counts, so that one sighting is not taken for certainty


def initial_model(
    config: RunConfig, corpus: PreparedCorpus, pretrained: SavedModel | None, note: str, classes: Classes
) -> SavedModel:
    both = config.corpus.both_directions
    info = model_info(config.model, corpus.real, corpus.tokenizer, note, both)
    if pretrained and (old := pretrained.info).kind == info.kind:  # its info must cover both corpora
        info = replace(
            old,
            longest_source=max(old.longest_source, info.longest_source),
            longest_target=max(old.longest_target, info.longest_target),
            note=note,
            verbatim=old.verbatim or info.verbatim,
            both_directions=both,
        )
        return replace(pretrained, info=info, scores={}, history=[])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.training.seed)
        model = SavedModel.untrained(info, corpus.tokenizer, classes)
        if reach := config.training.init_range:
            for parameter in model.network.parameters():
                torch.nn.init.uniform_(parameter, -reach, reach)
        else:
            start_from_counts(model.network, corpus.real, both)
            if corpus.real.source and info.verbatim:  # the corpus has none, but training will
                placeholders = list(corpus.tokenizer.placeholder_ids.values())
                model.network.output.bias.data[placeholders] = math.log(_PLACEHOLDER_FREQUENCY)
        if pretrained:
            start_from_language_model(model.network, pretrained.network, corpus.real)
    return model


def pretrained_options(pretrained: SavedModel, given: Options) -> Options:
    """The options that a pretrained model fixes. A language model leaves open what only a translator has."""
    options, tokenizer = asdict(pretrained.info.model), pretrained.tokenizer
    if pretrained.info.kind == "translator" or given.get("text"):
        return options
    config = RunConfig.of(given)  # only reading a data set tells whether it holds pairs
    if given.get("dataset") and prepare(config.corpus, config.vocabulary, tokenizer).train.source is None:
        return options
    require(  # a vocabulary of the target language alone would spell every source in letters or bytes
        tokenizer.source_lang,
        "The vocabulary of --init-from has no source language, so it cannot start a translator. "
        "Make a vocabulary for both languages, and train the language model with that:\n"
        "  seq2seq train --source F --target F --source-lang L --target-lang L --steps 1 --out vocabulary\n"
        "  seq2seq train --text F --tokenizer-from vocabulary --out language-model",
    )
    unsettled = [*TRANSLATOR_ONLY, *LANGUAGE_MODEL_ONLY]
    unsettled += [] if options["feedforward_size"] else ["feedforward_size"]
    return {name: value for name, value in options.items() if name not in unsettled}


def one_way(model: SavedModel, examples: Examples) -> SavedModel:
    """A two-way model that no longer writes its source language, which halves the output layer's work."""
    tokenizer, new_ids = model.tokenizer.with_outputs(np.bincount(examples.target.ids).nonzero()[0].tolist())
    old_ids = torch.tensor(new_ids).argsort()
    weights = model.network.state_dict()
    for name in weights:
        if name.startswith(("embedding.", "output.")):
            rows = old_ids if name.startswith("embedding.") else old_ids[: tokenizer.output_size]
            weights[name] = weights[name][rows]
    with torch.random.fork_rng(devices=[]):
        narrow = SavedModel.untrained(
            replace(model.info, both_directions=False), tokenizer, model.network.classes
        )
    narrow.network.load_state_dict(weights)
    return narrow


@torch.no_grad()
def start_from_counts(network: Seq2Seq, examples: Examples, both_directions: bool = False) -> None:
    sample = spread_sample(examples)
    size = len(network.output.bias)
    written = [sample.target, sample.source] if both_directions and sample.source else [sample.target]
    counts = 1.0 + torch.stack([_counts(side, size)[:size] for side in written]).sum(0)
    network.output.bias.copy_((counts / counts.sum()).log())
    if sample.source is None:
        return
    embedding = network.embedding.weight
    sources, targets = commonest(sample.source), commonest(sample.target)
    alignments = expected_alignments(sample, sources, targets, len(embedding))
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
def start_from_language_model(network: Seq2Seq, language_model: Seq2Seq, examples: Examples) -> None:
    """Give a translator a language model's E, decoder and output layer (Ramachandran et al. 2017)."""
    own, outputs = network.state_dict(), len(network.output.bias)
    for name, weights in language_model.state_dict().items():
        if name == "embedding.weight":  # the other rows were never read or written
            own[name][:outputs] = weights[:outputs]
        else:  # a layer that also reads the context has more columns, and the state's come first
            own[name][..., : weights.shape[-1]] = weights
    if network.decoder.feedforward and not language_model.decoder.feedforward:
        for parameter in list(network.decoder.feedforward.children())[-1].parameters():
            parameter.zero_()  # it adds to the features, and should add nothing yet

    sample, embedding = spread_sample(examples), network.embedding.weight
    assert sample.source is not None
    sources, targets = commonest(sample.source), commonest(sample.target)
    alignments = expected_alignments(sample, sources, targets, len(embedding))
    alignments /= (alignments.sum(0) + _RARE).sqrt()
    target_rows = embedding[targets] - embedding[targets].mean(0)  # what all rows share tells nothing
    rows = F.normalize(alignments @ F.normalize(target_rows)) * target_rows.norm(dim=1).mean()
    in_sources, in_targets = (
        _counts(side, len(embedding))[sources] for side in (sample.source, sample.target)
    )
    of_source = in_sources > _MOSTLY_SOURCE * in_targets
    embedding[sources[of_source]] = rows[of_source]


def spread_sample(examples: Examples) -> Examples:
    """Examples spread evenly over the corpus."""
    source, target = examples.source, examples.target
    links = int(target.lengths @ source.lengths) if source else 0
    stride = math.ceil(max(len(examples) / _MOST_EXAMPLES, links / _MOST_LINKS))
    return examples.take(np.arange(0, len(examples), stride))


def _counts(sequences: Sequences, size: int) -> Int[Tensor, " tokens"]:
    counts = np.bincount(sequences.ids, minlength=size)
    counts[EOS] = len(sequences)
    return torch.from_numpy(counts)


def commonest(sequences: Sequences) -> Int[Tensor, " tokens"]:
    counts = _counts(sequences, EOS + 1).numpy()
    return torch.from_numpy(np.argsort(-counts, kind="stable")[: min(_MOST_TOKENS, np.count_nonzero(counts))])


def expected_alignments(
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
