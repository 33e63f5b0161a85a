"""No run is lost, and a broken run ends with the weights of an unbroken one."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import seq2seq
from seq2seq import UserError
from seq2seq.checkpoint import read_tensors
from seq2seq.training.run_dir import RunFolder
from seq2seq.training.trainer import Trainer

KILLS = int(os.environ.get("SEQ2SEQ_KILLS", 3))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def state_of(folder):
    return RunFolder(folder).load_checkpoint()[0]


def step_of(folder):
    return max((int(path.stem.split("-")[1]) for path in folder.glob("checkpoint-*")), default=-1)


def assert_same_run(folder, other):
    torch.testing.assert_close(state_of(folder), state_of(other), atol=0, rtol=0)
    best = (seq2seq.load(own).members[0].network.state_dict() for own in (folder, other))
    torch.testing.assert_close(*best, atol=0, rtol=0)


def wait_for_step(process, folder, step):
    deadline = time.monotonic() + 120
    while step_of(folder) < step and process.poll() is None:
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def interrupt(monkeypatch):
    """Trains until Ctrl-C is pressed during the given step."""

    def interrupt(at, **options):
        update = Trainer.train_step

        def pressing(self, batch, step, rate):
            if step + 1 == at:
                signal.raise_signal(signal.SIGINT)
            return update(self, batch, step, rate)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Trainer, "train_step", pressing)
            seq2seq.train(**options)

    return interrupt


@pytest.mark.parametrize(
    ("corpus", "options"),
    [
        ("toy", {"steps": 40, "precision": "auto"}),
        ("toy", {"epochs": 9, "cell": "gru", "accumulate": 2, "batch_tokens": 80}),
        ("toy_text", {"steps": 40, "carry_state": True, "window": 5, "precision": "auto"}),
        ("toy_text", {"steps": 40, "window": 3, "cell": "gru"}),
    ],
)
def test_ctrl_c_saves_and_resuming_ends_bit_for_bit_the_same(corpus, options, request, interrupt, tmp_path):
    options = request.getfixturevalue(corpus) | options | {"validate_every": 15}
    seq2seq.train(**options, out=tmp_path / "whole")
    interrupt(7, **options, out=tmp_path / "broken")
    assert step_of(tmp_path / "broken") == 7 and seq2seq.load(tmp_path / "broken")
    shutil.move(tmp_path / "broken", tmp_path / "moved")
    interrupt(22, resume=True, out=tmp_path / "moved")
    seq2seq.train(**options, resume=True, out=tmp_path / "moved")
    assert_same_run(tmp_path / "whole", tmp_path / "moved")


@posix
def test_kills_at_random_moments_lose_nothing(toy, command, script, tmp_path):
    options, folder = (
        toy | {"steps": 15 * KILLS + 20, "validate_every": 3, "patience": 0},
        tmp_path / "killed",
    )
    seq2seq.train(**options, out=tmp_path / "whole")
    moments = random.Random(1)
    for kill in range(KILLS):
        process = subprocess.Popen(command("train", **options, out=folder, resume=True))
        wait_for_step(process, folder, step_of(folder) + 1)
        time.sleep(moments.uniform(0, 0.03))
        while kill % 2 and process.poll() is None and not any(folder.glob(".*.partial")):
            pass  # every other kill is aimed at a save
        process.kill()
        assert process.wait() == -signal.SIGKILL
    script("train", **options, out=folder, resume=True)
    assert_same_run(tmp_path / "whole", folder)
    assert not any(folder.glob(".*.partial"))


@posix
def test_sigterm_saves_and_a_second_trainer_is_kept_out(toy, command, tmp_path):
    options = toy | {"steps": 10**6, "validate_every": 10, "patience": 0, "out": tmp_path}
    process = subprocess.Popen(command("train", **options), stderr=subprocess.PIPE, text=True)
    try:
        wait_for_step(process, tmp_path, 10)
        assert process.poll() is None  # or the intruder would train without end
        for intruder in ({"resume": True}, {"overwrite": True}):
            with pytest.raises(UserError, match="Another trainer"):
                seq2seq.train(**options, **intruder)
    finally:
        process.terminate()
    messages = process.communicate()[1]
    assert process.returncode == 143 and f"Saved at step {step_of(tmp_path):,}." in messages


def test_a_damaged_last_checkpoint_leaves_the_one_before(toy, interrupt, tmp_path, capsys):
    options = toy | {"steps": 50, "validate_every": 10}
    seq2seq.train(**options, out=tmp_path / "whole")
    interrupt(35, **options, out=tmp_path / "run")
    last = tmp_path / "run/checkpoint-35.safetensors"
    last.write_bytes(last.read_bytes()[:-4] + b"oops")
    seq2seq.train(resume=True, out=tmp_path / "run")
    assert "checkpoint-35.safetensors is damaged" in capsys.readouterr().err
    assert_same_run(tmp_path / "whole", tmp_path / "run")


def test_a_full_disk_leaves_the_checkpoint_before_and_the_curves_do_not_overlap(toy, tmp_path, monkeypatch):
    options, fsync = toy | {"steps": 60, "validate_every": 20}, os.fsync
    seq2seq.train(**options, out=tmp_path / "whole")

    def filling(descriptor):
        if step_of(tmp_path / "run") == 20:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", filling)
        seq2seq.train(**options, out=tmp_path / "run")
    time.sleep(1)  # event files are read in the order of their names, which hold the second
    seq2seq.train(resume=True, out=tmp_path / "run")
    assert_same_run(tmp_path / "whole", tmp_path / "run")
    curve = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("train/loss")
    assert [event.step for event in curve] == [10, 20, 30, 40, 50, 60]


def test_a_changed_model_or_corpus_is_refused_with_what_changed(toy_text, tmp_path):
    text = shutil.copy(toy_text["text"], tmp_path)
    seq2seq.train(**toy_text | {"text": text}, steps=2, out=tmp_path / "run")
    with pytest.raises(UserError, match="--cell is gru but was lstm; --hidden-size is 8 but was 32"):
        seq2seq.train(resume=True, out=tmp_path / "run", cell="gru", hidden_size=8)
    (tmp_path / "toy.en").write_text("Ali eats.\n" + toy_text["text"].read_text())
    with pytest.raises(UserError, match=r"corpus has changed.*training examples: 114 then, 115 now"):
        seq2seq.train(resume=True, out=tmp_path / "run")


def test_a_run_that_moved_with_its_corpus_resumes(toy_text, tmp_path):
    (tmp_path / "old").mkdir()
    text = shutil.copy(toy_text["text"], tmp_path / "old")
    seq2seq.train(**toy_text | {"text": text}, valid_text=text, steps=2, out=tmp_path / "old/run")
    run = (tmp_path / "old").rename(tmp_path / "new") / "run"
    seq2seq.train(resume=True, out=run, steps=3)
    seq2seq.train(resume=True, out=run, steps=4, text=toy_text["text"])
    assert step_of(run) == 4


def test_resuming_brings_back_lost_weights(toy, tmp_path):
    seq2seq.train(**toy, steps=2, out=tmp_path)
    weights = seq2seq.load(tmp_path).members[0].network.state_dict()
    (tmp_path / "model.safetensors").write_bytes(b"")
    restored = seq2seq.train(resume=True, out=tmp_path).members[0].network.state_dict()
    torch.testing.assert_close(restored, weights, atol=0, rtol=0)


def test_a_new_budget_extends_a_finished_run(toy, tmp_path):
    seq2seq.train(**toy, steps=5, out=tmp_path)
    seq2seq.train(resume=True, out=tmp_path)
    assert step_of(tmp_path) == 5
    with pytest.raises(UserError, match="has had 5 steps"):
        seq2seq.train(resume=True, out=tmp_path, steps=3)
    seq2seq.train(resume=True, out=tmp_path, steps=8)
    assert step_of(tmp_path) == 8


def test_resuming_nothing_is_refused(tmp_path):
    with pytest.raises(UserError, match="no run to resume"):
        seq2seq.train(resume=True, out=tmp_path)


# A process group's thread that is still there when Python exits aborts the process, now and then.
COUNTING_THREADS = """
import atexit, pathlib, runpy, sys
names = lambda: [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: print(f"[{sum('gloo_runloop' in name for name in names())} threads left]", end=""))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def two_processes(command, **options):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    each = ["--no-python", sys.executable, "-c", COUNTING_THREADS, *command("train", **options)[1:]]
    words = [sys.executable, *launcher, *each]
    return subprocess.Popen(words, env=os.environ | loopback, stdout=subprocess.PIPE, text=True)


