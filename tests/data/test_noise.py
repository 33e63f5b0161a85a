"""Noise and repeats, in a made-up language whose words each have one translation."""

import random
import string

import pytest


class Language:
    def __init__(self):
        self.draw = random.Random(0)
        self.words = [
            ["".join(self.draw.choices(string.ascii_lowercase, k=5)) for _ in "stx"] for _ in range(300)
        ]

    def sentence(self):
        """A source, its translation, and its translation into a third language."""
        words = self.draw.choices(self.words, [1 / n for n in range(2, 302)], k=self.draw.randint(8, 20))
        sides = [list(side) for side in zip(*words, strict=True)]
        sides[1] += self.draw.choices(["la", "de", "ko"], k=self.draw.randint(0, 2))
        return [" ".join(side) + "." for side in sides]

    def pairs(self, count):
        return [tuple(self.sentence()[:2]) for _ in range(count)]

    def reworded(self, pair):
        sides = [text.split() for text in pair]
        for side, words in enumerate(sides):
            for place in self.draw.sample(range(len(words) - 1), self.draw.randint(0, 2)):
                words[place] = self.draw.choice(self.words)[side]
        return tuple(map(" ".join, sides))


@pytest.fixture
def language():
    return Language()


@pytest.fixture
def files(aligned):
    return lambda pairs: aligned(random.Random(1).sample(pairs, len(pairs)), suffixes=("src", "tgt"))


@pytest.mark.parametrize("reason", ["copied", "in another language", "cut short", "mismatched"])
def test_spoiled_pairs_are_dropped_and_shown(run, read, files, language, reason):
    def spoiled():
        source, target, foreign = language.sentence()
        other = min((language.sentence()[1] for _ in range(9)), key=lambda text: abs(len(text) - len(target)))
        cut = target[: len(target) * 6 // 10].strip()
        return source, {"copied": source, "cut short": cut, "mismatched": other}.get(reason, foreign)

    clean, noise = language.pairs(2000), [spoiled() for _ in range(400)]
    options = files(clean + noise)
    kept, report = set(read(**options)), run(**options).report
    assert len(kept & {*clean}) > 0.98 * len(clean)
    assert len(kept & {*noise}) < 0.1 * len(noise)
    assert report.train.dropped[reason] > 0.8 * len(noise)
    assert f"such as: {report.train.examples[reason]}" in str(report)
    assert report.train.examples[reason][:30] in {source[:30] for source, _ in noise}
    assert not run(**options, filter_noise=False).report.train.dropped


@pytest.mark.parametrize(
    "task",
    [
        lambda source, target, other: target,
        lambda source, target, other: source,
        lambda source, target, other: source[::-1],
        lambda source, target, other: " ".join(source.split()[::-1]),
        lambda source, target, other: source.replace("qu", "k").replace("ab", "ba"),
        lambda source, target, other: other,
        lambda source, target, other: "this one begins early" if source < "m" else "this one begins late",
    ],
    ids=[
        "translating",
        "copying",
        "letters reversed",
        "words reversed",
        "correcting",
        "chatting",
        "labelling",
    ],
)
@pytest.mark.parametrize("count", [520, 2000])
def test_a_clean_corpus_is_kept_whatever_its_task(run, files, language, task, count):
    pairs = [(pair[0], task(*pair, language.sentence()[1])) for pair in language.pairs(count)]
    dropped = run(**files(pairs)).report.train.dropped
    assert sum(dropped.values()) - dropped.get("lopsided", 0) < 0.01 * count


@pytest.mark.parametrize("varied", ["source", "target", "both"])
def test_repeats_do_not_take_over(run, decoded, files, language, varied):
    clean, verses = language.pairs(1000), language.pairs(30)
    repeats = [
        (source if varied == "target" else new_source, target if varied == "source" else new_target)
        for source, target in verses * 100
        for new_source, new_target in [language.reworded((source, target))]
    ]
    corpus = run(**files(clean + repeats))
    kept = set(decoded(corpus, corpus.train) + decoded(corpus, corpus.valid))
    assert len(kept & {*clean}) > 0.98 * len(clean)
    assert 25 <= len(kept - {*clean}) < 150


def test_a_word_list_keeps_its_many_senses_beside_a_judged_corpus(run, files, write, language):
    senses = [(word[0], sense[1]) for word in language.words[:40] for sense in language.words[:20]]
    words = write("words.tsv", ["source\ttarget", *map("\t".join, senses)])
    copies = [(source, source) for source, _ in language.pairs(50)]
    assert run(**files(language.pairs(1000) + copies), pairs=words).report.train.dropped == {"copied": 50}


def test_rewordings_of_a_held_out_pair_leave_training(run, decoded, files, language):
    pairs = [(source + end, target) for source, target in language.pairs(500) for end in ("", "!", " so")]
    corpus = run(**files(pairs))
    assert len(corpus.train) > 1000
    assert not {target for _, target in decoded(corpus, corpus.train)} & {*corpus.valid_targets}
