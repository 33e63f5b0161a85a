"""Lets the decoder train on its own mistakes (Bengio et al. 2015)."""

import torch

from seq2seq.model.seq2seq import Carried, Seq2Seq
from seq2seq.tokens import EOS
from seq2seq.types import Batch


@torch.no_grad()
def with_own_tokens(network: Seq2Seq, batch: Batch, carried: Carried, rate: float | torch.Tensor) -> Batch:
    """At each step, a coin decides whether the decoder is fed the true token or its own likeliest.

    No gradient flows through a choice of token. So this pass only settles the inputs, step by step, and
    the update then unrolls over them as fast as it does under teacher forcing.
    """
    inputs = batch.inputs.clone()
    coins = torch.rand(inputs.shape, device=inputs.device, generator=network.dropout.generator) < rate
    coins &= inputs > EOS  # sos and padding stay
    network.eval()
    state = network.state_before(batch, carried)
    for time in range(1, len(inputs)):
        features, state, _ = network.decoder.step(network.fed(inputs[time - 1]), state)
        own = network.output(features).argmax(-1)
        inputs[time] = torch.where(coins[time] & (own > EOS), own, inputs[time])  # eos is never fed
    network.train()
    return batch._replace(inputs=inputs)
