"""Expand the grammars in data/starter and data/starter-lm into their training and validation files.

The script knows no English or Urdu: data/README.md describes the format that holds both.
"""

from __future__ import annotations

import argparse
import csv
import random
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

DATA = Path(__file__).resolve().parents[1] / "data"
SEED = 1
TRAIN_PAIRS, VALID_PAIRS = 24_000, 300
TRAIN_BRIEFS, VALID_BRIEFS = 5_200, 200
NO_STOP_RATE, LOWER_CASE_RATE = 1 / 3, 1 / 8
# A derivation whose words are all on course for this many uses is mostly skipped, so rare words catch up.
TARGET_USES, SKIP_RATE = 40, 4 / 5
STOPS = ".?!۔؟"
# The README's example. No pair may contain it, so translating it shows generalisation.
HELD_OUT = "zaid slapped khalid"

PLACEHOLDER = re.compile(r"\{([\w.]+)(?:-(\d))?\}")

Pair = tuple[str, str]


class DeadEnd(Exception):
    """No entry fits a slot, given the choices made before it."""


@dataclass(frozen=True)
class Entry:
    """A word, or a phrase or pattern with slots for other entries. Its fields are templates."""

    classes: frozenset[str]
    fields: dict[str, str]
    weight: float = 1

    @property
    def word(self) -> str | None:
        """What a sentence may not use twice; None for a phrase."""
        return None if "slots" in self.fields else self.fields.get("group", self.fields["en"])


@dataclass
class Node:
    """An entry with its slots filled. The first slot is the head, which lends the fields it lacks."""

    fields: dict[str, str]
    parent: Node | None = None
    slots: dict[str, Node] = field(default_factory=dict)

    def fill(self, template: str) -> str:
        """Replace placeholders, innermost first."""
        found = 1
        while found:
            template, found = PLACEHOLDER.subn(self._replacement, template)
        return template

    def words(self) -> list[str]:
        if not self.slots:
            return [self.fields["en"]]
        return [word for slot in self.slots.values() for word in slot.words()]

    def _replacement(self, match: re.Match[str]) -> str:
        path = match[1].split(".")
        node: Node | None = self
        while node:
            if (value := node._get(path)) is not None:
                return value[: len(value) - int(match[2] or 0)]
            node = node.parent
        raise KeyError(f"nothing defines {match[0]} in {match.string!r}")

    def _get(self, path: list[str]) -> str | None:
        name, *rest = path
        if rest:
            return self.slots[name]._get(rest) if name in self.slots else None
        if name in self.fields:
            return self.fill(self.fields[name])
        return next(iter(self.slots.values()))._get(path) if self.slots else None


Chooser = Callable[[list[Entry]], Entry]


@dataclass
class Grammar:
    """Entries, the fields that all of them can see, and spelling rules for the finished English."""

    entries: list[Entry]
    common: dict[str, str]
    rewrites: list[list[str]]
    _pools: dict[str, list[Entry]] = field(default_factory=dict, init=False)

    @classmethod
    def load(cls, folder: Path) -> Grammar:
        spec = tomllib.loads((folder / "grammar.toml").read_text(encoding="utf-8"))
        paths = [folder / "patterns.tsv", *sorted(folder.glob("lexicon/*.tsv"))]
        tables = {path.stem: read_table(path) for path in paths} | spec["phrases"]
        entries = [make_entry(name, row, spec["forms"]) for name, rows in tables.items() for row in rows]
        return cls(entries, spec["common"], spec["rewrites"])

    def pool(self, query: str) -> list[Entry]:
        """The entries that match a query such as `nouns,fruit|dish,!mass`."""
        if query not in self._pools:
            pool = self.entries
            for term in filter(None, query.split(",")):
                names = term.removeprefix("!").split("|")
                pool = [entry for entry in pool if entry.classes.isdisjoint(names) == term.startswith("!")]
            self._pools[query] = pool
        return self._pools[query]

    def derive(self, choose: Chooser) -> Node:
        """Choose a pattern and fill its slots, or raise DeadEnd."""
        used: set[str] = set()

        def draw(query: str, parent: Node) -> Node:
            pool = self.pool(query)
            if not pool:
                raise DeadEnd(query)
            entry = choose(pool)
            if word := entry.word:
                if word in used:
                    raise DeadEnd(word)
                used.add(word)
            node = Node(entry.fields, parent)
            for slot in entry.fields.get("slots", "").split():
                name, wanted = slot.split("=")
                node.slots[name] = draw(node.fill(wanted), node)
            return node

        return draw("patterns", Node(self.common))

    def sample(self, rng: random.Random) -> Iterator[Node]:
        """Random derivations, without end."""
        while True:
            try:
                yield self.derive(lambda pool: rng.choices(pool, [entry.weight for entry in pool])[0])
            except DeadEnd:
                continue

    def english(self, node: Node) -> str:
        text = close_gaps(node.fill("{en}"))
        for pattern, replacement in self.rewrites:
            text = re.sub(pattern, replacement, text)
        return re.sub(r"(?:^|\. )[a-z]", lambda match: match[0].upper(), text)

    def pair(self, node: Node) -> Pair:
        return self.english(node), close_gaps(node.fill("{ur}"))


