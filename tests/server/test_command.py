"""`seq2seq serve`, as a process."""

import os
import re
import shutil
import signal
import subprocess
import sys

import httpx
import pytest

from seq2seq.cli.main import run
from seq2seq.errors import UserError
from seq2seq.server.config import ServerConfig
from seq2seq.server.listening import Listener


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_it_serves_the_newest_of_each_kind_until_interrupted(
    command, translator_folder, writer_folder, tmp_path
):
    shutil.copytree(translator_folder, tmp_path / "checkpoints" / "mine")
    shutil.copytree(writer_folder, tmp_path / "checkpoints" / "news")
    with subprocess.Popen(
        command("serve", port=0), cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+", line)))
            assert url.startswith("http://127.0.0.1:")
            models = httpx.get(f"{url}/api/catalogue", trust_env=False, timeout=60).json()["models"]
            assert [model["name"] for model in models] == ["mine", "news"]
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 130 and "Traceback" not in server.stderr.read()
        finally:
            server.kill()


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
