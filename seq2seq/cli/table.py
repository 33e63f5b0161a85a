"""The comparison of decoding methods, as a Markdown table that also reads well in a terminal."""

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


def comparison(rows: list[dict[str, Any]], as_json: bool) -> str:
    if as_json:
        return "".join(map(json_line, rows))
    names = [name for name in _COLUMNS if any(name in row for row in rows)]
    table = [[_COLUMNS[name][0] for name in names], *([_cell(row, name) for name in names] for row in rows)]
    widths = [max(len(line[i]) for line in table) for i in range(len(names) - 1)] + [len("Sample")]
    table.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in table)


def _cell(row: dict[str, Any], name: str) -> str:
    text = _COLUMNS[name][1].format(row[name]) if name in row else ""
    if name != "sample":
        return text
    text = text[:_SAMPLE_CHARACTERS] + "…" * (len(text) > _SAMPLE_CHARACTERS)
    return re.sub(r"[\\|*_`<\[&~]", r"\\\g<0>", text)
