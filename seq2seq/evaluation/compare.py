"""Runs a standard set of decoding methods on the same inputs, and measures what each does to the text."""

import math
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import flag, require
from seq2seq.evaluation.metrics import References, distinct, loops, mean_loss, repetition
from seq2seq.inference.base import Output
from seq2seq.inference.config import METHODS
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator

Row = dict[str, Any]

_SHARED_OPTIONS = {"seed", "min_tokens", "max_tokens", "plausibility", "amateur_temperature"}
_FEWEST_DRAWS, _MOST_LINES, _PROMPT_WORDS = 16, 200, 5
_COLUMNS = {
    "method": ("Method", "{}"),
    "chrf": ("chrF", "{:.1f}"),
    "bleu": ("BLEU", "{:.1f}"),
    "repetition": ("Repeats", "{:.1%}"),
    "loops": ("Loops", "{:.1%}"),
    "distinct_2": ("Distinct-2", "{:.2f}"),
    "surprise": ("Bits/token", "{:.2f}"),
    "tokens_per_second": ("Tokens/s", "{:,.0f}"),
    "sample": ("Sample", "{}"),  # last, since right-to-left text disturbs what follows it
}
_SAMPLE_CHARACTERS = 90


def compare_on_pairs(
    model: Translator, sources: list[str], targets: list[str], options: DecodingConfig
) -> list[Row]:
    """A row for the references, and one for each method's translations."""
    references = References(targets, model.tokenizer.target_lang)
    rows = [] if model.amateur else [_row("human text", targets, model.score(sources, targets))]
    for name, outputs, speed in _run_methods(model, sources, options):
        texts = [output.text for output in outputs]
        rows.append(_row(name, texts, outputs) | references.score(texts) | speed)
    return rows


def compare_on_prompts(model: LanguageModel, prompts: list[str], options: DecodingConfig) -> list[Row]:
    """A row for each method's continuations. The row for human text is the model's loss in validation."""
    require(prompts, "There are no prompts to compare on. Check --input.")
    loss = model.members[0].scores.get("loss")
    human = [{"method": "human text (validation)", "surprise": loss / math.log(2)}] if loss else []
    return [*human, *_continuation_rows(model, prompts * math.ceil(_FEWEST_DRAWS / len(prompts)), options)]


def compare_on_text(model: LanguageModel, lines: list[str], options: DecodingConfig) -> list[Row]:
    """A row for each method's continuations of some lines' first words, and one for the true text."""
    long = [words for line in lines if len(words := line.split()) > 2 * _PROMPT_WORDS]
    require(long, f"--compare needs lines of over {2 * _PROMPT_WORDS} words. Give a longer text.")
    chosen = long[:: math.ceil(len(long) / _MOST_LINES)]
    prompts = [" ".join(words[:_PROMPT_WORDS]) for words in chosen]
    if model.amateur:
        return _continuation_rows(model, prompts, options)
    scored = model.score([" ".join(words) for words in chosen])
    starts = map(len, model.tokenizer.encode_target(prompts))
    rests = [
        Output(o.text, o.score, o.tokens[n:], o.log_probs[n:]) for o, n in zip(scored, starts, strict=True)
    ]
    human = _row("human text", _continuations(prompts, rests), rests) | {"sample": scored[0].text}
    return [human, *_continuation_rows(model, prompts, options)]


def _continuation_rows(model: LanguageModel, prompts: list[str], options: DecodingConfig) -> list[Row]:
    return [
        _row(name, _continuations(prompts, outputs), outputs) | speed | {"sample": outputs[0].text}
        for name, outputs, speed in _run_methods(model, prompts, options)
    ]


def _continuations(prompts: list[str], outputs: Sequence[Output]) -> list[str]:
    """The outputs' texts without their prompts, which are not the model's work."""
    pairs = zip(prompts, outputs, strict=True)
    return [" ".join(output.text.split()[len(prompt.split()) :]) for prompt, output in pairs]


def _run_methods(
    model: Translator | LanguageModel, inputs: list[str], options: DecodingConfig
) -> Iterator[tuple[str, list[Output], Row]]:
    """Each method's name, outputs and speed. The default is first, then any that the options describe."""
    shared = {"seed": 1} | {name: value for name, value in options.given().items() if name in _SHARED_OPTIONS}
    chosen = {name: value for name, value in options.given().items() if name not in _SHARED_OPTIONS}
    methods = [{}, *[chosen] * bool(chosen), *METHODS]
    configs = [model.method(**shared, **method) for method in methods]
    model.outputs(inputs[:1], configs[0])  # so that no method is timed for the first call's setting up
    for method, config in zip(methods, tqdm(configs, "Comparing", leave=False, disable=None), strict=True):
        start = time.perf_counter()
        outputs = [best for best, *_ in model.outputs(inputs, config)]
        speed = sum(len(output.tokens) for output in outputs) / (time.perf_counter() - start)
        name = " ".join(f"{flag(option)} {value}" for option, value in method.items())
        yield name or "default", outputs, {"tokens_per_second": speed}


def _row(name: str, texts: list[str], outputs: Sequence[Output]) -> Row:
    return {
        "method": name,
        "repetition": repetition(texts),
        "loops": loops(texts),
        "distinct_2": distinct(texts, 2),
        "surprise": mean_loss(outputs) / math.log(2),
        "sample": texts[0],
    }


def comparison_table(rows: list[Row]) -> str:
    """The rows as Markdown that also reads well in a terminal."""
    titles = {name: title for name, (title, _) in _COLUMNS.items() if any(name in row for row in rows)}
    cells = [[_cell(row, name) for name in titles] for row in rows]
    return tabulate(cells, list(titles.values()), "github", disable_numparse=True) + "\n"


def _cell(row: Row, name: str) -> str:
    text = _COLUMNS[name][1].format(row[name]) if name in row else ""
    if name != "sample":
        return text
    text = text[:_SAMPLE_CHARACTERS] + "…" * (len(text) > _SAMPLE_CHARACTERS)
    return re.sub(r"[\\|*_`<\[&~]", r"\\\g<0>", text)
