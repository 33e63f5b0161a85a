"""Decodes a batch of inputs by the method that a config names."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seq2seq.arrays import Device, namespace
from seq2seq.decoding.beam import Beam, ConstrainedBeam
from seq2seq.decoding.config import AMATEUR_OPTIONS, MAX_TOKENS, DecodingConfig
from seq2seq.decoding.ensemble import ExpertMinusAmateur, PlausibleOrRequired
from seq2seq.decoding.exact import ExactSearch
from seq2seq.decoding.logits import LogitsProcessors, never_written
from seq2seq.decoding.sampling import MinimumBayesRisk, Sample, StochasticBeam, Utility
from seq2seq.decoding.search import Greedy, Hypothesis, OnChoice, Request, Rows, Strategy, search
from seq2seq.errors import flag, require
from seq2seq.stepper import Stepper
from seq2seq.tokens import EOS


@np.errstate(all="ignore")  # -inf is an ordinary score
def decode(
    stepper: Stepper,
    requests: Sequence[Request],
    config: DecodingConfig,
    *,
    device: Device = None,
    utility: Utility | None = None,
    on_choice: OnChoice | None = None,
    allow_unknown: bool = False,
    banned: Sequence[int] = (),
) -> list[list[Hypothesis]]:
    """Each input's outputs, best first. There is one request for each input of the stepper.

    `device` is where the stepper keeps its tensors, or None if it takes NumPy's arrays. `utility` is
    needed by mbr. No `banned` token is written.
    """
    config = config.resolved(DecodingConfig())
    _refuse_mismatches(stepper, requests, config)
    never = [*never_written(allow_unknown), *banned]
    requests = [limited(request, config, never) for request in requests]
    kind = PlausibleOrRequired if isinstance(stepper, ExpertMinusAmateur) else LogitsProcessors
    processors = kind(config, requests, never, device)
    rows = Rows.after_sos(stepper, requests, device, processors.needs_history)
    is_finite = namespace(rows.features).isfinite(rows.features).all()
    require(is_finite, "The model's output is not finite. Train it again.")
    strategy = _strategy(config, rows, processors, utility)
    results = list(map(strategy.results, search(rows, processors, strategy, on_choice)))
    if config.strategy == "exact":
        roots = (processors.skip_prefixes(rows.only(index)) for index in range(len(requests)))
        starts = zip(roots, results, strict=True)
        return [[ExactSearch(root, processors, config, best).run()] for root, (best,) in starts]
    return results


def _refuse_mismatches(stepper: Stepper, requests: Sequence[Request], config: DecodingConfig) -> None:
    require(
        config.strategy == "beam" or not any(request.required for request in requests),
        f"A glossary needs beam search, not {config.strategy}. Use --strategy beam with --beam 2 or more.",
    )
    if isinstance(stepper, ExpertMinusAmateur):
        require(
            config.strategy != "exact",
            "Exact search takes nothing that can raise a score. Leave out --amateur.",
        )
    else:
        require(
            config.given().keys().isdisjoint(AMATEUR_OPTIONS),
            f"{' and '.join(map(flag, AMATEUR_OPTIONS))} need --amateur.",
        )


def limited(request: Request, config: DecodingConfig, never: Sequence[int]) -> Request:
    """The request, checked, and within the config's limits on length."""
    most = max(min(request.max_tokens, config.max_tokens or request.max_tokens), len(request.placeholders))
    require(1 <= most <= MAX_TOKENS, f"--max-tokens must be from 1 to {MAX_TOKENS:,}, not {most:,}.")
    require(
        all({EOS, *never}.isdisjoint(phrase) for phrase in request.required),
        "A glossary term holds a token that the model cannot write. Respell the term or leave it out.",
    )
    least = max(request.min_tokens, config.min_tokens or 0)
    unchanged = (least, most) == (request.min_tokens, request.max_tokens)
    return request if unchanged else replace(request, min_tokens=least, max_tokens=most)


def _strategy(
    config: DecodingConfig, rows: Rows, processors: LogitsProcessors, utility: Utility | None
) -> Strategy:
    match config.strategy:
        case "beam" | "exact":
            # A negative cosine, like an amateur, can make a token's score positive.
            can_rise = isinstance(rows.stepper, ExpertMinusAmateur) or config.degeneration_penalty
            kind = ConstrainedBeam if processors.is_constrained else Beam
            return kind(config, rows, scores_only_fall=not can_rise)
        case "sample":
            return Sample(config.paths, processors.left_to_sampler)
        case "stochastic-beam":
            return StochasticBeam(config, rows)
        case "mbr":
            assert utility, "mbr needs a utility"
            return MinimumBayesRisk(config, processors.left_to_sampler, utility)
        case _:
            return Greedy()
