import json
from dataclasses import replace
from pathlib import Path

import pytest

import seq2seq
from seq2seq.inference.warnings import MOSTLY_UNSEEN, Checker

GOOD, STRANGE = "The king eats fish.", "Quantum chromodynamics perplexes undergraduates"
NEGATED = "The king never eats fish."


@pytest.fixture(scope="module")
def model(translator_folder):
    return seq2seq.load(translator_folder)


def test_what_the_model_has_learned_gets_no_warning(model, toy_pairs):
    results = model.check([source for source, _ in toy_pairs])
    assert sum(bool(result.warnings) for result in results) < len(results) / 20
    assert [result.outputs[0].text for result in results] == model.translate([s for s, _ in toy_pairs])


def test_lines_without_words_get_no_warning(model):
    results = model.check(["", " ", "12", "https://example.com/quantum", "<b></b> 🙂"])
    assert [(result.warnings, result.risk) for result in results] == [([], 0)] * 5


def test_unseen_words_are_warned_of_and_raise_the_risk(model):
    assert model.check(STRANGE).warnings[0] == MOSTLY_UNSEEN
    assert model.check(STRANGE).risk > model.check(GOOD).risk


def test_a_lost_negation_is_named_unless_the_output_has_one(model):
    assert "a negation may be lost: never" in model.check(NEGATED).warnings
    (kept,) = Checker(model)([NEGATED], model.method(), prefix="نہیں")
    assert not any("negation" in warning for warning in kept.warnings)


def test_a_paragraph_does_not_hide_a_bad_sentence(model):
    alone, inside = model.check([f"{STRANGE}.", f"{GOOD} {GOOD} {STRANGE}. {GOOD}"])
    assert inside.risk == pytest.approx(alone.risk, rel=0.1)
    assert inside.warnings and MOSTLY_UNSEEN not in inside.warnings


def test_a_word_that_the_output_lacks_is_named(toy, tmp_path):
    model = seq2seq.train(**toy | {"embedding_size": 128}, steps=60, learning_rate=0.01, out=tmp_path)
    (result,) = Checker(model)(["The farmer sells honey."], replace(model.method(), max_tokens=1))
    assert "much shorter than expected" in result.warnings
    assert result.warnings[0].startswith("words may be untranslated") and "honey" in result.warnings[0]


@pytest.mark.parametrize(
    "options",
    [
        {"attention": False},
        {"vocabulary": "char"},
        {"vocabulary": "word"},
        {"init_range": 0.08, "tie_embeddings": False},
        {"both_directions": True},
    ],
    ids=str,
)
def test_any_kind_of_model_is_unsure_before_it_has_learned(toy, tmp_path, options):
    model = seq2seq.train(**toy, **options, steps=1, out=tmp_path)
    assert "low confidence" in model.check(GOOD).warnings
    reverse = model.check("بادشاہ مچھلی کھاتا ہے۔")
    assert (MOSTLY_UNSEEN in reverse.warnings) != options.get("both_directions", False)


@pytest.mark.parametrize("version", "123")
def test_ensembles_of_each_format_are_checked(version):
    model = seq2seq.load([Path(__file__).parents[1] / "formats" / version / "translator"] * 2)
    good, strange = model.check([GOOD, STRANGE], n_best=2)
    assert MOSTLY_UNSEEN in strange.warnings and MOSTLY_UNSEEN not in good.warnings


def test_the_command_gives_each_line_its_warnings_and_counts_them(script, translator_folder):
    lines = [GOOD, "", *[STRANGE] * 4, NEGATED]
    done = script("translate", model=translator_folder, json=True, stdin="\n".join(lines).encode())
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [bool(row["warnings"]) for row in rows] == [False] * 2 + [True] * 5
    assert rows[2]["risk"] > rows[0]["risk"]
    assert f"Line 3 is {MOSTLY_UNSEEN}" in done.stderr and "Line 7: a negation may be lost" in done.stderr
    assert "Line 1" not in done.stderr and "Line 6" not in done.stderr
    assert "Warnings on 5 of 7 lines" in done.stderr and f"{MOSTLY_UNSEEN} (4)" in done.stderr


def test_a_document_has_its_warnings_counted(script, translator_folder, tmp_path):
    (tmp_path / "page.md").write_text(f"# {GOOD}\n\n{NEGATED}\n", encoding="utf-8")
    done = script("translate", model=translator_folder, input="page.md")
    assert f"{NEGATED!r}: a negation may be lost" in done.stderr and "Warnings on 1 of 2 texts" in done.stderr
