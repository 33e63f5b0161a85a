import bz2
import gzip
import lzma
import os
import zipfile

import pytest

from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.data.dataset import prepare

PAIRS = [
    ("The window is shut.", "کھڑکی بند ہے۔"),
    ('"Sit down," he said.', "اس نے کہا، ”بیٹھ جاؤ۔“"),
    ("N/A", "لاگو نہیں"),
    ("None", "کوئی نہیں"),
    ("0042", "0042"),
    ("Is the road long, or short?", "سڑک لمبی ہے یا چھوٹی؟"),
    ('"She came today', "وہ آج آئی"),
    ("They sold 12 goats; we kept 3.", "انہوں نے 12 بکریاں بیچیں؛ ہم نے 3 رکھیں۔"),
]


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    """Each test has a cache and a working folder of its own, and no network."""
    monkeypatch.setenv("SEQ2SEQ_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "huggingface"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def pairs():
    return list(PAIRS)


@pytest.fixture
def write(tmp_path):
    """Writes bytes, text or a list of lines to a file in the working folder, and returns its name."""

    def write(name, content, encoding="utf-8"):
        if not isinstance(content, str | bytes):
            content = "".join(line + "\n" for line in content)
        data = content.encode(encoding) if isinstance(content, str) else content
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        stem, _, suffix = name.rpartition(".")
        if suffix == "zip":
            with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(stem, data)
        else:
            packer = {"gz": gzip, "bz2": bz2, "xz": lzma}.get(suffix)
            (tmp_path / name).write_bytes(packer.compress(data) if packer else data)
        return name

    return write


@pytest.fixture
def aligned(write):
    """Writes pairs as two files, and returns the options that name them."""

    def aligned(pairs, stem="train", suffixes=("en", "ur"), prefix=""):
        sides = zip(("source", "target"), suffixes, zip(*pairs, strict=True), strict=True)
        return {prefix + side: write(f"{stem}.{suffix}", lines) for side, suffix, lines in sides}

    return aligned


@pytest.fixture
def run(monkeypatch):
    """`prepare`, taking options as the command line does, and a single name where a tuple goes."""
    monkeypatch.setattr(
        "seq2seq.data.vocabulary.carries_case", lambda _: True
    )  # so that text reads back as it is

    def run(tokenizer=None, vocabulary="subword", vocabulary_size=None, **options):
        for name, value in options.items():
            if getattr(CorpusConfig, name) == () and not isinstance(value, tuple):
                options[name] = (os.fspath(value),)
        return prepare(CorpusConfig(**options), VocabularyConfig(vocabulary, vocabulary_size), tokenizer)

    return run


@pytest.fixture
def decoded():
    """The text of some examples, in order: pairs for a translator and lines for a language model."""

    def decoded(corpus, examples):
        targets = corpus.tokenizer.decode(examples.target)
        if examples.source is None:
            return targets
        return list(zip(corpus.tokenizer.decode(examples.source), targets, strict=True))

    return decoded


@pytest.fixture
def read(run, decoded):
    """All that is read with some options, from both the training and the validation set, sorted."""

    def read(**options):
        corpus = run(**options)
        return sorted(decoded(corpus, corpus.train) + decoded(corpus, corpus.valid))

    return read
