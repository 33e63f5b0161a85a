import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import seq2seq

ROOT = Path(__file__).resolve().parents[1]

SUBJECTS = {
    "the boy": "لڑکا",
    "the farmer": "کسان",
    "the doctor": "ڈاکٹر",
    "Ali": "علی",
    "the king": "بادشاہ",
}
VERBS = {"buys": "خریدتا", "sells": "بیچتا", "eats": "کھاتا", "brings": "لاتا"}
THINGS = {"rice": "چاول", "bread": "روٹی", "fish": "مچھلی", "apples": "سیب", "honey": "شہد", "meat": "گوشت"}
PAIRS = [
    (f"{who[0].upper()}{who[1:]} {does} {what}.", f"{SUBJECTS[who]} {THINGS[what]} {VERBS[does]} ہے۔")
    for who, does, what in itertools.product(SUBJECTS, VERBS, THINGS)
]
TINY = {
    "embedding_size": 32,
    "hidden_size": 32,
    "feedforward_size": 32,
    "precision": "float32",
    "device": "cpu",
}


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """The user's cache is left alone, and tiny models are quickest on one thread."""
    os.environ["SEQ2SEQ_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def toy_pairs():
    return PAIRS


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """The options that train a tiny translator on a toy language."""
    folder = tmp_path_factory.mktemp("toy")
    for name, lines in zip(("toy.en", "toy.ur"), zip(*PAIRS, strict=True), strict=True):
        (folder / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return TINY | {"source": folder / "toy.en", "target": folder / "toy.ur"}


@pytest.fixture(scope="session")
def toy_text(toy):
    """The same for a language model."""
    return TINY | {"text": toy["source"]}


@pytest.fixture(scope="session")
def translator_folder(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("translator")
    seq2seq.train(**toy, steps=200, learning_rate=0.01, dropout=0.0, out=folder)
    return folder


@pytest.fixture(scope="session")
def writer_folder(toy_text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    seq2seq.train(**toy_text, steps=150, learning_rate=0.01, dropout=0.0, out=folder)
    return folder


@pytest.fixture(scope="session")
def command():
    """The command line of a script, with keywords as flags."""

    def command(name, *arguments, **options):
        flags = [(f"--{key.replace('_', '-')}", *([] if v is True else [v])) for key, v in options.items()]
        words = [ROOT / "scripts" / f"{name}.py", *arguments, *itertools.chain(*flags)]
        return [sys.executable, *map(str, words)]

    return command


@pytest.fixture
def script(command, tmp_path):
    """Runs a script as a process in an empty folder, and checks its exit status."""

    def script(name, *arguments, stdin=b"", status=0, env=None, **options):
        done = subprocess.run(
            command(name, *arguments, **options),
            input=stdin,
            capture_output=True,
            cwd=tmp_path,
            env=os.environ | (env or {}),
            timeout=300,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    return script


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    return torch.device(request.param)


@pytest.fixture
def all_in_int8(monkeypatch):
    """Under AVX2, small layers would stay in float32."""
    monkeypatch.setattr("seq2seq.kernels.int8._FEWEST_WEIGHTS", 0)
