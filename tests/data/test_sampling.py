"""A corpus that is larger than the budget can use is sampled, from all over it."""

import json

import pyarrow
import pyarrow.parquet
import pytest

import seq2seq
from seq2seq.errors import UserError

PAIRS = [(f"source {n:05}", f"target {n:05}") for n in range(1, 20_001)]  # 26 bytes each


@pytest.fixture
def written(write, aligned):
    def written(form, pairs=PAIRS):
        if form == "aligned":
            return aligned(pairs, suffixes=("src", "tgt"))
        records = [{"source": source, "target": target} for source, target in pairs]
        if form == "parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), "pairs.parquet")
            return {"pairs": "pairs.parquet"}
        line = {"tsv": "\t".join, "csv": ",".join}.get(form)
        return {"pairs": write(f"pairs.{form}", [*(map(line, pairs) if line else map(json.dumps, records))])}

    return written


@pytest.mark.parametrize("form", ["aligned", "tsv", "csv", "jsonl", "parquet"])
def test_a_sample_is_spread_over_the_corpus_and_keeps_its_line_numbers(run, read, written, form):
    pairs = [
        (source, "" if n > 100 and n % 50 == 0 else target) for n, (source, target) in enumerate(PAIRS, 1)
    ]
    options = written(form, pairs) | {"sample_megabytes": 0.05}
    sample, report = read(**options), run(**options).report
    assert set(sample) < set(PAIRS) and 800 < len(sample) < 4000
    assert {(int(source[-5:]) - 1) // 4000 for source, _ in sample} == set(range(5))
    assert all(line > 200 and line % 50 == 0 for _, line in report.train.places["blank"])
    assert "A sample was read" in str(report)


def test_a_small_input_is_read_whole_beside_a_sample(read, write):
    small = [f"small {n}" for n in range(300)]
    files = write("large.txt", [source for source, _ in PAIRS]), write("small.txt", small)
    lines = read(text=files, sample_megabytes=0.03)
    assert set(small) < set(lines) and 2000 < len(lines) < 2800


def test_more_is_read_if_the_filters_leave_little(read, written):
    pairs = [pair if n % 20 == 0 else PAIRS[0] for n, pair in enumerate(PAIRS)]
    assert len(read(**written("aligned", pairs), sample_megabytes=0.05)) == 1000


def test_unequal_files_are_refused_with_their_whole_counts(run, written, write):
    options = written("aligned") | {"target": write("short.tgt", [target for _, target in PAIRS[:15_000]])}
    with pytest.raises(UserError, match=r"20,000 lines.*15,000"):
        run(**options, sample_megabytes=0.05)


def test_a_corpus_that_is_read_whole_is_cached_for_any_budget(run, written, cache_folder):
    for megabytes in (0, 5, 9):
        run(**written("tsv", PAIRS[:50]), sample_megabytes=megabytes)
    assert sum(path.is_dir() for path in cache_folder.iterdir()) == 1


def test_the_budget_sizes_the_sample_and_a_longer_one_resumes_with_it(written, monkeypatch, capsys):
    monkeypatch.setattr("seq2seq.training.defaults._LEAST_MEGABYTES", 0.05)
    sizes = {"hidden_size": 16, "embedding_size": 16, "batch_tokens": 100}
    seq2seq.train(**written("tsv"), **sizes, steps=1, out="run")
    monkeypatch.setattr("seq2seq.training.defaults._LEAST_MEGABYTES", 50)
    seq2seq.train(resume=True, steps=2, out="run")
    assert capsys.readouterr().err.count("A sample was read: 9.6%") == 2