def read_table(path: Path) -> list[dict[str, str]]:
    """The rows of a TSV file, less their empty cells."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [{column: cell for column, cell in row.items() if cell} for row in rows]


def make_entry(table: str, row: dict[str, str], forms: dict[str, dict[str, str]]) -> Entry:
    """Lay a row over its table's form and the forms that it is `like`; later ones win."""
    fields = dict(forms.get(table, {}))
    for name in (fields.get("like", "") + " " + row.get("like", "")).split():
        fields |= forms[name]
    fields |= row
    classes = f"{table} {row.get('kind', '')} {row.get('classes', '')}".split()
    return Entry(frozenset(classes), fields, float(row.get("weight", 1)))


def close_gaps(text: str) -> str:
    """Remove the spaces that empty fields leave."""
    return re.sub(f" (?=[{STOPS},،])", "", " ".join(text.split()))


def plain(english: str) -> str:
    """A sentence without its case and final stop."""
    return english.lower().rstrip(STOPS)


def as_typed(pair: Pair, *, no_stop: bool, lower_case: bool) -> Pair:
    english, urdu = pair
    if no_stop:
        english, urdu = english.rstrip(STOPS), urdu.rstrip(STOPS)
    return english.lower() if lower_case else english, urdu


def new_pairs(grammar: Grammar, rng: random.Random, known: list[Pair]) -> Iterator[Pair]:
    """Pairs whose English is new in any case or punctuation."""
    seen = {plain(english): urdu.rstrip(STOPS) for english, urdu in known}
    uses: Counter[str] = Counter()
    for node in grammar.sample(rng):
        words = node.words()
        due = TARGET_USES * len(seen) / TRAIN_PAIRS
        if all(uses[word] >= due for word in words) and rng.random() < SKIP_RATE:
            continue
        english, urdu = grammar.pair(node)
        key, translation = plain(english), urdu.rstrip(STOPS)
        if seen.get(key, translation) != translation:
            raise ValueError(f"{english!r} has two translations: {seen[key]} / {translation}")
        if key not in seen and HELD_OUT not in key:
            seen[key] = translation
            uses.update(words)
            no_stop, lower_case = rng.random() < NO_STOP_RATE, rng.random() < LOWER_CASE_RATE
            yield as_typed((english, urdu), no_stop=no_stop, lower_case=lower_case)


def build_pairs(folder: Path) -> dict[str, list[str]]:
    """The lines of the translator's files, by file name."""
    rng = random.Random(SEED)
    written = [(row["en"], row["ur"]) for row in read_table(folder / "sentences.tsv")]
    # No pattern backs these up, so each is shown in every way that it may be typed.
    train = [
        as_typed(pair, no_stop=no_stop, lower_case=lower_case)
        for pair in written
        for no_stop in (False, True)
        for lower_case in (False, True)
    ]
    expanded = list(
        islice(new_pairs(Grammar.load(folder), rng, written), TRAIN_PAIRS + VALID_PAIRS - len(train))
    )
    rng.shuffle(expanded)
    valid = expanded[:VALID_PAIRS]
    train += expanded[VALID_PAIRS:]
    rng.shuffle(train)
    return {
        f"{split}.{language}": [pair[side] for pair in pairs]
        for split, pairs in (("train", train), ("valid", valid))
        for side, language in enumerate(("en", "ur"))
    }


def build_briefs(folder: Path) -> dict[str, list[str]]:
    """The lines of the language model's files, by file name."""
    grammar, rng = Grammar.load(folder), random.Random(SEED)
    nodes = grammar.sample(rng)
    distinct: dict[str, None] = {}
    while len(distinct) < TRAIN_BRIEFS + VALID_BRIEFS:
        distinct[grammar.english(next(nodes))] = None
    briefs = list(distinct)
    rng.shuffle(briefs)
    return {"train.txt": briefs[VALID_BRIEFS:], "valid.txt": briefs[:VALID_BRIEFS]}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    for folder, build in ((DATA / "starter", build_pairs), (DATA / "starter-lm", build_briefs)):
        for name, lines in build(folder).items():
            (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8", newline="\n")
            print(f"{folder / name}: {len(lines):,} lines")


if __name__ == "__main__":
    main()
