"""The options of decoding, and how they combine into one method. Imports no torch, so `--help` is fast."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from seq2seq.errors import flag, require
from seq2seq.options import check_fields, number

StrategyName = Literal["greedy", "sample", "beam", "contrastive", "stochastic-beam", "mbr", "exact"]
LengthPenalty = Literal["none", "power", "gnmt"]
Similarity = Literal["states", "embeddings"]

MAX_WIDTH = 1024
MAX_ROWS = 16_384
MAX_TOKENS = 100_000
EXACT_ROWS = 64  # prefixes that exact search extends at once

Options = dict[str, Any]

TRUNCATIONS = ("top_k", "top_p", "min_p", "typical", "epsilon", "eta", "mirostat")
AMATEUR_OPTIONS = ("plausibility", "amateur_temperature")
_SHAPING = ("temperature", *TRUNCATIONS, "mirostat_rate", "degeneration_penalty", "degeneration_on")
_SEARCH = ("beam", "n_best", "samples", "no_repeat_ngram", "repetition_penalty", "exact_cap")
_ANY_METHOD = ("min_tokens", "max_tokens", "seed")
_LENGTH = ("length_penalty", "length_alpha")

_BEAMS = ("beam", "stochastic-beam", "exact")
_ON_LOG_SCORES = ("greedy", "sample", "mbr", *_BEAMS)
STRATEGIES_THAT_TAKE = {
    "beam": _BEAMS,
    "beam_margin": ("beam",),
    "n_best": ("beam", "mbr"),
    "samples": ("sample", "stochastic-beam", "mbr"),
    "mirostat": ("sample", "mbr"),
    "exact_cap": ("exact",),
    **dict.fromkeys(_LENGTH, _BEAMS),
    **dict.fromkeys(("top_p", "min_p", "typical", "epsilon", "eta"), _ON_LOG_SCORES),
}


@dataclass(frozen=True)
class DecodingConfig:
    """How to choose the output. What is left unset follows from the rest, or from the task's default."""

    strategy: StrategyName | None = None
    """How tokens are chosen. Unset, it follows from the other options."""
    beam: int | None = number(None, 1, MAX_WIDTH)
    """Paths kept at each step. 1 is greedy."""
    beam_margin: float | None = number(None, 0.0, 1000.0)
    """Drop a path whose log-probability trails the best path's by this much. 0 drops none."""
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


def resolve(user: Options, defaults: Options) -> Options:
    """One whole method, from a user's options and a task's defaults. docs/decoding.md lists the rules."""
    default_strategy = _strategy(defaults, "greedy")
    strategy = _strategy(user, default_strategy)
    _refuse_foreign_options(user, strategy)

    inherited: tuple[str, ...] = _ANY_METHOD
    if strategy == default_strategy and not _means_greedy(user, strategy):
        inherited += _SEARCH
        if not user.keys() & {"strategy", "beam", *_SHAPING}:
            inherited += _SHAPING
        if user.get("n_best", 1) == 1 and user.get("beam", 0) <= defaults.get("beam", 0):
            inherited += ("beam_margin",)  # whoever asks for more paths wants those that trail
    options = {name: defaults[name] for name in inherited if name in defaults} | user
    if "n_best" in user and "beam" not in user and strategy == "beam":
        options["beam"] = max(options.get("beam", 5), user["n_best"])
    options["strategy"] = strategy
    options = _usual_values(options) | options
    options |= _length_penalty(user, defaults if strategy in ("beam", default_strategy) else {})
    _refuse_contradictions(options)
    return _simplified(options)


def _strategy(options: Options, default: str) -> str:
    """The strategy that the options name or imply."""
    named, beam, given = options.get("strategy"), options.get("beam"), options.keys()
    several_samples = options.get("samples", 1) > 1
    if named:
        return "stochastic-beam" if named == "sample" and beam not in (None, 1) else named
    if beam or options.get("n_best", 1) > 1 or given & set(_LENGTH):
        return "stochastic-beam" if several_samples else "beam"
    if several_samples or given & {"temperature", *TRUNCATIONS} - {"top_k"}:
        return "sample"
    if "degeneration_penalty" in given:
        return "contrastive"
    return "sample" if "top_k" in given else default