def changes_and_momenta(folder):
    """The update rules ignore a gradient's scale, so only the momenta would show a wrong divisor."""
    first, last = read_tensors(folder / "checkpoint-0.safetensors")[0], state_of(folder)
    # The keys' bias cancels in the softmax, so its gradient is nothing but rounding.
    weights = [name for name in first if name.startswith("weights/") and "key_and_value.bias" not in name]
    momenta = {name: tensor for name, tensor in last.items() if name.endswith("momentum")}
    return {name: last[name] - first[name] for name in weights} | momenta


def assert_same_updates(folder, other):
    found = changes_and_momenta(folder)
    for name, expected in changes_and_momenta(other).items():
        assert (found[name] - expected).norm() < 0.02 * expected.norm(), name


@posix
def test_two_processes_and_accumulation_each_equal_one_doubled_batch(toy, command, tmp_path):
    options = toy | {"epochs": 1, "dropout": 0.0, "learning_rate": 0.001, "clip": 1000.0}
    seq2seq.train(**options, batch_tokens=160, out=tmp_path / "doubled")
    seq2seq.train(**options, batch_tokens=80, accumulate=2, out=tmp_path / "accumulated")
    process = two_processes(command, **options, batch_tokens=80, out=tmp_path / "shared")
    assert process.communicate(timeout=120)[0].count("Best in validation") == 1
    assert step_of(tmp_path / "shared") == step_of(tmp_path / "doubled") > 2
    for name in ("accumulated", "shared"):
        assert_same_updates(tmp_path / name, tmp_path / "doubled")


