"""From the options that a user set, and a task's defaults, to one whole method."""

from typing import Any

from seq2seq.errors import flag, require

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
    "n_best": ("beam", "mbr"),
    "samples": ("sample", "stochastic-beam", "mbr"),
    "mirostat": ("sample", "mbr"),
    "exact_cap": ("exact",),
    **dict.fromkeys(_LENGTH, _BEAMS),
    **dict.fromkeys(("top_p", "min_p", "typical", "epsilon", "eta"), _ON_LOG_SCORES),
}


def resolve(user: Options, defaults: Options) -> Options:
    """The rules are listed in docs/decoding.md."""
    default_strategy = _strategy(defaults, "greedy")
    strategy = _strategy(user, default_strategy)
    _refuse_foreign_options(user, strategy)

    inherited: tuple[str, ...] = _ANY_METHOD
    if strategy == default_strategy and not _means_greedy(user, strategy):
        inherited += _SEARCH
        if not user.keys() & {"strategy", "beam", *_SHAPING}:
            inherited += _SHAPING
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
