"""A run costs its user no file, no model and no budget, and leaves its host as it was."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import seq2seq
from seq2seq import UserError, files
from seq2seq.checkpoint import SavedModel
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.training.arguments import parse_arguments
from seq2seq.training.run import set_up
from seq2seq.training.run_dir import RunFolder
from seq2seq.training.trainer import Trainer

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


class Killed(BaseException):
    pass


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != ".seq2seq.lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def put(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(b"mine")


def progress_of(folder):
    return RunFolder(folder).load_checkpoint()[1]


def same_weights(folder, other):
    ours, theirs = (SavedModel.load(own).network.state_dict() for own in (folder, other))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def before_update(patch, number, action):
    update, calls = Trainer.train_step, []

    def updating(*arguments):
        calls.append(1)
        if len(calls) == number:
            action()
        return update(*arguments)

    patch.setattr(Trainer, "train_step", updating)


@pytest.fixture
def ctrl_c():
    """Presses it. A shell's background job would otherwise ignore it."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture(scope="module")
def corpus(toy):
    return {name: toy[name] for name in ("source", "target", "precision", "device")}


@pytest.fixture(scope="module")
def old_run(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    seq2seq.train(**toy, both_directions=True, steps=12, learning_rate=0.01, out=folder)
    return folder


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "tokenizer.json",
        "tokenizer.model",
        "model.json",
        "run-history.json",
        "checkpoint-1000.safetensors",
        "tensorboard/events.out.tfevents.1.host",
        "tensorboard/projector_config.pbtxt",
        "synthetic-target.txt",
        "first-stage/model.safetensors",
    ],
)
def test_a_users_file_with_one_of_a_runs_names_is_refused_and_kept(name, resume, toy, tmp_path):
    put(tmp_path, name)
    stages = {"monolingual": toy["target"]} if name.startswith(("synthetic", "first")) else {}
    with pytest.raises(UserError, match=r"already holds .*--overwrite"):
        seq2seq.train(**toy, **stages, steps=1, resume=resume, out=tmp_path)
    assert contents(tmp_path) == {name: b"mine"}


def test_unrelated_files_outlast_a_run_and_its_replacement(toy_text, tmp_path):
    names = ".lock", ".notes.1.partial", "tensorboard/.a.partial", "checkpoint-x.safetensors", "first-stage/a"
    for name in names:
        put(tmp_path, name)
    for overwrite in (False, True):
        seq2seq.train(**toy_text, steps=1, overwrite=overwrite, out=tmp_path)
        assert all((tmp_path / name).read_bytes() == b"mine" for name in names)


def test_a_run_without_a_folder_passes_over_the_users(toy_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path, "checkpoints/toy/tokenizer.json")
    seq2seq.train(**toy_text, steps=1)
    assert contents(tmp_path / "checkpoints/toy") == {"tokenizer.json": b"mine"}


@pytest.mark.parametrize(
    ("method", "repeats_the_command"),
    [("save_record", True), ("save_checkpoint", True), ("save_checkpoint", False)],
)
def test_a_run_killed_before_it_trains_goes_on(method, repeats_the_command, toy_text, tmp_path, monkeypatch):
    def dying(*_):
        raise Killed

    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(RunFolder, method, dying)
        seq2seq.train(**toy_text, steps=2)
    seq2seq.train(**toy_text | {"steps": 2} if repeats_the_command else {}, resume=True)
    assert progress_of(tmp_path / "checkpoints/toy")["step"] == 2


