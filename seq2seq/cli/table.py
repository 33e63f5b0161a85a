"""Scores and comparisons as text. The tables are Markdown that also reads well in a terminal."""

import re
from typing import Any

from seq2seq.cli.streams import json_line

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


def score_list(scores: dict[str, Any]) -> str:
    """A line for each measure, with its signature if it has one."""
    measures = {name: value for name, value in scores.items() if isinstance(value, float)}
    lines = (
        f"{name:16} {value:9.3f}  {scores.get(f'{name}_signature', '')}" for name, value in measures.items()
    )
    return "".join(line.rstrip() + "\n" for line in lines)


def comparison(rows: list[dict[str, Any]], as_json: bool) -> str:
    """A row for each decoding method."""
    if as_json:
        return "".join(map(json_line, rows))
    names = [name for name in _COLUMNS if any(name in row for row in rows)]
    table = [[_COLUMNS[name][0] for name in names], *([_cell(row, name) for name in names] for row in rows)]
    return _markdown(table)


def bootstrap_table(results: dict[str, Any], model: str, against: str) -> str:
    """A paired bootstrap's results, and what they mean."""
    names, rows, verdicts = {"model": model, "against": against}, [], []
    for metric, test in results.items():
        title, gap = _COLUMNS[metric][0], abs(test["model"] - test["against"])
        scores = (f"{test[side]:.2f} ± {test[f'{side}_ci']:.2f}" for side in names)
        rows.append([title, *scores, f"{test['p_value']:.3f}"])
        verdicts.append(
            f"{title}: {names[test['better']]} is better by {gap:.2f}, unlikely to be chance (p < 0.05)."
            if test["better"]
            else f"{title}: the difference of {gap:.2f} could be chance, so neither is shown to be better."
        )
    note = "± is a 95% interval. Chance here is the choice of test sentences, not of a training's seed."
    signatures = (f"{_COLUMNS[metric][0]}: {test['signature']}" for metric, test in results.items())
    return "\n".join(
        [_markdown([["", model, against, "p-value"], *rows]), *verdicts, note, "", *signatures, ""]
    )


def _markdown(table: list[list[str]]) -> str:
    """The first row is the head. The last column is not padded."""
    widths = [max(len(line[i]) for line in table) for i in range(len(table[0]) - 1)] + [len(table[0][-1])]
    lines = [table[0], ["-" * width for width in widths], *table[1:]]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def _cell(row: dict[str, Any], name: str) -> str:
    text = _COLUMNS[name][1].format(row[name]) if name in row else ""
    if name != "sample":
        return text
    text = text[:_SAMPLE_CHARACTERS] + "…" * (len(text) > _SAMPLE_CHARACTERS)
    return re.sub(r"[\\|*_`<\[&~]", r"\\\g<0>", text)
