"""Corpora that are held in Python."""

import shutil

import datasets
import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file

import seq2seq
from seq2seq.errors import UserError
from seq2seq.training.arguments import with_data_saved

LANGUAGES = {"source_lang": "en", "target_lang": "ur"}


def frame(pairs):
    return pd.DataFrame(
        {"id": range(len(pairs)), "Urdu": [ur for _, ur in pairs], "English": [en for en, _ in pairs]}
    )


def nested(pairs):
    return [{"translation": {"en": en, "ur": ur}} for en, ur in pairs]


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (list, LANGUAGES),
        (iter, LANGUAGES),
        (np.array, LANGUAGES),
        (pd.DataFrame, LANGUAGES),
        (lambda pairs: dict(pairs).items(), LANGUAGES | {"encoding": "utf-16"}),
        (frame, {}),
        (nested, {}),
        (lambda pairs: datasets.Dataset.from_list(nested(pairs)).with_format("numpy"), {}),
        (
            lambda pairs: pd.DataFrame(pairs, columns=["question", "answer"]),
            LANGUAGES | {"source_column": "question", "target_column": "answer"},
        ),
    ],
)
def test_pairs_in_any_form_give_the_same_corpus_as_files(run, aligned, pairs, form, options):
    corpus = run(**with_data_saved({"data": form(pairs[2:]), "valid_data": form(pairs[:2]), **options}))
    files = run(**aligned(pairs[2:]), **aligned(pairs[:2], "valid", prefix="valid_"))
    assert (corpus.fingerprint, corpus.valid_targets) == (files.fingerprint, files.valid_targets)


@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        pd.DataFrame,
        lambda texts: pd.DataFrame({"label": 1, "Text": texts}),
        lambda texts: datasets.Dataset.from_dict({"text": texts}),
    ],
)
def test_strings_train_a_language_model(read, form):
    texts = ["One.\nTwo.", None, "NA", "tab\tand, comma"]
    assert read(**with_data_saved({"data": form(texts)})) == ["NA", "One.", "Two.", "tab and, comma"]


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA])
def test_a_missing_value_is_blank_and_is_reported_by_its_row(run, pairs, missing):
    data = frame([*pairs[:3], ("Alone", missing), *pairs[3:]])
    for form in (data, zip(data["English"], data["Urdu"].where(data["Urdu"].notna(), np.nan), strict=True)):
        report = run(**with_data_saved({"data": form})).report
        assert report.train.dropped == {"blank": 1} and "data.jsonl, line 4" in str(report)


def test_the_file_is_named_by_its_contents_and_joins_other_inputs(read, write, pairs):
    first, again, other = (with_data_saved({"data": data}) for data in (pairs, tuple(pairs), pairs[1:]))
    assert first == again != other
    more = write("more.tsv", ["\t".join(pairs[0])])
    assert read(**with_data_saved({"data": pairs[1:], "pairs": more})) == sorted(pairs)


MANY = [f"private sentence {n}" for n in range(5000)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("\n".join(MANY), "pairs= or text="),
        ({"train": MANY}, "one split"),
        (7, "takes a list"),
        ([], "is empty"),
        ((MANY, MANY), r"list of 5,000.*zip\(sources, targets\)"),
        ([(text.split(), text.split()) for text in MANY], "item 0"),
        ([("a", "b"), ("a", "b", MANY[0])], r"item 1 \(tuple of 3\)"),
        ([("a", "b"), *MANY], "Item 1 of data is a string, but item 0 is a pair"),
        (pd.DataFrame([("a", "b")], columns=["en", "en"]), "same name"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_mistake_is_explained_briefly_and_without_the_text(data, message):
    with pytest.raises(UserError, match=message) as error:
        with_data_saved({"data": data})
    assert len(str(error.value)) < 300 and "private" not in str(error.value)


def test_unknown_columns_are_listed():
    with pytest.raises(UserError, match=r"(?s)'question', 'answer'.*--source-column") as error:
        with_data_saved({"data": pd.DataFrame({"question": MANY, "answer": " ".join(MANY[:50])})})
    assert len(str(error.value)) < 800


@pytest.mark.parametrize("corpus", [[(text, text) for text in MANY], pd.DataFrame({"text": MANY})])
def test_a_corpus_given_in_place_of_file_names_is_pointed_to_data(corpus):
    with pytest.raises(UserError, match=r"^pairs takes the names of files\. .{,60} data= or valid_data=\.$"):
        seq2seq.train(pairs=corpus)


TINY = {"embedding_size": 16, "hidden_size": 16, "feedforward_size": 16, "device": "cpu"}


def weights(folder):
    return {name: tensor.tolist() for name, tensor in load_file(f"{folder}/model.safetensors").items()}


def test_training_on_a_list_is_training_on_its_files(aligned, toy_pairs):
    train, valid = toy_pairs[5:], toy_pairs[:5]
    seq2seq.train(data=train, valid_data=valid, **LANGUAGES, **TINY, steps=3, out="list")
    seq2seq.train(**aligned(train), **aligned(valid, "valid", prefix="valid_"), **TINY, steps=3, out="files")
    assert weights("list") == weights("files")


@pytest.mark.parametrize("given_again", [True, False])
def test_a_run_on_strings_resumes(toy_pairs, cache_folder, capsys, given_again):
    corpus = {"data": [source for source, _ in toy_pairs]}
    seq2seq.train(**corpus, **TINY, steps=2, out="run")
    before = weights("run")
    if given_again:
        shutil.rmtree(cache_folder)
    model = seq2seq.train(**(corpus if given_again else {}), steps=6, out="run", resume=True)
    assert hasattr(model, "generate") and weights("run") != before
    assert "Resuming" in capsys.readouterr().err