@pytest.mark.parametrize("back_translates", [False, True])
@pytest.mark.parametrize("failure", ["full disk", "Ctrl-C"])
def test_a_failed_overwrite_of_its_own_parent_leaves_the_old_run_and_resumes(
    failure, back_translates, corpus, toy_pairs, old_run, tmp_path, monkeypatch, ctrl_c
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run, text = shutil.copytree(old_run, tmp_path / "run"), tmp_path / "news.ur"
    text.write_text("".join(f"کل {target}\n" for _, target in toy_pairs[:9]), encoding="utf-8")
    options = corpus | {"init_from": run, "steps": 3} | ({"monolingual": text} if back_translates else {})
    with monkeypatch.context() as patch, pytest.raises((UserError, KeyboardInterrupt)):
        fail = ctrl_c if failure == "Ctrl-C" else lambda: patch.setattr(os, "fsync", full)
        before_update(patch, 4 if back_translates else 2, fail)
        seq2seq.train(**options, overwrite=True, out=run)
    assert contents(old_run).items() <= contents(run).items()
    seq2seq.train(resume=True, out=run)
    assert progress_of(run)["step"] == 3 and not (run / "replacement.partial").exists()
    assert "replacement.partial" not in (run / "run.json").read_text()
    seq2seq.train(resume=True, steps=4, out=run)
    assert progress_of(run)["step"] == 4


def test_a_kill_at_any_moment_of_the_move_leaves_one_whole_model(toy_text, old_run, tmp_path, monkeypatch):
    run, moments = shutil.copytree(old_run, tmp_path / "run"), []

    def copying(change):
        def copied(*arguments, **keywords):
            moments.append(shutil.copytree(run, tmp_path / f"moment-{len(moments)}"))
            return change(*arguments, **keywords)

        return copied

    def watched(folder, take_over=RunFolder.take_over):
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, copying(getattr(os, name)))
            take_over(folder)

    with monkeypatch.context() as patch:
        patch.setattr(RunFolder, "take_over", watched)
        seq2seq.train(**toy_text, steps=1, overwrite=True, out=run)
    is_new = [same_weights(moment, run) for moment in moments]
    assert is_new == sorted(is_new) and not is_new[0] and is_new[-1]
    for moment, new in zip(moments, is_new, strict=True):
        assert new or same_weights(moment, old_run)
        seq2seq.train(resume=True, out=moment)
        assert same_weights(moment, run) and progress_of(moment)["step"] == 1
        assert Tokenizer.load(moment).fingerprint == Tokenizer.load(run).fingerprint


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_parent_that_nothing_beats_is_kept(is_killed, corpus, old_run, tmp_path, monkeypatch, capsys):
    def dying(*_):
        raise Killed

    options = corpus | {"init_from": old_run, "steps": 4, "learning_rate": 5.0, "out": tmp_path}
    if is_killed:  # before the parent is scored
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr("seq2seq.training.trainer.Trainer.run", dying)
            seq2seq.train(**options)
    seq2seq.train(**options, resume=is_killed)
    assert same_weights(tmp_path, old_run) and "No validation beat" in capsys.readouterr().err


def test_a_parent_that_is_beaten_is_replaced(corpus, old_run, tmp_path, capsys):
    seq2seq.train(**corpus, init_from=old_run, steps=20, learning_rate=0.005, out=tmp_path)
    said = capsys.readouterr().err
    assert "Step 0" in said and "No validation beat" not in said and not same_weights(tmp_path, old_run)


def wait_for(process, condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


@posix
def test_a_closed_terminal_saves(toy_text, command, tmp_path):
    window, terminal = os.openpty()
    # A session's leader takes the first terminal that it opens, and gets SIGHUP when that closes.
    attach = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    words = command("train", **toy_text, steps=10**6, validate_every=10**6, out=tmp_path)
    process = subprocess.Popen([sys.executable, "-c", attach, *words], stdin=terminal)
    try:
        wait_for(process, lambda: any(tmp_path.glob("tensorboard/*.options")))
        os.close(window)
        assert process.wait(60) == 128 + signal.SIGHUP
    finally:
        process.kill()
        os.close(terminal)
    assert progress_of(tmp_path)["step"] > 0 and seq2seq.load(tmp_path)


@posix
def test_nohup_keeps_a_run_going_without_its_terminal(toy_text, tmp_path, monkeypatch):
    def gone(*_):
        raise OSError(errno.EIO, "Input/output error")

    def hang_up():
        signal.raise_signal(signal.SIGHUP)
        monkeypatch.setattr("tqdm.tqdm.write", gone)

    before_update(monkeypatch, 1, hang_up)
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        seq2seq.train(**toy_text, steps=3, validate_every=1, out=tmp_path)
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert progress_of(tmp_path)["finished"]


@posix
def test_time_spent_stopped_is_not_charged(toy_text, command, tmp_path):
    began, pause = time.monotonic(), 3
    process = subprocess.Popen(command("train", **toy_text, minutes=60, validate_every=10**6, out=tmp_path))
    try:
        wait_for(process, lambda: any(tmp_path.glob("tensorboard/*.options")))
        process.send_signal(signal.SIGSTOP)
        time.sleep(pause)
        process.send_signal(signal.SIGCONT)
        process.terminate()
        process.wait(60)
    finally:
        process.kill()
    # The checkpoint was written after its time was read, so this holds however slow the machine is.
    (checkpoint,) = set(tmp_path.glob("checkpoint-*")) - {tmp_path / "checkpoint-0.safetensors"}
    until_saved = time.monotonic() - began - (time.time() - checkpoint.stat().st_mtime)
    assert progress_of(tmp_path)["seconds"] < until_saved - pause + 1


def refuse_renames(monkeypatch, refuses):
    def replace(draft, path, replace=os.replace):
        if refuses(Path(path)):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(draft, path)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "_RETRY_WAITS", (0, 0, 0), raising=False)


