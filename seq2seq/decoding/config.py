"""The options of decoding and their ranges. Imports no torch, so that `--help` is fast."""

from dataclasses import dataclass, fields
from typing import Literal

from seq2seq.decoding.resolving import resolve
from seq2seq.errors import require
from seq2seq.options import check_fields, number

StrategyName = Literal["greedy", "sample", "beam", "contrastive", "stochastic-beam", "mbr", "exact"]
LengthPenalty = Literal["none", "power", "gnmt"]
Similarity = Literal["states", "embeddings"]

MAX_WIDTH = 1024
MAX_ROWS = 16_384
MAX_TOKENS = 100_000
EXACT_ROWS = 64  # prefixes that exact search extends at once


@dataclass(frozen=True)
class DecodingConfig:
    """How to choose the output. What is left unset follows from the rest, or from the task's default."""

    strategy: StrategyName | None = None
    """How tokens are chosen. Unset, it follows from the other options."""
    beam: int | None = number(None, 1, MAX_WIDTH)
    """Paths kept at each step. 1 is greedy."""
    n_best: int | None = number(None, 1, MAX_WIDTH)
    """Outputs per input under beam and mbr."""
    samples: int | None = number(None, 1, MAX_WIDTH)
    """Outputs per input under sample and stochastic-beam; the size of the pool under mbr."""
    length_penalty: LengthPenalty | None = None
    """What divides a path's log-probability: 1, length^alpha, or ((5 + length) / 6)^alpha."""
    length_alpha: float | None = number(None, -10.0, 10.0)
    """The length penalty's exponent. Higher favours longer outputs."""
    temperature: float | None = number(None, 0.0, 1000.0)
    """Divides the logits: below 1 is safer, above 1 more varied, 0 is greedy."""
    top_k: int | None = number(None, 1, 2**31 - 1)
    """Keep the k most probable tokens."""
    top_p: float | None = number(None, 0.0, 1.0, above=True)
    """Keep the fewest most probable tokens that hold this mass (usually 0.9)."""
    min_p: float | None = number(None, 0.0, 1.0)
    """Keep tokens with at least this share of the best token's probability (usually 0.05)."""
    typical: float | None = number(None, 0.0, 1.0, above=True)
    """Keep this mass of the tokens whose surprise is nearest the entropy (usually 0.9)."""
    epsilon: float | None = number(None, 0.0, 1.0)
    """Keep tokens at least this probable (usually 0.0003)."""
    eta: float | None = number(None, 0.0, 1.0)
    """Like epsilon, with a lower bar where the entropy is high (usually 0.0003 to 0.002)."""
    mirostat: float | None = number(None, 0.0, 100.0, above=True)
    """Steer sampling to this mean surprise, in bits per token (usually 3 to 5)."""
    mirostat_rate: float | None = number(None, 0.0, 10.0)
    """How fast mirostat corrects itself (0.1 if unset)."""
    degeneration_penalty: float | None = number(None, 0.0, 1.0)
    """Among the top k, the weight against tokens that resemble earlier ones (usually 0.1 to 0.6)."""
    degeneration_on: Similarity | None = None
    """What the degeneration penalty compares: decoder states (if unset) or token embeddings."""
    repetition_penalty: float | None = number(None, 0.0, 1000.0, above=True)
    """Multiplies the log-probability of tokens already used. Above 1 discourages them."""
    no_repeat_ngram: int | None = number(None, 0, MAX_TOKENS)
    """Never repeat a run of this many tokens. 0 allows any."""
    min_tokens: int | None = number(None, 0, MAX_TOKENS)
    """The fewest new tokens in an output."""
    max_tokens: int | None = number(None, 1, MAX_TOKENS)
    """The most new tokens in an output."""
    seed: int | None = number(None, 0, 2**64 - 1)
    """The same seed gives the same samples."""
    exact_cap: int | None = number(None, 1, 10**9)
    """Prefixes that exact search may extend per input before it gives up the proof (20,000 if unset)."""
    plausibility: float | None = number(None, 0.0, 1.0, above=True)
    """With an amateur: keep tokens with this share of the expert's best probability (0.1 if unset)."""
    amateur_temperature: float | None = number(None, 0.001, 1000.0)
    """With an amateur: the temperature of its distribution (0.5 if unset)."""

    def __post_init__(self) -> None:
        check_fields(self)

    def given(self) -> dict[str, object]:
        """The options that are set."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}

    def resolved(self, defaults: "DecodingConfig") -> "DecodingConfig":
        """Settle the strategy and what it needs, given the task's default method."""
        config = DecodingConfig(**resolve(self.given(), defaults.given()))
        require(
            config.width <= MAX_ROWS,
            f"The degeneration penalty would try {config.width:,} candidates per input at each step, and "
            f"the limit is {MAX_ROWS:,}. Lower --top-k, --beam or --samples.",
        )
        return config

    @property
    def paths(self) -> int:
        """The paths that one input follows side by side."""
        return self.beam or self.samples or 1

    @property
    def outputs(self) -> int:
        """The outputs that one input gets."""
        return self.n_best or (self.strategy != "mbr" and self.samples) or 1

    @property
    def width(self) -> int:
        """The most rows that one input takes at once."""
        if self.strategy == "exact":
            return max(self.paths, EXACT_ROWS)
        return self.paths * (self.top_k or 1) if self.degeneration_penalty else self.paths

    @property
    def streams(self) -> bool:
        """Whether each token is final as soon as it is chosen."""
        return self.strategy in ("greedy", "contrastive", "sample") and self.paths == 1