@posix
def test_two_processes_fine_tune_a_model_with_an_own_cell(toy, command, tmp_path):
    (tmp_path / "own.py").write_text("from seq2seq.model.cells import GRU\nclass Own(GRU): pass\n")
    options = toy | {"cell": f"{tmp_path / 'own.py'}:Own", "steps": 2}
    seq2seq.train(**options, out=tmp_path / "first")
    process = two_processes(command, **options, init_from=tmp_path / "first", out=tmp_path / "run")
    assert "own.py:Own --model" in process.communicate(timeout=120)[0] and process.returncode == 0


@pytest.mark.parametrize("corpus", ["toy", "toy_text"])
def test_parts_that_get_no_rows_add_nothing(corpus, request, tmp_path):
    options = request.getfixturevalue(corpus) | {"steps": 3, "learning_rate": 0.001}
    options |= {"window": 3} if corpus == "toy_text" else {}
    seq2seq.train(**options, batch_tokens=32, out=tmp_path / "whole")
    seq2seq.train(**options, batch_tokens=2, accumulate=16, out=tmp_path / "parts")
    assert_same_updates(tmp_path / "parts", tmp_path / "whole")


@posix
def test_two_processes_stop_on_ctrl_c_resume_and_end_together_on_time(toy_text, command, tmp_path):
    options = toy_text | {"carry_state": True, "window": 5, "validate_every": 10, "patience": 0}
    process = two_processes(command, **options, steps=10**6, out=tmp_path)
    wait_for_step(process, tmp_path, 10)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0].count("[0 threads left]") == 2
    stopped_at = step_of(tmp_path)
    process = two_processes(command, resume=True, minutes=0.1, out=tmp_path)
    assert process.communicate(timeout=120)[0].count("[0 threads left]") == 2
    assert process.returncode == 0 and step_of(tmp_path) > stopped_at >= 10
    assert RunFolder(tmp_path).load_checkpoint()[1]["finished"]