def test_a_rename_that_is_refused_for_a_moment_is_retried(toy_text, old_run, tmp_path, monkeypatch):
    run, tries = shutil.copytree(old_run, tmp_path / "run"), []
    refuse_renames(monkeypatch, lambda path: run in path.parents and (tries.append(1) or len(tries) % 3))
    model = seq2seq.train(**toy_text, steps=2, overwrite=True, out=run)
    assert model.info.kind == "language model" and tries


@pytest.mark.parametrize("trouble", ["held files", "no folder"])
def test_training_never_stops_for_the_dashboard(trouble, toy_text, tmp_path, monkeypatch, capsys):
    if trouble == "no folder":
        put(tmp_path, "tensorboard")
    refuse_renames(monkeypatch, lambda path: path.parent.name == "tensorboard")
    seq2seq.train(**toy_text, steps=4, validate_every=2, out=tmp_path)
    assert progress_of(tmp_path)["finished"] and capsys.readouterr().err.count("TensorBoard will lack") == 1


def test_the_library_leaves_its_host_alone(toy_text, tmp_path, monkeypatch):
    def settings():
        return torch.get_num_threads(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    before, threads = settings(), []
    monkeypatch.setattr(
        "seq2seq.kernels.device.tune_memory", lambda: pytest.fail("the host's malloc was changed")
    )
    before_update(monkeypatch, 1, lambda: threads.append(torch.get_num_threads()))
    seq2seq.train(**toy_text, steps=1, threads=2, out=tmp_path)
    seq2seq.load(tmp_path, threads=3).generate(seed=1)
    assert settings() == before and threads == [2]


def test_sigterm_saves_and_then_reaches_the_hosts_handler(toy_text, tmp_path, monkeypatch):
    saved_steps = []
    before_update(monkeypatch, 2, lambda: signal.raise_signal(signal.SIGTERM))
    earlier = signal.signal(signal.SIGTERM, lambda *_: saved_steps.append(progress_of(tmp_path)["step"]))
    try:
        with pytest.raises(KeyboardInterrupt, match="SIGTERM"):
            seq2seq.train(**toy_text, steps=5, out=tmp_path)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    assert saved_steps == [2]


def test_a_second_ctrl_c_raises_at_once(toy_text, tmp_path, monkeypatch, ctrl_c):
    before_update(monkeypatch, 2, lambda: (ctrl_c(), ctrl_c()))
    with pytest.raises(KeyboardInterrupt):
        seq2seq.train(**toy_text, steps=5, out=tmp_path)
    assert progress_of(tmp_path)["step"] == 0


@pytest.mark.parametrize("name", ["auto", "cuda", "cuda:0"])
def test_a_rank_takes_its_own_gpu_before_it_touches_any(name, toy_text, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("seq2seq.training.distributed.world_size", lambda: 2)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    monkeypatch.setattr(torch.distributed, "all_gather_object", lambda values, value: None)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda *arguments: None)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(
        "seq2seq.training.run.choose_device", lambda name: calls.append(name) or torch.device("cpu")
    )
    set_up(parse_arguments(None, toy_text | {"device": name, "out": tmp_path}))
    assert calls == [1, "cuda:1"]


def test_a_loaded_model_works_with_its_threads(old_run, monkeypatch):
    model, counts = seq2seq.load(old_run, threads=3), []
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    model.translate("Ali buys rice.")
    model.score(["Ali buys rice."], ["علی"])
    assert counts == [3, 1, 3, 1]


@pytest.mark.parametrize("name", ["train", "translate"])
def test_the_commands_tune_their_process(name, toy, old_run, command, tmp_path):
    options = toy | {"steps": 1, "out": tmp_path} if name == "train" else {"model": old_run}
    code = "import os, runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__'); print(os.environ)"
    words = [sys.executable, "-c", code, *command(name, **options)[1:]]
    clean = {key: value for key, value in os.environ.items() if "CACHE_CAPACITY" not in key}
    assert b"CACHE_CAPACITY" in subprocess.run(words, input=b"Ali", env=clean, capture_output=True).stdout
