"""The real `datasets` loader, on local copies of the layouts that the presets use."""

import socket
import time
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from seq2seq.data import hub
from seq2seq.errors import UserError

OPUS_CARD = """---
configs:
- config_name: en-ur
  data_files:
  - {split: test, path: en-ur/test-*}
  - {split: train, path: en-ur/train-*}
  - {split: validation, path: en-ur/validation-*}
- config_name: de-en
  data_files:
  - {split: train, path: de-en/train-*}
---
"""


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    return datasets


@pytest.fixture(autouse=True)
def offline(datasets, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def save_split(folder, split, records):
    Path(folder).mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(records), f"{folder}/{split}-00000-of-00001.parquet"
    )


@pytest.fixture
def opus(write, pairs):
    write("opus/README.md", OPUS_CARD)
    for split, part in (("train", pairs[:5]), ("validation", pairs[5:7]), ("test", pairs[7:])):
        save_split("opus/en-ur", split, [{"translation": {"en": en, "ur": ur}} for en, ur in part])
    save_split("opus/de-en", "train", [{"translation": {"de": "danke", "en": "thanks"}}])
    return "opus"


def test_the_opus_layout_uses_its_validation_split(run, decoded, opus, pairs):
    corpus = run(dataset=f"{opus}:en-ur")
    assert (decoded(corpus, corpus.train), decoded(corpus, corpus.valid)) == (pairs[:5], pairs[5:7])
    assert (corpus.tokenizer.source_lang, corpus.tokenizer.target_lang) == ("en", "ur")


def test_the_config_name_gives_the_direction_unless_a_flag_does(read, opus):
    assert set(read(dataset=f"{opus}:de-en")) == {("danke", "thanks")}
    assert set(read(dataset=f"{opus}:de-en", source_lang="en")) == {("thanks", "danke")}


def test_a_wrong_config_is_refused_with_the_choices(run, opus):
    with pytest.raises(UserError, match="de-en"):
        run(dataset=f"{opus}:en-fr")


def test_the_news_layout_is_a_language_model_corpus_and_is_never_stale(read):
    save_split("news/data", "test", [{"text": "Kept for the end.", "label": 0}])
    for lines in (["Rain fell.", "Shares rose."], ["Snow fell.", "Shares sank."]):
        save_split("news/data", "train", [{"text": line, "label": 1} for line in lines])
        assert read(dataset="news") == sorted(lines)


def test_a_cached_folder_is_not_loaded_again(run, opus, monkeypatch):
    fingerprint = run(dataset=f"{opus}:en-ur").fingerprint
    monkeypatch.delattr(hub, "load_from_folder")
    assert run(dataset=f"{opus}:en-ur").fingerprint == fingerprint


def test_other_columns_are_named_by_flags(read, datasets):
    records = [{"article": f"A story about {n}.", "highlights": f"Story {n}"} for n in "xy"]
    datasets.Dataset.from_list(records).save_to_disk("saved")
    with pytest.raises(UserError, match=r"'article', 'highlights'.*--source-column"):
        read(dataset="saved")
    expected = [tuple(record.values()) for record in records]
    assert read(dataset="saved", source_column="article", target_column="highlights") == expected


def test_a_folder_of_csv_keeps_its_text_as_text(read, write):
    write("sheets/train.csv", ["en,de", "NA,k. A.", "0042,0042"])
    assert read(dataset="sheets") == [("0042", "0042"), ("NA", "k. A.")]


def test_a_data_set_from_the_hub_is_keyed_by_its_contents(read, opus, datasets, monkeypatch, pairs):
    load = datasets.load_dataset
    for config, expected in (("en-ur", pairs[:7]), ("de-en", [("thanks", "danke")])):
        monkeypatch.setattr(datasets, "load_dataset", lambda *_, config=config: load(opus, config))
        assert set(read(dataset="someone/corpus")) == set(expected)


def test_offline_names_the_starter_corpus(run):
    with pytest.raises(UserError, match=r"cannot be reached.*seq2seq train starter"):
        run(dataset="someone/corpus:en-ur")


def test_a_hub_that_never_answers_is_given_up_quickly(run, datasets, monkeypatch):
    import huggingface_hub

    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", endpoint)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "_PROBE_SECONDS", 0.3)
        start = time.monotonic()
        with pytest.raises(UserError, match="cannot be reached"):
            run(dataset="someone/corpus")
        assert 0.3 <= time.monotonic() - start < 10
