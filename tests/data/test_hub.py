"""The real `datasets` loader, on local copies of the layouts that the presets use."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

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


def test_a_split_is_read_from_all_of_its_files(run, decoded, write, pairs):
    for shard in (0, 1):
        records = [{"en": en, "ur": ur} for en, ur in pairs[4 * shard : 4 * shard + 4]]
        write(f"set/train-{shard}.jsonl", list(map(json.dumps, records)))
    write("set/dev.jsonl", [json.dumps({"en": "Sun", "ur": "سورج"})])
    corpus = run(dataset="set")
    assert (decoded(corpus, corpus.train), corpus.valid_targets) == (pairs, ["سورج"])


def test_other_columns_are_named_by_flags(read, datasets):
    records = [{"article": f"A story about {n}.", "highlights": f"Story {n}"} for n in "xy"]
    datasets.Dataset.from_list(records).save_to_disk("saved")
    with pytest.raises(UserError, match=r"(?s)'article', 'highlights'.*--source-column"):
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


@pytest.mark.parametrize(
    ("flags", "step"),
    [({}, 1), ({"source_lang": "ur"}, -1), ({"source_column": "english", "target_column": "non_english"}, 1)],
)
def test_english_and_non_english_are_the_configs_languages(run, read, write, pairs, flags, step):
    write("talks/README.md", OPUS_CARD)
    for split in ("train", "validation", "test"):
        save_split("talks/en-ur", split, [{"english": en, "non_english": ur} for en, ur in pairs])
    assert set(read(dataset="talks:en-ur", **flags)) == {pair[::step] for pair in pairs}
    tokenizer = run(dataset="talks:en-ur", **flags).tokenizer
    assert (tokenizer.source_lang, tokenizer.target_lang) == ("en", "ur")[::step]


def test_half_of_a_pair_is_not_taken_for_a_language_models_text(run):
    save_split("two/data", "train", [{"english": "Sun", "breton": "Heol"}])
    with pytest.raises(UserError, match="--source-column"):
        run(dataset="two")


@pytest.fixture
def mock_hub(run, datasets, monkeypatch):
    """Points the probe at a local address. Past the probe, loading only says that it was reached."""

    def load(*_):
        raise ValueError("offline" if datasets.config.HF_HUB_OFFLINE else "went online")

    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "load_dataset", load)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)

    def failure(port, seconds, scheme="http"):
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", f"{scheme}://127.0.0.1:{port}")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", seconds)
        with pytest.raises(UserError) as error:
            run(dataset="someone/corpus")
        return str(error.value)

    return failure


def test_a_silent_hub_is_given_up_at_the_librarys_time_out(mock_hub):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "HF_HUB_ETAG_TIMEOUT allows 0.2 s" in mock_hub(silent.getsockname()[1], 0.2)


@pytest.mark.parametrize(
    ("delay", "status", "scheme", "message"),
    [(3.5, 200, "http", "went online"), (0, 407, "http", "status 407"), (0, 200, "https", "SSL")],
)
def test_a_slow_hub_is_waited_for_and_a_fault_is_shown(mock_hub, delay, status, scheme, message):
    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            self.request.recv(65536)
            threading.Event().wait(delay)
            self.wfile.write(f"HTTP/1.0 {status} Mock\r\n\r\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert message in mock_hub(server.server_port, 60, scheme)
