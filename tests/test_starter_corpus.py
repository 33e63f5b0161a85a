"""The starter corpora are up to date, as large as promised, and grammatical where sampled."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import pytest

from scripts import build_starter as build
from scripts.build_starter import Entry, Grammar

STARTER, NEWS = build.DATA / "starter", build.DATA / "starter-lm"
CONTENT_WORDS = "nouns|verbs|adjectives|adverbs|names|places"
ENGLISH_FORMS = ("en", "ens", "third", "past", "participle", "ing", "him", "his", "more")

SPOT_CHECKS = {
    # The ergative: the verb agrees with the object, unless that has a postposition.
    "Zaid slapped Khalid.": "زید نے خالد کو تھپڑ مارا۔",
    "Sara saw Maryam.": "سارہ نے مریم کو دیکھا۔",
    "Ali read the book.": "علی نے کتاب پڑھی۔",
    "She bought two books.": "اس نے دو کتابیں خریدیں۔",
    "They ate the bananas.": "انہوں نے کیلے کھائے۔",
    "The boys helped me.": "لڑکوں نے میری مدد کی۔",
    "We have washed the shirts.": "ہم نے قمیضیں دھوئی ہیں۔",
    "I gave him a ring.": "میں نے اسے ایک انگوٹھی دی۔",
    "He did not clean the room.": "اس نے کمرہ صاف نہیں کیا۔",
    # Without the ergative it agrees with the subject.
    "The girls came.": "لڑکیاں آئیں۔",
    "Fatima brought tea.": "فاطمہ چائے لائی۔",
    "She has gone to the post office.": "وہ ڈاک خانے گئی ہے۔",
    "I drink milk.": "میں دودھ پیتا ہوں۔",
    "The women do not eat meat.": "عورتیں گوشت نہیں کھاتیں۔",
    "My father is sleeping.": "میرے والد سو رہے ہیں۔",
    "She was giving me water.": "وہ مجھے پانی دے رہی تھی۔",
    "I will give you a rose.": "میں آپ کو ایک گلاب دوں گا۔",
    "Ayesha will come tomorrow.": "عائشہ کل آئے گی۔",
    # Questions and requests.
    "Can you swim?": "کیا آپ تیر سکتے ہیں؟",
    "Who broke the window?": "کس نے کھڑکی توڑی؟",
    "Why did she cry?": "وہ کیوں روئی؟",
    "Please drink water.": "براہ کرم پانی پئیں۔",
    "Do not open the door.": "دروازہ نہ کھولیں۔",
    # Possessives, adjectives and the oblique case.
    "He called his son.": "اس نے اپنے بیٹے کو بلایا۔",
    "Our car is new.": "ہماری گاڑی نئی ہے۔",
    "The tall boy wrote a letter.": "لمبے لڑکے نے ایک خط لکھا۔",
    "The dogs are black.": "کتے کالے ہیں۔",
    "The ball is in the box.": "گیند ڈبے میں ہے۔",
    # Subjects with a postposition.
    "I like mangoes.": "مجھے آم پسند ہیں۔",
    "We want three chairs.": "ہمیں تین کرسیاں چاہئیں۔",
    "You should read this story.": "آپ کو یہ کہانی پڑھنی چاہیے۔",
    "Hamid has two sisters.": "حامد کی دو بہنیں ہیں۔",
    "The child has a fever.": "بچے کو بخار ہے۔",
}


@pytest.fixture(scope="module")
def grammar() -> Grammar:
    return Grammar.load(STARTER)


def lines(name: str) -> list[str]:
    folder = NEWS if name.endswith(".txt") else STARTER
    return (folder / name).read_text(encoding="utf-8").splitlines()


def pairs(split: str) -> list[tuple[str, str]]:
    return list(zip(lines(f"{split}.en"), lines(f"{split}.ur"), strict=True))


def words(text: str) -> list[str]:
    return re.findall("[a-z]+", text.lower())


def spellings(entry: Entry) -> set[str]:
    """A word's English forms, each cut to its last word."""
    node = build.Node(entry.fields)
    forms = (node.fill(entry.fields[name]) for name in ENGLISH_FORMS if name in entry.fields)
    return {words(form.removesuffix("'s"))[-1] for form in forms}


