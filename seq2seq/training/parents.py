"""What a new run takes from the model that it starts from."""

from dataclasses import asdict, replace

import numpy as np
import torch

from seq2seq.checkpoint import ModelInfo, SavedModel
from seq2seq.data.batching import Examples
from seq2seq.data.dataset import PreparedCorpus
from seq2seq.data.tokenizer import Tokenizer, is_not_target
from seq2seq.errors import require
from seq2seq.model.config import LANGUAGE_MODEL_ONLY, TRANSLATOR_ONLY
from seq2seq.training.config import Options


def settled_by(parent: ModelInfo, translates: bool) -> Options:
    """The options that a parent fixes. A language model leaves open what only a translator has."""
    options = asdict(parent.model)
    if parent.kind == "translator":
        return options
    unsettled = [*TRANSLATOR_ONLY, *LANGUAGE_MODEL_ONLY] if translates else []
    unsettled += ["feedforward_size"] * (translates and not parent.model.feedforward_size)
    return {name: value for name, value in options.items() if name not in unsettled}


def refuse_own_vocabulary(language_model: Tokenizer, folder: str) -> None:
    """A vocabulary learned from the target language alone would spell every source in letters or bytes."""
    require(
        language_model.source_lang,
        f"The vocabulary of {folder} has no source language, so it cannot start a translator. "
        "Make a vocabulary for both languages, and train the language model with that:\n"
        "  seq2seq train --source F --target F --source-lang L --target-lang L --steps 1 --out vocabulary\n"
        "  seq2seq train --text F --tokenizer-from vocabulary --out language-model",
    )


def refuse_other_language(corpus: PreparedCorpus) -> None:
    """A translator's vocabulary serves a language model only in the language that it writes."""
    tokenizer, lines = corpus.tokenizer, corpus.valid_targets
    if corpus.train.source is None and tokenizer.source_lang:
        require(
            sum(is_not_target(line, tokenizer) for line in lines) <= len(lines) / 2,
            f"The reused vocabulary writes {tokenizer.target_lang}, and this text is not in that language. "
            "Take a translator into the text's language, or give --trust-corpus.",
        )


def continued(parent: SavedModel, info: ModelInfo) -> SavedModel:
    """The parent under a info that also covers the new corpus, which `info` describes."""
    old = parent.info
    both = replace(
        old,
        longest_source=max(old.longest_source, info.longest_source),
        longest_target=max(old.longest_target, info.longest_target),
        note=info.note,
        verbatim=old.verbatim or info.verbatim,
        both_directions=info.both_directions,
    )
    return replace(parent, info=both, scores={})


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
        narrow = SavedModel.untrained(replace(model.info, both_directions=False), tokenizer)
    narrow.network.load_state_dict(weights)
    return narrow
