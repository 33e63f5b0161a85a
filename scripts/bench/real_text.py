"""How an English-Urdu model does on text as people type it.

    python scripts/bench/real_text.py MODEL valid.en valid.ur --sets A.en A.ur B.en B.ur --names names.tsv

The first pair of files is also translated in capitals, in Title Case, without final stops, with a slip in
each sentence, and with a glossary of the reference's own terms.
"""

import argparse
import random
import re
from pathlib import Path
from typing import Any

import sacrebleu

import seq2seq

FRAMES = ["I met {} yesterday.", "{} is very happy.", "We sent a letter to {}.", "Do you know {}?"]
ENGLISH_NEGATION = re.compile(r"\b(not|no|never|cannot|nothing|nobody|none|neither|nor)\b|n['’]t\b", re.I)
URDU_NEGATION = re.compile(r"\b(نہیں|نہ|مت|نا)\b")


def lines(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").removesuffix("\n").split("\n")


def chrf(outputs: list[str], references: list[str]) -> str:
    return f"{sacrebleu.corpus_chrf(outputs, [references]).score:.1f}"


def share(hits: list[Any]) -> str:
    return f"{sum(map(bool, hits)) / len(hits):.1%} of {len(hits):,}"


def slipped(text: str, chance: random.Random) -> str:
    """One letter inside a word is left out, doubled, swapped with the next or replaced by any other."""
    places = [found.start() for found in re.finditer("(?<=[A-Za-z])[a-z](?=[a-z])", text)]
    if not places:
        return text
    at = chance.choice(places)
    a, b, other = text[at], text[at + 1], chance.choice("abcdefghijklmnopqrstuvwxyz")
    return text[:at] + chance.choice((b, a + a + b, b + a, other + b)) + text[at + 2 :]


def own_terms(source: str, reference: str, terms: dict[str, list[str]]) -> dict[str, str]:
    words = [word for word in re.findall("[a-z]{5,}", source.lower()) if word in terms]
    return {word: term for word in words for term in terms[word] if f" {term} " in f" {reference} "}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--sets", nargs="*", default=[])
    parser.add_argument("--names", help="a table of names that the model never saw, under a header")
    parser.add_argument("--terms", help="a table of words, from which the references' terms are picked")
    options = parser.parse_args()
    model: Any = seq2seq.load(options.model)
    files = [options.source, options.target, *options.sets]

    negations = []
    for source_file, target_file in zip(files[::2], files[1::2], strict=True):
        sources, references = lines(source_file), lines(target_file)
        outputs = model.translate(sources)
        latin = share([re.search("[A-Za-z]", output) for output in outputs])
        print(f"{Path(source_file).name}: chrF {chrf(outputs, references)}; Latin letters in {latin}")
        negations += [
            URDU_NEGATION.search(output)
            for source, reference, output in zip(sources, references, outputs, strict=True)
            if ENGLISH_NEGATION.search(source) and URDU_NEGATION.search(reference)
        ]
    print(f"negations kept: {share(negations)}")

    sources, references, chance = lines(options.source), lines(options.target), random.Random(1)
    for name, typed in {
        "capitals": [source.upper() for source in sources],
        "Title Case": [re.sub(r"(?<!\S)[a-z]", lambda first: first[0].upper(), source) for source in sources],
        "no final stop": [source.rstrip(".?!") for source in sources],
        "one slip": [slipped(source, chance) for source in sources],
    }.items():
        print(f"{name}: chrF {chrf(model.translate(typed), references)}")

    if options.terms:
        terms: dict[str, list[str]] = {}
        for word, term in (line.split("\t") for line in lines(options.terms)):
            terms.setdefault(word.lower(), []).append(term)
        rows = [
            (*pair, own) for pair in zip(sources, references, strict=True) if (own := own_terms(*pair, terms))
        ]
        rows = rows[:300]
        plain = model.translate([source for source, _, _ in rows])
        forced = [model.translate(source, glossary=own) for source, _, own in rows]
        wanted = [reference for _, reference, _ in rows]
        print(f"{len(rows)} with terms: chrF {chrf(plain, wanted)} plain, {chrf(forced, wanted)} forced")

    if options.names:
        names = [line.split("\t") for line in lines(options.names)[1:]]
        outputs = model.translate([FRAMES[i % len(FRAMES)].format(name) for i, (name, _) in enumerate(names)])
        known = {
            word for frame in FRAMES for word in re.findall(r"\w+", model.translate(frame.format("him")))
        }
        spelled = [model.tokenizer.normalise_target(name) for _, name in names]
        exact = [
            re.search(rf"\b{re.escape(name)}\b", out) for name, out in zip(spelled, outputs, strict=True)
        ]
        dropped = [set(re.findall(r"\w+", output)) <= known for output in outputs]
        print(f"names: {share(exact)} spelled exactly; {share(dropped)} add no word to their frame")


if __name__ == "__main__":
    main()