def all_pairs(grammar: Grammar) -> Iterator[tuple[str, str]]:
    """Everything that a small grammar derives, by trying each choice in turn."""
    pending: list[list[int]] = [[]]
    replay: list[int] = []
    made: list[int] = []

    def choose(pool: list[Entry]) -> Entry:
        if len(made) < len(replay):
            made.append(replay[len(made)])
        else:
            pending.extend([*made, other] for other in range(1, len(pool)))
            made.append(0)
        return pool[made[-1]]

    while pending:
        replay, made = pending.pop(), []
        with suppress(build.DeadEnd):
            yield grammar.pair(grammar.derive(choose))


@pytest.mark.parametrize(("english", "urdu"), SPOT_CHECKS.items(), ids=list(SPOT_CHECKS))
def test_grammar_gives_one_correct_translation(grammar: Grammar, english: str, urdu: str) -> None:
    present = set(words(english))

    def could_occur(entry: Entry) -> bool:
        if entry.word:
            return "addressee" in entry.classes or bool(spellings(entry) & present)
        literal = re.sub(r"\{\S*\}", "", entry.fields.get("en", ""))
        return set(words(literal)) <= present

    small = Grammar(list(filter(could_occur, grammar.entries)), grammar.common, grammar.rewrites)
    assert {target for source, target in all_pairs(small) if source == english} == {urdu}


@pytest.mark.parametrize(("folder", "expand"), [(STARTER, build.build_pairs), (NEWS, build.build_briefs)])
def test_files_equal_a_fresh_expansion(folder, expand) -> None:
    for name, expected in expand(folder).items():
        fresh = (folder / name).read_bytes() == ("\n".join(expected) + "\n").encode()
        assert fresh, f"{name} is out of date: run scripts/build_starter.py"


def test_sizes() -> None:
    assert len(set(pairs("train"))) == len(pairs("train")) >= 20_000
    assert len(pairs("valid")) == 300
    assert len(build.read_table(STARTER / "sentences.tsv")) >= 300
    assert all(path.stat().st_size < 1_900_000 for path in STARTER.glob("train.*"))
    assert sum(len(line.split()) for line in lines("train.txt")) >= 140_000
    assert len(lines("valid.txt")) == 200


def test_every_content_word_occurs_often(grammar: Grammar) -> None:
    counts = Counter(word for line in lines("train.en") for word in words(line))
    uses = {
        entry.fields["en"]: sum(counts[form] for form in spellings(entry))
        for entry in grammar.pool(CONTENT_WORDS)
    }
    assert len(uses) >= 500
    assert {word: count for word, count in uses.items() if count < 20} == {}


def test_every_class_that_a_slot_names_exists() -> None:
    # A misspelt class would silently remove its pattern.
    for folder in (STARTER, NEWS):
        grammar = Grammar.load(folder)
        known = {name for entry in grammar.entries for name in entry.classes}
        for entry in grammar.entries:
            queries = [entry.fields.get(name, "") for name in ("slots", "takes", "only", "aspect", "objects")]
            named = re.findall(r"[\w-]+", re.sub(r"\w+=|\{\S*?\}", " ", " ".join(queries)))
            assert set(named) <= known, entry.fields


def test_the_example_is_held_out_but_its_parts_are_not() -> None:
    assert not any("zaid slapped khalid" in line.lower() for line in lines("train.en") + lines("valid.en"))
    triples = [words(line) for line in lines("train.en") if len(words(line)) == 3]
    for position, word in [(0, "zaid"), (2, "zaid"), (0, "khalid"), (2, "khalid"), (1, "slapped")]:
        assert sum(triple[position] == word for triple in triples) >= 30


def test_validation_is_disjoint_from_training() -> None:
    for train, valid in (("train.en", "valid.en"), ("train.txt", "valid.txt")):
        assert set(map(build.plain, lines(train))).isdisjoint(map(build.plain, lines(valid)))


def test_each_sentence_has_one_translation_and_matching_punctuation() -> None:
    translations: dict[str, str] = {}
    for english, urdu in pairs("train") + pairs("valid"):
        bare = urdu.rstrip(build.STOPS)
        assert translations.setdefault(build.plain(english), bare) == bare
        assert urdu.removeprefix(bare) == {".": "۔", "?": "؟", "!": "!"}.get(english[-1], "")


def test_urdu_is_in_plain_urdu_letters() -> None:
    text = " ".join(lines("train.ur") + lines("valid.ur"))
    assert set(text) <= set("اآبپتٹثجچحخدڈذرڑزژسشصضطظعغفقکگلمنںوؤہھءیئے ،۔؟!")
    assert unicodedata.is_normalized("NFKC", text)
