"""How options and a task's defaults settle into a method, and what is refused."""

import math
import subprocess
import sys
from pathlib import Path

import pytest

from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import UserError

PENALTY = {"length_penalty": "gnmt", "length_alpha": 0.8}
TRANSLATE = {"strategy": "beam", "beam": 5, "no_repeat_ngram": 6, **PENALTY}
GENERATE = {"strategy": "sample", "top_p": 0.9, "temperature": 0.8}
DEGENERATION = {"top_k": 5, "degeneration_on": "states"}


def resolved(defaults, **options):
    return DecodingConfig(**options).resolved(DecodingConfig(**defaults))


@pytest.mark.parametrize(
    ("defaults", "options", "expected"),
    [
        (TRANSLATE, {}, TRANSLATE),
        (TRANSLATE, {"beam": 8}, TRANSLATE | {"beam": 8}),
        (TRANSLATE, {"n_best": 9}, TRANSLATE | {"beam": 9, "n_best": 9}),
        (TRANSLATE, {"length_alpha": 0.3}, TRANSLATE | {"length_alpha": 0.3}),
        (
            TRANSLATE,
            {"length_penalty": "none"},
            {"strategy": "beam", "beam": 5, "no_repeat_ngram": 6, "length_penalty": "none"},
        ),
        (TRANSLATE, {"beam": 1}, {"strategy": "greedy"}),
        (TRANSLATE, {"temperature": 0}, {"strategy": "greedy"}),
        (TRANSLATE, {"top_p": 0.5}, {"strategy": "sample", "top_p": 0.5}),
        (TRANSLATE, {"top_k": 7}, {"strategy": "sample", "top_k": 7}),
        (TRANSLATE, {"strategy": "mbr"}, {"strategy": "mbr", "samples": 32, "epsilon": 0.02}),
        (TRANSLATE, {"strategy": "exact"}, {"strategy": "exact", "beam": 5, "exact_cap": 20_000}),
        (TRANSLATE, {"strategy": "sample", "beam": 4}, {"strategy": "stochastic-beam", "beam": 4}),
        (
            TRANSLATE,
            {"beam": 5, "degeneration_penalty": 0.2},
            TRANSLATE | DEGENERATION | {"degeneration_penalty": 0.2},
        ),
        (GENERATE, {"samples": 3, "seed": 1}, GENERATE | {"samples": 3, "seed": 1}),
        (GENERATE, {"strategy": "sample"}, {"strategy": "sample"}),
        (GENERATE, {"temperature": 1.2}, {"strategy": "sample", "temperature": 1.2}),
        (GENERATE, {"mirostat": 3}, {"strategy": "sample", "mirostat": 3, "mirostat_rate": 0.1}),
        (GENERATE, {"beam": 5}, {"strategy": "beam", "beam": 5}),
        (GENERATE, {"beam": 5, "samples": 2}, {"strategy": "stochastic-beam", "beam": 5, "samples": 2}),
        (
            GENERATE,
            {"degeneration_penalty": 0.5},
            DEGENERATION | {"strategy": "contrastive", "degeneration_penalty": 0.5},
        ),
        (GENERATE | {"max_tokens": 50}, {"beam": 1}, {"strategy": "greedy", "max_tokens": 50}),
    ],
)
def test_options_settle_into_a_method(defaults, options, expected):
    config = resolved(defaults, **options)
    assert config.given() == expected
    assert config.resolved(DecodingConfig()) == config


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"strategy": "greedy", "beam": 5}, "--beam has no meaning"),
        ({"strategy": "beam", "samples": 3}, "--samples has no meaning"),
        ({"strategy": "sample", "n_best": 3}, "--n-best has no meaning"),
        ({"strategy": "mbr", "length_alpha": 1}, "--length-alpha has no meaning"),
        ({"strategy": "contrastive", "top_p": 0.9}, "--top-p has no meaning"),
        ({"beam": 5, "mirostat": 3}, "--mirostat has no meaning"),
        ({"exact_cap": 10}, "--exact-cap has no meaning"),
        ({"beam": 2, "n_best": 3}, "more than --beam"),
        ({"strategy": "mbr", "samples": 2, "n_best": 3}, "more than --samples"),
        ({"min_tokens": 9, "max_tokens": 3}, "more than --max-tokens"),
        ({"beam": 5, "temperature": 0}, "means greedy"),
        ({"samples": 5, "temperature": 0}, "means greedy"),
        ({"mirostat_rate": 0.2}, "needs --mirostat"),
        ({"degeneration_on": "states"}, "needs --degeneration-penalty"),
        ({"length_penalty": "none", "length_alpha": 1}, "needs --length-penalty"),
        ({"beam": 5, "degeneration_penalty": 1}, "no weight"),
        ({"strategy": "exact", "temperature": 0.5}, "raise a score"),
        ({"strategy": "exact", "repetition_penalty": 0.5}, "raise a score"),
        ({"strategy": "exact", "degeneration_penalty": 0.5}, "raise a score"),
        ({"beam": 1000, "top_k": 100, "degeneration_penalty": 0.1}, "the limit is 16,384"),
        ({"strategy": "best"}, "one of greedy"),
        ({"beam": 10**6}, "from 1 to 1,024"),
        ({"beam": 2.5}, "whole number"),
        ({"top_p": 0}, "above 0"),
        ({"top_p": "0.9"}, "must be a number"),
    ],
)
def test_what_has_no_meaning_is_refused_with_the_reason(options, reason):
    with pytest.raises(UserError, match=reason):
        resolved(TRANSLATE, **options)


@pytest.mark.parametrize("name", DecodingConfig.__dataclass_fields__)
@pytest.mark.parametrize("value", [math.nan, math.inf, -100])
def test_every_option_has_a_range(name, value):
    with pytest.raises(UserError, match=name.replace("_", "-")):
        DecodingConfig(**{name: value})


@pytest.mark.parametrize(
    ("options", "width", "streams"),
    [
        ({"top_k": 40}, 1, True),
        ({"samples": 3}, 3, False),
        ({"strategy": "contrastive"}, 5, True),
        ({"beam": 5, "top_k": 40, "degeneration_penalty": 0.2}, 200, False),
    ],
)
def test_width_and_streaming(options, width, streams):
    config = resolved(GENERATE, **options)
    assert (config.width, config.streams) == (width, streams)


def test_the_config_imports_no_torch():
    program = "import sys, seq2seq.decoding.config; print('torch' in sys.modules)"
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True).strip() == "False"