def _means_greedy(options: Options, strategy: str) -> bool:
    return options.get("temperature") == 0 or (strategy == "beam" and options.get("beam") == 1)


def _usual_values(options: Options) -> Options:
    """What the method needs, for when neither the user nor the task has said."""
    strategy = options["strategy"]
    usual: Options = {}
    if strategy in ("beam", "exact"):
        usual["beam"] = 5
    if strategy == "stochastic-beam":
        usual["beam"] = options.get("samples", 5)
    if strategy == "exact":
        usual["exact_cap"] = 20_000
    if strategy == "mbr":
        usual["samples"] = max(32, options.get("n_best", 1))
        if not options.keys() & set(TRUNCATIONS):
            usual["epsilon"] = 0.02
    if strategy == "contrastive":
        usual["degeneration_penalty"] = 0.6
    if (usual | options).get("degeneration_penalty"):
        usual |= {"top_k": 5, "degeneration_on": "states"}
    if "mirostat" in options:
        usual["mirostat_rate"] = 0.1
    return usual


def _length_penalty(user: Options, defaults: Options) -> Options:
    """The kind and its exponent, of which either may be given alone."""
    default_kind = defaults.get("length_penalty", "power" if "length_alpha" in defaults else "none")
    implied_kind = "power" if "length_alpha" in user and default_kind == "none" else default_kind
    kind = user.get("length_penalty", implied_kind)
    if kind == "none":
        require(not user.get("length_alpha"), "--length-alpha needs --length-penalty power or gnmt.")
        return {}
    default_alpha = defaults.get("length_alpha", 1.0) if kind == default_kind else 1.0
    return {"length_penalty": kind, "length_alpha": user.get("length_alpha", default_alpha)}


def _refuse_foreign_options(user: Options, strategy: str) -> None:
    for name, strategies in STRATEGIES_THAT_TAKE.items():
        just_one = name in ("beam", "n_best", "samples") and user.get(name) == 1
        require(
            name not in user or strategy in strategies or just_one,
            f"{flag(name)} has no meaning for the {strategy} strategy. "
            f"Leave it out, or use --strategy {' or '.join(strategies)}.",
        )


def _refuse_contradictions(options: Options) -> None:
    strategy, get = options["strategy"], options.get
    for setting, owner in (("mirostat_rate", "mirostat"), ("degeneration_on", "degeneration_penalty")):
        require(setting not in options or owner in options, f"{flag(setting)} needs {flag(owner)}.")
    pool = "beam" if strategy in _BEAMS else "samples"
    for fewer, more in (("n_best", pool), ("samples", pool), ("min_tokens", "max_tokens")):
        require(
            fewer not in options or more not in options or options[fewer] <= options[more],
            f"{flag(fewer)} {get(fewer)} is more than {flag(more)} {get(more)}. Raise {flag(more)}.",
        )
    require(
        get("temperature") != 0
        or (strategy in ("greedy", "sample", "beam") and get(pool, 1) == 1 and "mirostat" not in options),
        "--temperature 0 means greedy, which follows one path and draws nothing. "
        "Raise it, or leave out the strategy, --beam, --samples and --mirostat.",
    )
    require(
        get("degeneration_penalty") != 1 or strategy == "contrastive",
        "--degeneration-penalty 1 leaves no weight for the model. Lower it, or use --strategy contrastive.",
    )
    require(
        strategy != "exact"
        or (get("temperature", 1) == 1 <= get("repetition_penalty", 1) and not get("degeneration_penalty")),
        "Exact search takes nothing that can raise a score. "
        "Leave out --temperature, --degeneration-penalty and a --repetition-penalty below 1.",
    )


def _simplified(options: Options) -> Options:
    """Call greedy search by its name, and drop what the strategy does not read."""
    strategy = "greedy" if _means_greedy(options, options["strategy"]) else options["strategy"]
    if options.get("temperature") == 0:
        del options["temperature"]
    read = {name for name in options if strategy in STRATEGIES_THAT_TAKE.get(name, (strategy,))}
    return {name: options[name] for name in read} | {"strategy": strategy}
