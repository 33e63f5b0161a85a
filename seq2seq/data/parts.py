"""The parts of a training set, and their encoding. A tag before the source tells a model which it has.

The real pairs have no tag and come first. After them come the same pairs turned round, or else synthetic
pairs, with the real ones repeated so as not to be drowned.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from seq2seq.data.examples import SequenceFile
from seq2seq.data.report import Report
from seq2seq.data.splits import TrainingText
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.tokens import EOS, SOS

# Neither id occurs in a text's tokens, and every kind of vocabulary has both.
TURNED_TAG, SYNTHETIC_TAG = (SOS,), (EOS,)

_SYNTHETIC_PER_REAL = 2
"""The real pairs are repeated until the synthetic ones have at most this many times their text."""
_BATCH_CHARACTERS = 500_000


class Part(NamedTuple):
    pairs: Iterable[tuple[str, str]]
    """Normalised, and readable more than once."""
    tag: tuple[int, ...] = ()


def training_parts(real: TrainingText, synthetic: TrainingText, both: bool, report: Report) -> list[Part]:
    if both:
        report.notes.append("Both directions: each training pair is also used turned round")
        return [Part(real), Part(real, TURNED_TAG)]
    if not report.synthetic.used:
        return [Part(real)]
    repeats = math.ceil(synthetic.characters / (_SYNTHETIC_PER_REAL * real.characters))
    share = repeats * real.characters / (repeats * real.characters + synthetic.characters)
    often = f"{repeats} times" if repeats > 1 else "once"
    report.notes.append(f"Each real pair is used {often} an epoch, which makes {share:.0%} of the text real")
    return [*[Part(real)] * repeats, Part(synthetic, SYNTHETIC_TAG)]


def encode(
    parts: Sequence[Part], sides: tuple[str, ...], tokenizer: Tokenizer, stem: Path
) -> list[SequenceFile]:
    files = [SequenceFile(stem.with_suffix(f".{side}"), tokenizer.size) for side in sides]
    for side, file in zip(sides, files, strict=True):
        file.write(rows for part in parts for rows in _encoded(part, side == "target", tokenizer))
    return files


def _encoded(part: Part, is_target: bool, tokenizer: Tokenizer) -> Iterator[list[list[int]]]:
    column = is_target != (part.tag == TURNED_TAG)
    for batch in in_batches((pair[column] for pair in part.pairs), _BATCH_CHARACTERS):
        rows = tokenizer.encode_normalised(batch, as_output=is_target)
        yield [[*part.tag, *row] for row in rows] if part.tag and not is_target else rows


def in_batches(texts: Iterable[str], most_characters: int) -> Iterator[list[str]]:
    batch, characters = [], 0
    for text in texts:
        batch.append(text)
        characters += len(text)
        if characters >= most_characters:
            yield batch
            batch, characters = [], 0
    if batch:
        yield batch
