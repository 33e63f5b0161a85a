import random

import numpy as np
import pytest

from seq2seq.data import dataset
from seq2seq.errors import UserError


def numbered(count):
    return [(f"I counted {n} stars.", f"میں نے {n} تارے گنے۔") for n in range(count)]


def test_clean_files_lose_nothing(read, aligned, pairs):
    assert read(**aligned(pairs)) == sorted(pairs)


def test_files_from_notepad_give_the_same_pairs(read, write, pairs):
    source, target = ("\ufeff" + "\r\n".join(side) for side in zip(*pairs, strict=True))
    source = source.replace("The ", "The\r").replace(" 12 ", "\u202812\x85")
    assert read(source=write("a.en", source), target=write("a.ur.gz", target)) == sorted(pairs)


def test_each_side_may_have_its_own_encoding(read, write, aligned, pairs):
    files = aligned(pairs) | {"target": write("wide.ur", [ur for _, ur in pairs], "utf-16-be")}
    with pytest.raises(UserError, match=r"wide\.ur, line 1.*--encoding.*--target-encoding"):
        read(**files)
    assert read(**files, target_encoding="utf-16-be") == sorted(pairs)
    files["source"] = write("wide.en", [en for en, _ in pairs], "utf-16-be")
    assert read(**files, encoding="utf-16-be") == sorted(pairs)


def test_a_short_file_stops_the_run(run, write, aligned, pairs):
    with pytest.raises(UserError, match=r"train\.en has 8 lines but short\.ur has 7"):
        run(**aligned(pairs) | {"target": write("short.ur", [ur for _, ur in pairs[1:]])})


def test_urdu_is_normalised_only_where_something_says_urdu(run, read, aligned, pairs):
    typed = [(en, ur.replace("ی", "ي").replace("ک", "ك")) for en, ur in pairs]
    unnamed = aligned(typed, suffixes=("src", "tgt"))
    assert read(**unnamed) == sorted(typed)
    assert read(**unnamed, target_lang="Urdu") == read(**aligned(typed)) == sorted(pairs)
    assert "Urdu" not in str(run(**unnamed).report)
    assert "as the file suffix says Urdu" in str(run(**aligned(typed)).report)


def test_references_are_kept_as_written(run, decoded, aligned, pairs):
    valid = [("My  book", "ميري كتاب"), ("", "خالی"), pairs[0]]
    corpus = run(**aligned(pairs), **aligned(valid, "valid", prefix="valid_"))
    assert decoded(corpus, corpus.train) == pairs
    assert decoded(corpus, corpus.valid) == [("My book", "میری کتاب"), pairs[0]]
    assert list(zip(corpus.valid_sources, corpus.valid_targets, strict=True)) == [valid[0], pairs[0]]
    assert corpus.valid.target.ids.max() < corpus.tokenizer.output_size
    assert "1 also in training" in str(corpus.report)


def test_dropped_pairs_are_reported_by_line(run, read, aligned, pairs):
    faulty = [
        ("", "اکیلا"),
        ("Alone", " "),
        pairs[0],
        ("word " * 300, "لفظ " * 300),
        ("Yes", "لفظ " * 20),
        ("Please translate this line.", "Please translate this line."),
    ]
    files = aligned([*pairs[:2], *faulty, *pairs[2:]])
    assert read(**files) == sorted(pairs)
    assert str(run(**files).report).splitlines()[:6] == [
        "Training: 7 pairs (14 read)",
        "  dropped 2 blank: train.en + train.ur, lines 3, 4",
        "  dropped 1 duplicate: train.en + train.ur, line 5",
        "  dropped 1 too long: train.en + train.ur, line 6",
        "  dropped 1 lopsided: train.en + train.ur, line 7",
        "  dropped 1 in the wrong script: train.en + train.ur, line 8",
    ]
    assert set(run(**files, trust_corpus=True).report.train.dropped) == {"blank", "too long"}


@pytest.mark.parametrize("suffixes", [("en", "ur"), ("ur", "en"), ("a", "b")])
def test_swapped_languages_stop_the_run(run, aligned, pairs, suffixes):
    options = aligned([(ur, en) for en, ur in pairs], suffixes=suffixes) | {
        "source_lang": "en",
        "target_lang": "ur",
    }
    with pytest.raises(UserError, match=r"swapped.*--trust-corpus"):
        run(**options)
    assert len(run(**options, trust_corpus=True).train) == 7


def test_validation_files_in_the_other_direction_stop_the_run(run, aligned):
    valid = aligned([("ja", "yes")], "valid", ("de", "en"), prefix="valid_")
    with pytest.raises(UserError, match="source languages differ"):
        run(**aligned([("no", "nein")], suffixes=("en", "de")), **valid)


def test_losing_most_of_a_corpus_stops_the_run(run, aligned, pairs):
    with pytest.raises(UserError, match=r"(?s)Most of train\.en.*too long.*--max-characters"):
        run(**aligned(pairs), max_characters=5)


def test_a_held_out_source_is_not_left_in_training(run, decoded, aligned):
    pairs = numbered(200)
    corpus = run(**aligned(pairs + [(en, ur + " واہ") for en, ur in pairs] + pairs))
    train, valid = decoded(corpus, corpus.train), decoded(corpus, corpus.valid)
    assert (len(train), len(valid)) == (380, 20)
    assert not {en for en, _ in train} & {en for en, _ in valid}


