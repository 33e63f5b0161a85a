"""Our search over a real language model, token for token against Transformers' `generate`."""

from typing import NamedTuple

import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, DynamicCache

from seq2seq.decoding.search import Request
from seq2seq.stepper import Step
from seq2seq.tokens import EOS, PAD, SOS, UNK
from tests.decoding.toys import run, texts

PROMPT = [464, 5342, 531]  # "The minister said"
LENGTH = 10


@pytest.fixture(scope="module")
def gpt():
    try:
        folder = snapshot_download(
            "distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]
        )
        return AutoModelForCausalLM.from_pretrained(folder).eval().requires_grad_(False)
    except Exception as error:  # the Hub's client has many ways to say that it is out of reach
        pytest.skip(f"distilbert/distilgpt2 cannot be had: {type(error).__name__}")


class Cache(NamedTuple):
    layers: list

    def select(self, rows, inputs=None, packing=None):
        return Cache([(keys[rows], values[rows]) for keys, values in self.layers])


class GptStepper(NamedTuple):
    """Our reserved ids are punctuation to GPT-2, which the oracle is told not to write."""

    gpt: torch.nn.Module

    def start(self):
        return Cache([])

    def step(self, tokens, state):
        cache = DynamicCache(state.layers or None)
        features = self.gpt.transformer(tokens[:, None], cache=cache).last_hidden_state[:, 0]
        return Step(features, Cache([(layer.keys, layer.values) for layer in cache.layers]))

    def scores(self, features):
        return self.gpt.lm_head(features).log_softmax(-1)


@pytest.mark.parametrize(("beam", "ngram"), [(1, 0), (3, 2)])
def test_search_equals_generate(gpt, beam, ngram):
    prompt = torch.tensor([[SOS, *PROMPT]])
    expected = gpt.generate(
        prompt,
        attention_mask=torch.ones_like(prompt),
        do_sample=False,
        num_beams=beam,
        num_return_sequences=beam,
        no_repeat_ngram_size=ngram,
        max_new_tokens=LENGTH,
        suppress_tokens=[PAD, UNK, SOS, EOS],
        eos_token_id=EOS,
        pad_token_id=PAD,
    )
    request = Request(LENGTH, prefix=PROMPT, min_tokens=LENGTH)
    found = run(GptStepper(gpt), [request], beam=beam, n_best=beam, no_repeat_ngram=ngram)
    assert texts(found) == [expected[:, -LENGTH:].tolist()]
