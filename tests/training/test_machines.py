"""Two machines that share no folder, as two processes on the loopback. See also scripts/bench/nodes.py."""

import os
import shutil
import subprocess
import sys

import pytest
import torch.distributed as dist

import seq2seq
from seq2seq import UserError
from seq2seq.training.run_dir import RunFolder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

# A stopped process is as silent as a machine without power: its connections stay open.
FREEZING = """
import os, runpy, signal, sys
from seq2seq.training import distributed, trainer
def train_step(self, batch, step, rate, update=trainer.Trainer.train_step):
    if step == 13 and distributed.rank() == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    return update(self, batch, step, rate)
trainer.Trainer.train_step, distributed._LONGEST_SILENCE = train_step, 5
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture
def start(toy_text, command, tmp_path):
    """Starts a machine as torchrun would. Its store lasts through restarts, as torchrun's does."""
    store, processes = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False), []

    def start(machine, rank, *wrapper, **options):
        (folder := tmp_path / machine).mkdir(exist_ok=True)
        text = shutil.copy(toy_text["text"], folder)
        options |= toy_text | {"text": text, "steps": 20, "validate_every": 10, "resume": True}
        environment = {
            **{"RANK": str(rank), "WORLD_SIZE": "2", "TORCHELASTIC_USE_AGENT_STORE": "True"},
            **{"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)},
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "SEQ2SEQ_CACHE": str(folder / "cache"),
        }
        words = [sys.executable, *wrapper, *command("train", **options)[1:]]
        processes.append(
            subprocess.Popen(
                words, cwd=folder, env=os.environ | environment, stderr=subprocess.PIPE, text=True
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def ending(process):
    messages = process.communicate(timeout=600)[1]
    assert "Traceback" not in messages, messages
    return process.returncode, messages


def test_a_job_that_loses_a_machine_ends_and_resumes_with_other_ranks(start, tmp_path):
    survivor, lost = start("a", 0, "-c", FREEZING), start("b", 1, "-c", FREEZING)
    status, messages = ending(survivor)
    assert status == 2 and "cannot be reached" in messages
    lost.kill()
    (status, messages), (other_status, _) = map(ending, [start("a", 1), start("b", 0)])
    assert status == other_status == 0 and "Resuming at step 10" in messages
    (run,) = tmp_path.glob("*/checkpoints/*")
    assert run.parents[1].name == "a" and RunFolder(run).load_checkpoint()[1]["step"] == 20


def test_machines_that_would_train_differently_are_refused(start):
    for status, messages in map(ending, [start("a", 0, batch_tokens=50), start("b", 1, batch_tokens=70)]):
        assert status == 2 and "differ in --batch-tokens: 50, 70" in messages


@pytest.mark.parametrize("options", [{}, {"overwrite": True}])
def test_restarts_that_would_begin_again_are_refused(options, toy_text, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_MAX_RESTARTS", "3")
    with pytest.raises(UserError, match="give --resume"):
        seq2seq.train(**toy_text, **options, steps=1, out=tmp_path)
    assert seq2seq.train(**toy_text, steps=1, resume=True, out=tmp_path)
