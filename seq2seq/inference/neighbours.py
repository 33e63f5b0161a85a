"""What lies near a word in the embedding matrix E."""

from dataclasses import dataclass

import torch
from torch.nn import functional as F

from seq2seq.data.tokenizer import SPECIAL_PIECES
from seq2seq.errors import require
from seq2seq.inference.text_model import TextModel


@dataclass(frozen=True)
class Neighbour:
    token: str
    similarity: float
    """The cosine between the two vectors."""


@dataclass(frozen=True)
class Neighbourhood:
    tokens: list[str]
    """The word's own tokens. Its vector is the mean of their rows of E."""
    neighbours: list[Neighbour]


@torch.inference_mode()
def neighbours(model: TextModel, word: str, count: int, as_token: bool = False) -> Neighbourhood:
    """The tokens whose rows of E point most nearly the way that the word's does."""
    tokenizer, rows = model.tokenizer, model.members[0].network.embedding.weight
    if as_token:
        ids = [model.id_of[word]] if word in model.id_of else []
        require(ids, f"This model has no token {word!r}. Look it up as a word.")
    else:  # it may be in either language, and the fitting normalisation gives the fewer tokens
        spellings = [tokenizer.normalise_source(word), tokenizer.normalise_target(word)]
        ids = min(tokenizer.encode_normalised(spellings), key=len)
        require(ids, "The word is empty. Type one.")
    cosines = F.cosine_similarity(rows, rows[ids].mean(0, keepdim=True))
    own = {*ids, *SPECIAL_PIECES}
    nearest = [token for token in cosines.argsort(descending=True).tolist() if token not in own][:count]
    found = map(Neighbour, tokenizer.pieces(nearest), cosines[nearest].tolist())
    return Neighbourhood(tokenizer.pieces(ids), list(found))
