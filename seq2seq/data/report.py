"""What was read, what was dropped and why."""

from dataclasses import dataclass, field

_EXAMPLES = 3


@dataclass
class Tally:
    """The fate of the lines of the training set or of the validation set."""

    read: int = 0
    used: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    """How many were dropped for each reason."""
    places: dict[str, list[list[int]]] = field(default_factory=dict)
    """The first few of them, as [number of the input, line]."""

    def drop(self, reason: str, origin: int, line: int) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + 1
        if self.dropped[reason] <= _EXAMPLES:
            self.places.setdefault(reason, []).append([origin, line])

    def describe_drops(self, names: list[str]) -> list[str]:
        described = []
        for reason, count in self.dropped.items():
            lines: dict[str, list[str]] = {}
            for origin, line in self.places[reason]:
                lines.setdefault(names[origin], []).append(str(line))
            where = "; ".join(
                f"{name}, line{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
                for name, numbers in lines.items()
            )
            described.append(f"  dropped {count:,} {reason}: {where}{', ...' * (count > _EXAMPLES)}")
        return described


@dataclass
class Report:
    """Its `str()` is what a run prints before it trains."""

    names: list[str]
    """The inputs as the user named them. They are not cached, since the same text may go by other names."""
    unit: str
    train: Tally = field(default_factory=Tally)
    valid: Tally = field(default_factory=Tally)
    synthetic: Tally = field(default_factory=Tally)
    target_characters: int = 0
    """In the real targets."""
    overlap: int = 0
    """How many validation examples are in the training set too. Pairs are compared by their sources."""
    columns: list[str] = field(default_factory=list)
    """For each input that is a table, which columns were read."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        origin = f"{self.valid.read:,} read" if self.valid.read else "held out from the training text"
        synthetic = f"Synthetic: {self.synthetic.used:,} pairs ({self.synthetic.read:,} read)"
        return "\n".join(
            [
                *(f"{name}: {read}" for name, read in zip(self.names, self.columns, strict=True) if read),
                f"Training: {self.train.used:,} {self.unit} ({self.train.read:,} read)",
                *self.train.describe_drops(self.names),
                *[synthetic] * bool(self.synthetic.read),
                *self.synthetic.describe_drops(self.names),
                f"Validation: {self.valid.used:,} {self.unit} ({origin}), {self.overlap:,} also in training",
                *self.valid.describe_drops(self.names),
                *self.notes,
            ]
        )
