"""Runs the README's commands in their order, in an empty folder, on a toy corpus and a few updates."""

import re
import shlex
from pathlib import Path

import openpyxl
import uvicorn
from fastapi.testclient import TestClient
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer

from seq2seq.cli.main import run

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
INSTALLING = (
    "python3 -m venv ",
    ". .venv/bin/activate",
    "pip install ",
    "python -m pytest",
)
"""These are .ci/run's part."""


def blocks(language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", README, flags=re.DOTALL | re.MULTILINE)
    return [block for kind, block in found if kind == language]


def commands():
    """A transcript, which begins with $, needs a trained model and so comes last."""
    for line in "".join(sorted(blocks(""), key=lambda block: block.startswith("$"))).splitlines():
        if line.isascii():  # the rest is a model's output
            parts = [part.strip() for part in line.removeprefix("$ ").split("&&")]
            yield from (shlex.split(p, comments=True) for p in parts if p and not p.startswith(INSTALLING))


def write_corpus(pairs):
    sources, targets = ("\n".join(side) for side in zip(*pairs, strict=True))
    for name in ("train.en", "test.en", "news.txt", "train.ur", "test.ur"):
        Path(name).write_text(targets if name.endswith(".ur") else sources, encoding="utf-8")
    workbook = openpyxl.Workbook()
    for row in [("English", "Urdu"), *pairs]:
        workbook.active.append(row)
    workbook.save("pairs.xlsx")


def test_the_readme_s_commands_run(toy_pairs, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    served = []

    def ask_once(server, *_, **__):
        with TestClient(server.config.app, base_url="http://localhost") as client:
            served.append(client.post("/translate", json={"q": "Ali eats.", "source": "en", "target": "ur"}))

    monkeypatch.setattr(uvicorn.Server, "run", ask_once)
    write_corpus(toy_pairs)
    ran = set()
    for program, first, *arguments in commands():
        name = "tensorboard" if program == "tensorboard" else Path(first).stem
        ran.add(name)
        if name == "tensorboard":
            assert first == "--logdir" and EventMultiplexer().AddRunsFromDirectory(*arguments).Runs()
            continue
        assert program == "seq2seq" or (Path(__file__).parents[1] / first).is_file()
        if name == "train":
            arguments = shlex.split(re.sub(r"--minutes \S+", "", shlex.join(arguments)))
            arguments += ["--steps", "3", "--hidden-size", "16", "--embedding-size", "16"]
        run(name, [*arguments, *["--port", "0"] * (name == "serve")])
        if name == "export":
            assert list(tmp_path.rglob("mine.zip"))
            continue
        assert served[0].json()["translatedText"] if name == "serve" else capfd.readouterr().out.strip(), name
    assert ran == {"train", "translate", "generate", "evaluate", "serve", "export", "tensorboard"}
    for program in blocks("python"):
        exec(program, {})
