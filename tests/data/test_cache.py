import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import seq2seq
from seq2seq.data import dataset
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.errors import UserError


@pytest.fixture
def builds(monkeypatch):
    """A list that grows by one each time a corpus is prepared afresh."""
    calls, build = [], dataset._build
    monkeypatch.setattr(dataset, "_build", lambda *arguments: calls.append(build(*arguments)))
    return calls


def test_the_same_text_is_found_under_another_name(run, aligned, pairs, builds):
    pairs.append(("", "خالی"))
    first, second = run(**aligned(pairs)), run(**aligned(pairs, "elsewhere/copy"))
    assert (len(builds), first.fingerprint) == (1, second.fingerprint)
    assert "elsewhere/copy.en" in str(second.report)


def test_a_change_that_keeps_size_and_time_is_noticed(read, write):
    assert read(text=write("a.txt", ["one", "two"])) == ["one", "two"]
    before = Path("a.txt").stat()
    os.utime(write("a.txt", ["one", "six"]), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(text="a.txt") == ["one", "six"]


def test_options_are_part_of_the_key(run, aligned, pairs):
    changes = [{}, {"vocabulary": "char"}, {"vocabulary_size": 330}, {"max_characters": 30}]
    assert len({run(**aligned(pairs), **change).fingerprint for change in changes}) == len(changes)


@pytest.mark.parametrize("vocabulary", ["subword", "word", "char"])
def test_a_tokenizer_passed_back_gives_the_same_data(run, aligned, pairs, builds, cache_folder, vocabulary):
    files = aligned(pairs)
    first = run(**files, vocabulary=vocabulary)
    assert (run(first.tokenizer, **files).fingerprint, len(builds)) == (first.fingerprint, 1)
    shutil.rmtree(cache_folder)
    assert (run(first.tokenizer, **files).fingerprint, len(builds)) == (first.fingerprint, 2)


def test_a_reused_tokenizer_spells_new_text_with_its_own_outputs(run, decoded, aligned, pairs):
    tokenizer = run(**aligned(pairs)).tokenizer
    corpus = run(tokenizer, **aligned([("A glass", "window كا شيشه")], suffixes=("a", "b")))
    assert corpus.tokenizer is tokenizer
    assert corpus.train.target.ids.max() < tokenizer.output_size
    assert decoded(corpus, corpus.train) == [("A glass", "window کا شیشہ")]


@pytest.mark.parametrize(
    "name", ["summary.json", "tokenizer.model", "train.target.ids", "valid.source.offsets"]
)
def test_a_damaged_entry_is_made_again(run, aligned, pairs, cache_folder, builds, name):
    fingerprint = run(**aligned(pairs)).fingerprint
    (path,) = cache_folder.glob(f"*/{name}")
    path.write_bytes(path.read_bytes()[:8])
    assert (run(**aligned(pairs)).fingerprint, len(builds)) == (fingerprint, 2)


def test_an_interrupted_run_leaves_no_entry(run, aligned, pairs, cache_folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(dataset.Tokenizer, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(**aligned(pairs))
    assert not [path for path in cache_folder.iterdir() if path.is_dir()]


def test_concurrent_runs_share_one_preparation(run, aligned, pairs, builds):
    files = aligned(pairs)
    with ThreadPoolExecutor(3) as pool:
        fingerprints = set(pool.map(lambda _: run(**files).fingerprint, range(3)))
    assert len(fingerprints) == len(builds) == 1


def test_an_unusable_cache_names_the_variable(run, write, monkeypatch):
    monkeypatch.setenv("SEQ2SEQ_CACHE", write("a.txt", ["text"]))
    with pytest.raises(UserError, match="SEQ2SEQ_CACHE"):
        run(text="a.txt")


def test_another_process_gets_the_same_ids_without_heavy_imports(aligned, pairs, cache_folder):
    aligned(pairs)
    fingerprint = dataset.prepare(CorpusConfig(("train.en",), ("train.ur",)), VocabularyConfig()).fingerprint
    shutil.rmtree(cache_folder)
    program = (
        "import sys; from seq2seq.data.dataset import *;"
        "print(prepare(CorpusConfig(('train.en',), ('train.ur',)), VocabularyConfig()).fingerprint,"
        "*{'torch', 'datasets', 'pyarrow', 'python_calamine'} & set(sys.modules))"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(seq2seq.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split() == [
        fingerprint
    ]


def test_an_edit_to_the_normalising_code_takes_effect(write, tmp_path):
    shutil.copytree(Path(seq2seq.__file__).parent, "seq2seq", ignore=shutil.ignore_patterns("__pycache__"))
    write("a.txt", ["Capital Letters"])
    program = (
        "from seq2seq.data.dataset import *;"
        "corpus = prepare(CorpusConfig(text=('a.txt',)), VocabularyConfig());"
        "print(*corpus.tokenizer.decode(corpus.train.target), end='')"
    )

    def prepared():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    assert prepared() == "Capital Letters"
    with Path("seq2seq/data/text.py").open("a", encoding="utf-8") as code:
        code.write("\nnormalise = lambda text, language: text.lower()\n")
    assert prepared() == "capital letters"


def test_a_dictionary_is_no_part_of_the_corpus_or_its_key(run, aligned, write, pairs, builds):
    plain, taught = run(**aligned(pairs)), run(**aligned(pairs), dictionary=write("d.tsv", ["sun\tسورج"]))
    assert (plain.fingerprint, len(builds)) == (taught.fingerprint, 1)


def test_an_entry_that_a_killed_run_left_unfinished_is_made_again(run, aligned, pairs, cache_folder, builds):
    fingerprint = run(**aligned(pairs)).fingerprint
    (summary,) = cache_folder.glob("*/summary.json")
    summary.unlink()
    assert (run(**aligned(pairs)).fingerprint, len(builds)) == (fingerprint, 2)
