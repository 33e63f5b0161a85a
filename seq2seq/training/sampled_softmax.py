"""Sampled softmax (Bengio and Senécal 2008; Jean et al. 2015): an update scores only some of the vocabulary.

The whole output layer is up to half of an update's work, and most of it goes to tokens of almost no
probability. So an update scores its own targets and a sample of the other tokens. Each of those counts
1 / (its chance of being drawn) times, which makes the softmax's denominator right on average.
"""

import numpy as np
import torch

from seq2seq.data.batching import Sequences
from seq2seq.types import Batch, Candidates

_OTHERS, _ROUND_TO = 512, 128
_FLATTENING = 0.75
_MOST_COUNTED = 10_000_000
_MOST_SHARE = 0.6  # of the vocabulary; a larger sample saves nothing


class CandidateSampler:
    """Priority sampling (Duffield et al. 2007), which draws a set number of tokens and none of them twice."""

    def __init__(self, targets: Sequences, output_size: int) -> None:
        counts = np.bincount(targets.ids[:: 1 + len(targets.ids) // _MOST_COUNTED], minlength=output_size)
        self.weights = (counts[:output_size] + 1.0) ** _FLATTENING

    def draw(self, batch: Batch, seed: int) -> Batch:
        """The batch with its candidates, or as it is if they would be most of the vocabulary."""
        targets = batch.targets.numpy()
        weights = self.weights.copy()
        weights[targets] = np.inf
        size = -(-(np.isinf(weights).sum() + _OTHERS) // _ROUND_TO) * _ROUND_TO
        if size > _MOST_SHARE * len(weights):
            return batch
        priorities = weights / (1 - np.random.default_rng(seed).random(len(weights)))
        order = np.argpartition(-priorities, size)
        tokens, threshold = np.sort(order[:size]), priorities[order[size]]
        log_chances = np.log(np.minimum(1, weights[tokens] / threshold), dtype=np.float32)
        candidates = map(torch.from_numpy, (tokens, log_chances, tokens.searchsorted(targets)))
        return batch._replace(candidates=Candidates(*candidates))
