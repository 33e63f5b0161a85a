"""How to run a trained model, and what each task decodes with by default."""

from dataclasses import dataclass
from typing import Any, Literal

from seq2seq.decoding.config import DecodingConfig
from seq2seq.options import check_fields, number

TRANSLATING = DecodingConfig(strategy="beam", beam=5, length_penalty="power", length_alpha=1.2)
GENERATING = DecodingConfig(strategy="sample", temperature=0.8, top_p=0.9)
METHODS: list[dict[str, Any]] = [
    {"strategy": "greedy"},
    {"beam": 5, "no_repeat_ngram": 0},
    {"beam": 5, "no_repeat_ngram": 4},
    {"beam": 5, "top_k": 5, "degeneration_penalty": 0.2},
    {"strategy": "contrastive", "degeneration_penalty": 0.3},
    {"strategy": "contrastive", "degeneration_penalty": 0.9},
    {"temperature": 0.3},
    {"temperature": 0.7},
    {"temperature": 1.0},
    {"temperature": 1.5},
    {"top_k": 40},
    {"top_p": 0.9},
    {"min_p": 0.05},
    {"typical": 0.9},
    {"epsilon": 0.001},
    {"eta": 0.002},
    {"mirostat": 3.0},
    {"strategy": "stochastic-beam"},
    {"strategy": "mbr"},
]
"""The standard set that --compare runs and the page offers."""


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
