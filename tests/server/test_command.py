"""`seq2seq serve`, as a process."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace

import httpx
import pytest

from seq2seq.cli.main import run
from seq2seq.errors import UserError
from seq2seq.info import ModelInfo
from seq2seq.server.app import Listener
from seq2seq.server.config import ServerConfig

OWN_CLASSES = """
from seq2seq.model.attention import ATTENTIONS
from seq2seq.model.cells import CELLS

class MyCell(CELLS["{cell}"]): ...
class MyAttention(ATTENTIONS["{attention_type}"]): ...
"""


@pytest.fixture
def started(command, tmp_path):
    """Starts the command, and returns its process and a client."""
    # A shell's background job ignores Ctrl-C, and so would its children. A handler is not inherited.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGINT, earlier)

        def started(*arguments, **options):
            words = command("serve", *arguments, port=0, **options)
            server = stack.enter_context(
                subprocess.Popen(words, cwd=tmp_path, stderr=subprocess.PIPE, text=True)
            )
            stack.callback(server.kill)
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            return server, stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60))

        yield started


def names(client):
    return [model["name"] for model in client.get("/api/catalogue").json()["models"]]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_it_serves_the_newest_of_each_kind_until_interrupted(
    started, translator_folder, writer_folder, tmp_path
):
    shutil.copytree(translator_folder, tmp_path / "checkpoints" / "mine")
    shutil.copytree(writer_folder, tmp_path / "checkpoints" / "news")
    server, client = started()
    assert client.base_url.host == "127.0.0.1" and names(client) == ["mine", "news"]
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 130 and "Traceback" not in server.stderr.read()


def test_a_model_with_its_own_classes_is_served_beside_others(started, script, translator_folder, tmp_path):
    for folder in ("run", "plain/run"):
        shutil.copytree(translator_folder, tmp_path / folder)
    info = ModelInfo.load(translator_folder)
    (tmp_path / "own.py").write_text(OWN_CLASSES.format(**asdict(info.model)))
    own = replace(info.model, cell="FILE.py:MyCell", attention_type="FILE.py:MyAttention")
    replace(info, model=own).save(tmp_path / "run")

    assert "FILE.py:My" in script("serve", model="run", port=0, status=2).stderr
    classes = {"cell": "own.py:MyCell", "attention_type": "own.py:MyAttention"}
    _, client = started("--model", "run", "--model", "plain/run", **classes)
    assert names(client) == ["run", "run-2"]
    answer = client.post("/api/translate", json={"text": "The king eats fish.", "model": "run"}).json()
    assert answer["text"] == "بادشاہ مچھلی کھاتا ہے۔"


def test_help_imports_neither_torch_nor_the_extra(script):
    done = script("serve", help=True, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--max-characters" in done.stdout and "tyro" in done.stderr
    assert not re.search(r"\| +(torch|fastapi|uvicorn)$", done.stderr, re.MULTILINE)


def test_without_the_extra_there_is_one_message(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(SystemExit, match="2"):
        run("serve", [])
    (line,) = capsys.readouterr().err.splitlines()
    assert 'pip install -e ".[serve]"' in line


def test_without_a_model_it_says_how_to_get_one(script):
    assert "seq2seq train" in script("serve", status=2).stderr


def test_a_busy_port_is_a_users_mistake(client):
    with pytest.raises(UserError, match="--port"):
        Listener(ServerConfig(port=client.base_url.port))
