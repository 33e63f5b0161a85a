"""The Hub's presets, through the real client, against a local server with their layouts."""

import hashlib
import io
import json
import re
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pyarrow
import pyarrow.parquet
import pytest

import seq2seq
from seq2seq.errors import UserError
from seq2seq.training.arguments import PRESETS

COLLECTION = "sentence-transformers/parallel-sentences-"


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return file.getvalue()


def layouts():
    files = {}
    for name, split, shards in [
        ("ccmatrix", "train", 3),
        ("talks", "train", 1),
        ("talks", "dev", 1),
        ("opensubtitles", "train", 1),
    ]:
        for shard in range(shards):
            rows = [f"{name} {split} {shard} {n}" for n in range(20)]
            columns = ("english", "non_english") if name == "talks" else ("first", "second")
            table = dict(zip(columns, (rows, [f"جملہ نمبر {n}" for n in range(20)]), strict=True))
            files[f"{COLLECTION}{name}/en-ur/{split}-{shard:05}-of-{shards:05}.parquet"] = parquet(**table)
    for split, shards in (("train", 3), ("validation", 1), ("test", 1)):
        for shard in range(shards):
            files[f"abisee/cnn_dailymail/3.0.0/{split}-{shard:05}-of-{shards:05}.parquet"] = parquet(
                article=[f"A story of {split} {shard}.", "It rained."], highlights=["A", "B"], id=["1", "2"]
            )
    return files


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        body = b"" if path == "/" else files.get(path.removeprefix("/datasets/").replace("resolve/main/", ""))
        if tree := re.fullmatch("/api/datasets/(.+)/tree/main/(.+)", path):
            listed = [
                {"type": "file", "path": name.removeprefix(f"{tree[1]}/"), "size": len(data), "oid": "0"}
                for name, data in files.items()
                if name.startswith(f"{tree[1]}/{tree[2]}/")
            ]
            body = json.dumps(listed).encode() if listed else None
        self.send_response(403 if body is None else 200)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", len(body or b""))
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.server.fetched += re.findall(r"(\w+)/resolve/main/.+/(\w+-\d+)", self.path)
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    import datasets

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.fetched = layouts(), []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, "127.0.0.1")
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", address)
        monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", False)
        settings = {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 60,
            "HF_HUB_DISABLE_TELEMETRY": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }
        for name, value in settings.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        resolve = socket.getaddrinfo

        def only_this_server(host, port, *rest, **options):
            assert (host, port) == server.server_address
            return resolve(host, port, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_this_server)
        yield server
        server.shutdown()


@pytest.mark.parametrize("flags", [{}, {"source_lang": "ur"}])
def test_en_ur_mixes_three_sources_and_validates_on_the_talks(hub, capsys, flags):
    seq2seq.train("en-ur", dry_run=True, **flags)
    said = capsys.readouterr().err
    assert said.index("643 MB") < said.index("Downloading") and said.count("of the text from") == 3
    assert "Training: 100 pairs" in said and "Validation: 20 pairs (20 read)" in said
    assert f"Urdu normalisation is on for the {'source' if flags else 'target'}" in said


def test_news_fetches_only_what_it_can_use_and_then_works_offline(hub, capsys, monkeypatch):
    for _ in range(2):
        seq2seq.train("news", dry_run=True, sample_megabytes=0.001)
        monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    assert hub.fetched == [("cnn_dailymail", "train-00000"), ("cnn_dailymail", "validation-00000")]
    said = capsys.readouterr().err
    assert said.count("Training: 2 lines") == 2 and said.count("1 of its 3 training") == 1
    assert "Using an earlier download" in said


def test_a_source_that_fails_is_named(hub):
    hub.files = {name: data for name, data in hub.files.items() if "talks" not in name}
    with pytest.raises(UserError, match=f"Cannot load the data set {COLLECTION}talks:en-ur"):
        seq2seq.train("en-ur", dry_run=True)


def test_a_run_keeps_the_corpus_that_its_preset_had(hub, monkeypatch, capsys):
    with monkeypatch.context() as earlier:
        talks = {"dataset": (f"{COLLECTION}talks:en-ur",)}
        earlier.setitem(PRESETS, "en-ur", PRESETS["en-ur"]._replace(corpus=talks))
        seq2seq.train("en-ur", steps=1, hidden_size=16, embedding_size=16)
    seq2seq.train("en-ur", steps=2, resume=True)
    assert capsys.readouterr().err.count("Training: 20 pairs") == 2
