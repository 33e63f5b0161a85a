"""The way in: decode a batch of inputs by the method that a config names."""

from collections.abc import Sequence

import torch

from seq2seq.decoding.beam import Beam
from seq2seq.decoding.config import MAX_TOKENS, DecodingConfig
from seq2seq.decoding.exact import ExactSearch
from seq2seq.decoding.glossary import GlossaryBeam
from seq2seq.decoding.loop import OnChoice, OnToken, search
from seq2seq.decoding.records import Hypothesis, Job, Request
from seq2seq.decoding.resolving import AMATEUR_OPTIONS
from seq2seq.decoding.rows import Rows
from seq2seq.decoding.sampling import MinimumBayesRisk, Sample, StochasticBeam, Utility
from seq2seq.decoding.scoring import Scoring, never_written
from seq2seq.decoding.steppers import has_amateur
from seq2seq.decoding.strategy import Greedy, Strategy
from seq2seq.errors import flag, require
from seq2seq.stepper import Stepper
from seq2seq.tokens import EOS, PAD, SOS

__all__ = ["Hypothesis", "Request", "decode"]


@torch.inference_mode()
def decode(
    stepper: Stepper,
    requests: Sequence[Request],
    config: DecodingConfig,
    *,
    device: torch.device | str,
    utility: Utility | None = None,
    on_token: OnToken | None = None,
    on_choice: OnChoice | None = None,
    allow_unknown: bool = False,
) -> list[list[Hypothesis]]:
    """Each input's outputs, best first. There is one request for each input of the stepper.

    `utility` is needed by mbr. `on_token` is allowed where `config.streams`.
    """
    config = config.resolved(DecodingConfig())
    _refuse_mismatches(stepper, requests, config, on_token)
    if not requests:
        return []
    never = never_written(allow_unknown)
    jobs = [job_for(index, request, config, never) for index, request in enumerate(requests)]
    scoring = Scoring(config, jobs, torch.tensor(never, device=device))
    rows = Rows.after_sos(stepper, jobs, device, scoring.needs_history)
    require(rows.features.isfinite().all(), "The model's output is not finite. Train it again.")
    strategy = _strategy(config, rows, scoring, utility)
    results = list(map(strategy.results, search(rows, scoring, strategy, on_token, on_choice)))
    if config.strategy == "exact":
        roots = (scoring.skip_prefixes(rows.only(job.index)) for job in jobs)
        starts = zip(roots, results, strict=True)
        return [[ExactSearch(root, scoring, config, best).run()] for root, (best,) in starts]
    return results


def _refuse_mismatches(
    stepper: Stepper, requests: Sequence[Request], config: DecodingConfig, on_token: OnToken | None
) -> None:
    require(
        config.strategy == "beam" or not any(request.required for request in requests),
        f"A glossary needs beam search, not {config.strategy}. Use --strategy beam with --beam 2 or more.",
    )
    require(
        config.streams or not on_token,
        "Tokens can stream only under greedy, contrastive, or sample with one sample.",
    )
    if has_amateur(stepper):
        require(
            config.strategy != "exact",
            "Exact search takes nothing that can raise a score. Leave out --amateur.",
        )
    else:
        require(
            config.given().keys().isdisjoint(AMATEUR_OPTIONS),
            f"{' and '.join(map(flag, AMATEUR_OPTIONS))} need --amateur.",
        )


def job_for(index: int, request: Request, config: DecodingConfig, never: list[int]) -> Job:
    most = min(request.max_tokens, config.max_tokens or request.max_tokens)
    require(1 <= most <= MAX_TOKENS, f"--max-tokens must be from 1 to {MAX_TOKENS:,}, not {most:,}.")
    require({PAD, SOS, EOS}.isdisjoint(request.prefix), "A prefix cannot hold pad, sos or eos.")
    require(
        all({EOS, *never}.isdisjoint(phrase) for phrase in request.required),
        "A glossary term holds a token that the model cannot write. Respell the term or leave it out.",
    )
    start = len(request.prefix)
    return Job(index, request, start, start + max(request.min_tokens, config.min_tokens or 0), start + most)


def _strategy(config: DecodingConfig, rows: Rows, scoring: Scoring, utility: Utility | None) -> Strategy:
    match config.strategy:
        case "beam" | "exact":
            # A negative cosine, like an amateur, can make a token's score positive.
            totals_only_fall = not (has_amateur(rows.stepper) or config.degeneration_penalty)
            if scoring.has_glossary:
                return GlossaryBeam(config, rows, totals_only_fall=totals_only_fall)
            return Beam(config, rows, totals_only_fall=totals_only_fall)
        case "sample":
            return Sample(config.paths, scoring.left_to_sampler)
        case "stochastic-beam":
            return StochasticBeam(config, len(rows.jobs), rows.features.device)
        case "mbr":
            if utility is None:
                raise TypeError("mbr needs a utility")
            return MinimumBayesRisk(config, scoring.left_to_sampler, utility)
        case _:
            return Greedy()
