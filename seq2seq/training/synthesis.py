"""The synthetic pairs of a run: two aligned text files, of which the sources grow batch by batch."""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from tqdm import tqdm

from seq2seq.data.dataset import in_batches
from seq2seq.data.lines import read_lines
from seq2seq.errors import say
from seq2seq.files import replacing
from seq2seq.inference.translator import Translator
from seq2seq.training.folder import SYNTHETIC_FILES
from seq2seq.training.interruptions import CLOCK

_BATCH_CHARACTERS = 50_000


class SyntheticPairs:
    def __init__(self, folder: Path) -> None:
        self.source, self.target = (folder / name for name in SYNTHETIC_FILES)

    def begin(self, targets: Iterable[str]) -> None:
        self._write_targets(targets)
        self.source.write_bytes(b"")

    def translate(self, reverse: Translator, deadline: float | None, on_batch: Callable[[], None]) -> None:
        """Go on from the last whole line. The targets that the deadline leaves no time for are let go."""
        done, total = self._whole_sources(), sum(1 for _ in read_lines(self.target))
        bar = tqdm(desc="Back-translating", total=total, initial=done, unit=" sentences", file=sys.stderr)
        with bar, self.source.open("ab") as file:
            for batch in in_batches(islice(read_lines(self.target), done, None), _BATCH_CHARACTERS):
                if done and deadline and CLOCK.now() > deadline:
                    break
                # Sampled sources help only where the reverse model is strong (Edunov et al. 2018).
                file.write(
                    "".join(f"{text}\n" for text in reverse.translate(batch, strategy="greedy")).encode()
                )
                file.flush()
                done += len(batch)
                bar.update(len(batch))
                on_batch()
        if done < total:
            say(f"The budget left time to back-translate {done:,} of the {total:,} sentences.")
            self._write_targets(islice(read_lines(self.target), done))

    def _write_targets(self, targets: Iterable[str]) -> None:
        with replacing(self.target) as file:
            file.writelines(f"{text}\n".encode() for text in targets)

    def _whole_sources(self) -> int:
        """How many there are, once a line that a kill cut short is removed."""
        count = size = 0
        with self.source.open("a+b") as file:
            file.seek(0)
            for line in file:
                if line.endswith(b"\n"):
                    count, size = count + 1, size + len(line)
            file.truncate(size)
        return count
