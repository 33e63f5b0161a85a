"""What the model writes at a validation, for the terminal and for TensorBoard."""

from dataclasses import dataclass, field

from PIL.Image import Image

from seq2seq.inference.inspect import alignment
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Sentence, Translator, joined
from seq2seq.training.dashboard.attention_map import attention_map
from seq2seq.training.dashboard.markup import table

_PRINTED, _TABULATED, _MAPPED = 3, 10, 3
_MAPPED_WORDS = 7  # enough to show reordering, and few enough to read on TensorBoard's small cards
_COLUMNS = "source", "reference", "output"

Pages = dict[str, Image | str]
"""Pictures and HTML, by their names in TensorBoard."""


@dataclass
class Samples:
    """Every validation takes the same sources or the same seed, so that what changes is the model."""

    lines: list[str] = field(default_factory=list)
    """For the terminal."""
    pages: Pages = field(default_factory=dict)

    def add_writing(self, model: LanguageModel) -> None:
        self.lines += model.generate(samples=_PRINTED, max_tokens=60, seed=0)
        self.pages["samples"] = table(["sample"], ([line] for line in self.lines))

    def add_translations(
        self,
        way: Translator,
        sources: list[str],
        targets: list[str],
        found: list[list[Sentence]],
        suffix: str,
    ) -> None:
        """`found` holds the translations of the sources, and `suffix` ends the names of their pages."""
        outputs = [joined(line)[0].text for line in found[:_TABULATED]]
        rows = list(zip(sources, targets, outputs, strict=False))
        for row in rows[:_PRINTED]:
            self.lines += [f"{name + ':':10} {text}" for name, text in zip(_COLUMNS, row, strict=True)]
        self.pages[f"samples{suffix}"] = table(_COLUMNS, rows)
        if way.info.model.attention:
            by_fit = sorted(zip(sources, found, strict=True), key=lambda pair: _misfit(*pair))
            for number, sentence in enumerate((line[0] for _, line in by_fit[:_MAPPED] if line), 1):
                self.pages[f"attention{suffix}/{number}"] = attention_map(alignment(way, sentence))


def _misfit(source: str, line: list[Sentence]) -> tuple[bool, int]:
    return len(line) != 1, abs(len(source.split()) - _MAPPED_WORDS)
