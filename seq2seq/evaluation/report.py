"""One self-contained page that shows where a translator goes wrong. report.html is its template."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from sacrebleu.metrics import CHRF

from seq2seq.data.text import normalise
from seq2seq.evaluation.metrics import References
from seq2seq.inference.attention_map import runs_right_to_left

_LENGTH_BOUNDS = 5, 10, 15, 20, 30, 50  # source words
_WORST, _DIFFERING, _WORDS = 20, 10, 10  # how many are listed
_USUALLY = 0.75
# Inside Urdu, a browser would show 2024-03-15 as 15-03-2024 and -5 as 5-, unless they are isolated.
_LEFT_TO_RIGHT_RUN = re.compile(r"((?<![\w-])[-+@#$]?[A-Za-z0-9](?:[ -'*-~]*[A-Za-z0-9/%])?)")


class Example(NamedTuple):
    line: int
    """Its place in the test file."""
    source: str
    reference: str
    translations: Sequence[str]
    """The model's, and then that of any model that it is compared with."""


def report_page(
    examples: Sequence[Example],
    models: Sequence[str],
    test_set: str,
    languages: tuple[str | None, str | None],
    scores: Mapping[str, Any],
) -> str:
    """The page's HTML. `models` names one translator or two.

    `scores` are the whole test set's: from `translation_scores` for one, and `paired_bootstrap` for two.
    """
    chrf = CHRF()
    scored = [
        (example, [chrf.sentence_score(text, [example.reference]).score for text in example.translations])
        for example in examples
    ]
    gains = [(both[0] - both[-1], (example, both)) for example, both in scored]
    gains.sort(key=lambda gain: -abs(gain[0]))
    missed, invented = _wrong_words(examples, languages[1])
    # A whole side tells its language's direction, where one line may be mostly foreign names.
    sides = ("".join(e.source for e in examples), "".join(e.reference for e in examples))
    source, target = (
        {"lang": language or "", "dir": "rtl" if runs_right_to_left(text) else "ltr"}
        for language, text in zip(languages, sides, strict=True)
    )
    template = jinja2.Template(
        Path(__file__).with_name("report.html").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return template.render(
        models=models,
        test_set=test_set,
        count=len(examples),
        scores=scores,
        source=source,
        target=target,
        by_length=_scores_by_length(examples, languages[1]),
        worst=sorted(scored, key=lambda pair: pair[1][0])[:_WORST],
        better=[pair for gain, pair in gains if gain > 0][:_DIFFERING],
        worse=[pair for gain, pair in gains if gain < 0][:_DIFFERING],
        missed=missed,
        invented=invented,
        runs=_LEFT_TO_RIGHT_RUN.split,
    )


def _scores_by_length(examples: Sequence[Example], language: str | None) -> list[dict[str, Any]]:
    """For each range of source lengths, each model's scores and its length beside the references'."""
    groups: dict[int, list[Example]] = defaultdict(list)
    for example in examples:
        groups[bisect_left(_LENGTH_BOUNDS, len(example.source.split()))].append(example)
    starts = 1, *(bound + 1 for bound in _LENGTH_BOUNDS)
    names = [*map("{}–{}".format, starts, _LENGTH_BOUNDS), f"{starts[-1]}+"]
    rows = []
    for index, group in sorted(groups.items()):
        references = [example.reference for example in group]
        scorer, characters = References(references, language), sum(map(len, references))
        each = [
            scorer.score(translations) | {"length_ratio": sum(map(len, translations)) / characters}
            for translations in zip(*(example.translations for example in group), strict=True)
        ]
        rows.append({"words": names[index], "count": len(group), "models": each})
    return rows


def _wrong_words(examples: Sequence[Example], language: str | None) -> list[list[tuple[str, int, int]]]:
    """The words that the first model most often missed, and those that it most often invented."""
    tokenize: Callable[[str], str] = References([""], language).bleu.tokenizer

    def words(text: str) -> Counter[str]:
        # Normalised, so that two encodings of one Urdu word are not listed as a miss and an invention.
        tokens = tokenize(normalise(text, language)).split()
        return Counter(token for token in tokens if any(map(str.isalnum, token)))

    wanted = [words(example.reference) for example in examples]
    written = [words(example.translations[0]) for example in examples]
    return [_unmatched(wanted, written), _unmatched(written, wanted)]


def _unmatched(texts: list[Counter[str]], others: list[Counter[str]]) -> list[tuple[str, int, int]]:
    """The words that most often lack a match in the other text: each with that count and its total."""
    unmatched: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for text, other in zip(texts, others, strict=True):
        unmatched.update(text - other)
        total.update(text)
    ranked = [(word, times, total[word]) for word, times in unmatched.most_common()]
    # Words like "the" lead any count, so the list goes on with those that are usually wrong.
    usually = [(word, times, of) for word, times, of in ranked[_WORDS:] if times >= _USUALLY * of]
    return ranked[:_WORDS] + usually[:_WORDS]
