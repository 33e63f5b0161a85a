"""Whether one translator is better than another, by sacrebleu's paired bootstrap (Koehn 2004)."""

from collections.abc import Sequence
from typing import Any

from sacrebleu.significance import PairedTest

from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import require
from seq2seq.evaluation.metrics import References, best_translations
from seq2seq.inference.translator import Translator

MOST_PAIRS = 20_000
"""sacrebleu holds all its resamples at once, which takes about 80 kB for each pair."""
_LEVEL = 0.05


def compare_translators(
    model: Translator,
    against: Translator,
    sources: list[str],
    targets: list[str],
    options: DecodingConfig,
    verbatim: bool = True,
) -> dict[str, Any]:
    """Only text is compared, so the two may have different tokenizers. Perplexities would not compare."""
    ours, theirs = ((own.tokenizer.source_lang, own.tokenizer.target_lang) for own in (model, against))
    require(
        all(a == b or not (a and b) for a, b in zip(ours, theirs, strict=True)),
        f"--model translates {_pair(*ours)}, and --against translates {_pair(*theirs)}. "
        "Compare two models of one language pair.",
    )
    require(
        2 <= len(sources) <= MOST_PAIRS,
        f"The paired bootstrap takes from 2 to {MOST_PAIRS:,} pairs, not {len(sources):,}. "
        "Give a test set of about 1,000.",
    )
    first, second = (
        best_translations(own, sources, own.method(**{"seed": 1} | options.given()), verbatim)
        for own in (model, against)
    )
    return paired_bootstrap(first, second, References(targets, ours[1] or theirs[1]))


def paired_bootstrap(model: Sequence[str], against: Sequence[str], references: References) -> dict[str, Any]:
    """For each metric, both scores with half their 95% intervals, and the p-value of their difference."""
    signatures, results = PairedTest(
        [("against", against), ("model", model)], references.metrics, None, "bs"
    )()
    found = {}
    for name, (own_name, signature) in zip(references.metrics, signatures.items(), strict=True):
        theirs, ours = results[own_name]
        assert not isinstance(theirs, str) and not isinstance(ours, str)
        # sacrebleu counts the resamples that differ by strictly more, so it calls a tie significant.
        p_value = 1.0 if ours.score == theirs.score else ours.p_value or 1.0
        found[name] = {
            "model": float(ours.score),
            "model_ci": float(ours.ci or 0),
            "against": float(theirs.score),
            "against_ci": float(theirs.ci or 0),
            "p_value": p_value,
            "better": None if p_value >= _LEVEL else "model" if ours.score > theirs.score else "against",
            "signature": str(signature),
        }
    return found


def _pair(source: str | None, target: str | None) -> str:
    return f"{source or 'an unnamed language'} into {target or 'an unnamed language'}"