def test_a_single_pair_serves_both_sets(run, aligned, pairs):
    corpus = run(**aligned(pairs[:1]))
    assert len(corpus.train) == len(corpus.valid) == corpus.report.overlap == 1


def test_forms_can_be_mixed(read, write, aligned, pairs):
    tables = tuple(write(f"{n}.tsv", ["\t".join(pair) for pair in pairs[n : n + 3]]) for n in (2, 5))
    assert read(**aligned(pairs[:2]), pairs=tables) == sorted(pairs)


def test_running_text_keeps_its_order_repeats_and_long_lines(run, decoded, write):
    lines = ["Again.", "Again.", "long " * 5000 + "line", *(f"Line {n}." for n in range(57))]
    corpus = run(text=write("news.txt", "\n\n".join(lines)))
    assert decoded(corpus, corpus.train) == lines[:-3]
    assert decoded(corpus, corpus.valid) == corpus.valid_targets == lines[-3:]
    assert corpus.valid_sources == []


def test_text_that_only_repeats_itself_is_still_trained_on(run, write):
    corpus = run(text=write("chant.txt", ["one", "two"] * 50))
    assert (len(corpus.train), corpus.report.overlap) == (100, 5)


def test_a_folder_is_its_text_files_in_order(run, decoded, write):
    for name in ("b/2.txt.gz", "a.TXT", "photo.jpg", ".hidden.txt", "c.md"):
        write(f"books/{name}", [name])
    corpus = run(text="books", valid_text=write("valid.txt", ["end"]))
    assert decoded(corpus, corpus.train) == ["a.TXT", "b/2.txt.gz", "c.md"]


def test_a_large_corpus_learns_from_a_sample_and_encodes_it_all(read, aligned, monkeypatch):
    monkeypatch.setattr(dataset, "SAMPLE_CHARACTERS", 500)
    monkeypatch.setattr(dataset, "_BATCH_CHARACTERS", 300)
    pairs = [*numbered(100), ("Zebra", "زیبرا")]
    assert read(**aligned(pairs)) == sorted(pairs)


def test_sequences_are_slices_of_one_mapped_array(run, aligned, pairs):
    target = run(**aligned(pairs)).train.target
    assert isinstance(target.ids.base, np.memmap)
    assert target.lengths.tolist() == [len(sequence) for sequence in target]
    assert target[-1].tolist() == target.ids[target.offsets[-2] :].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to train on"),
        ({"source": "a.txt"}, "one target file for each"),
        ({"text": "absent.txt"}, "Cannot read absent.txt"),
        ({"text": "blank.txt"}, "No text is left"),
        ({"text": "a.txt", "valid_text": "blank.txt"}, "blank.txt has no text"),
        ({"text": "a.txt", "pairs": "a.txt"}, "separate runs"),
        ({"text": "a.txt", "source_lang": "ur"}, "--target-lang"),
        ({"pairs": "."}, "is a folder"),
        ({"pairs": "a.txt", "source_column": "1"}, "together"),
        ({"pairs": "a.txt", "delimiter": "::"}, "one character"),
        ({"text": "a.txt", "vocabulary_size": 0}, "--vocabulary-size"),
    ],
)
def test_a_mistake_in_the_options_is_explained(run, write, options, message):
    write("a.txt", ["yes\tja"])
    write("blank.txt", ["", " "])
    with pytest.raises(UserError, match=message):
        run(**options)


def varied(count):
    """Sources and targets whose lengths go together, as translations' do."""
    draw = random.Random(0)
    lengths = [draw.randint(3, 20) for _ in range(count)]
    sources = [f"{n} " + "go " * length for n, length in enumerate(lengths)]
    return sources, ["geh " * (length + draw.randint(-1, 1)) for length in lengths]


@pytest.mark.parametrize(("line", "lost"), [(1, 1), (1990, 1), (2500, 7), (4900, 1)])
@pytest.mark.parametrize("side", [0, 1])
def test_a_slip_stops_the_run_near_its_line(run, aligned, line, lost, side):
    sides = varied(5000)
    del sides[side][line - 1 : line - 1 + lost]
    files = aligned(list(zip(*sides, strict=False)), suffixes=("en", "de"))
    with pytest.raises(
        UserError, match=rf"{lost} line.s. {('below', 'above')[side]}.*--trust-corpus"
    ) as error:
        run(**files)
    assert abs(int(str(error.value).split("near line ")[1].split(":")[0].replace(",", "")) - line) <= 10
    assert run(**files, trust_corpus=True).report.train.read == 5000 - lost


def test_a_lost_line_is_reported_with_both_counts_and_its_place(run, write):
    sources, targets = varied(5000)
    del targets[1050]
    with pytest.raises(UserError, match=r"(?s)5,000 lines but a\.de has 4,999.*near line 1,0[45]"):
        run(source=write("a.en", sources), target=write("a.de", targets))


def test_a_word_list_after_sentences_is_no_slip(run, aligned):
    draw = random.Random(0)
    words = [("a" * draw.randint(2, 12), "b" * draw.randint(2, 12)) for _ in range(3000)]
    pairs = [*zip(*varied(3000), strict=True), *words]
    assert run(**aligned(pairs, suffixes=("en", "de"))).report.train.read == 6000


def test_the_same_file_on_both_sides_is_pointed_out(run, aligned, pairs):
    files = aligned(pairs)
    assert "same text" not in str(run(**files).report)
    assert "same text" in str(run(source=files["source"], target=files["source"]).report)
