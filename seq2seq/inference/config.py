"""How to run a trained model, and what each task decodes with by default."""

from dataclasses import dataclass
from typing import Literal

from seq2seq.decoding.config import DecodingConfig
from seq2seq.options import check_fields, number

TRANSLATING = DecodingConfig(strategy="beam", beam=5, length_penalty="power", length_alpha=1.2)
GENERATING = DecodingConfig(strategy="sample", temperature=0.8, top_p=0.9)


@dataclass(frozen=True)
class RuntimeConfig:
    """Where and how the model runs."""

    device: str = "auto"
    """auto (CUDA if there is one, else the CPU), cpu, cuda or mps."""
    precision: Literal["auto", "int8", "float32"] = "auto"
    """The weights' format while decoding. auto is int8 on a CPU that is fast at it, else float32."""
    threads: int | None = number(None, 1, 1024)
    """CPU threads. By default, one for each core."""
    to: str | None = None
    """The language to translate into. By default a two-way model finds each line's direction."""
    cell: str | None = None
    """FILE.py:CLASS, for a model that was trained with your own cell."""
    attention_type: str | None = None
    """FILE.py:CLASS, for a model that was trained with your own attention."""

    def __post_init__(self) -> None:
        check_fields(self)
