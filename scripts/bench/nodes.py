"""Train on two machines, cut one's power and start it again. Every case should end with the same checksum.

    sudo python scripts/bench/nodes.py [CASE ...]

A machine is a network namespace that sees only its own working folder, corpus and cache. A third namespace
holds the bridge between them, so the real network is not touched. It needs Linux and iproute2.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[2]
SWITCH = f"seq2seq-{os.getpid()}"
EVERY, STEPS, PATIENCE = 20, 60, 400  # steps, steps, seconds
TRAIN = (
    f"{shlex.quote(str(ROOT / 'scripts/train.py'))} --source valid.en --target valid.ur --out run --resume "
    f"--steps {STEPS} --validate-every {EVERY} --hidden-size 32 --embedding-size 32 --dropout 0.1"
)
TORCHRUN = f"{shlex.quote(sys.executable)} -m torch.distributed.run --nnodes 2"
LOOP = f"for try in 1 2 3 4 5; do {TORCHRUN} --node-rank $NODE --master-addr 10.0.0.10 {TRAIN} && break; done"
ELASTIC = (
    f"TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 {TORCHRUN} --rdzv-backend c10d --rdzv-endpoint 10.0.0.20 "
    f"--rdzv-conf is_host=$((1 - NODE)) --local-addr $ADDRESS --max-restarts 3 {TRAIN}"
)


class Case(NamedTuple):
    command: str
    victim: int | None
    outage: int
    """Seconds. After a long one, the survivor must have noticed by itself."""
    addresses: tuple[int, int, int]
    """The last byte of each machine's, and of the victim's when it is back. c10d ranks machines by it."""


CASES = {
    "unbroken": Case(LOOP, None, 0, (10, 11, 0)),
    "first": Case(LOOP, 0, 75, (10, 11, 10)),
    "second": Case(LOOP, 1, 5, (10, 11, 11)),
    "new-ranks": Case(ELASTIC, 1, 5, (20, 21, 19)),
}


def ip(*commands: str) -> None:
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


class Machine:
    def __init__(self, folder: Path, node: int, address: int, command: str) -> None:
        self.name, self.port, disk = f"{SWITCH}-{node}", f"port{node}", folder / str(node)
        disk.mkdir(exist_ok=True)
        for name in ("valid.en", "valid.ur"):
            shutil.copy(ROOT / "data/starter" / name, disk)
        peer = f"eth0 address 02:00:00:00:00:{address} netns {self.name}"
        ip(
            f"netns add {self.name}",
            f"-n {SWITCH} link add {self.port} up master switch type veth peer name {peer}",
            f"-n {self.name} address add 10.0.0.{address}/24 dev eth0",
            f"-n {self.name} link set eth0 up",
            f"-n {self.name} link set lo up",
        )
        own = {"NODE": str(node), "ADDRESS": f"10.0.0.{address}", "GLOO_SOCKET_IFNAME": "eth0"}
        own |= {"TMPDIR": str(folder), "SEQ2SEQ_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
        # Its disk is mounted over both disks' parent, and all its processes die with `unshare`.
        script = f'mount --bind "$TMPDIR/$NODE" "$TMPDIR" && cd "$TMPDIR" || exit; exec >>log 2>&1; {command}'
        words = ["ip", "netns", "exec", self.name, "unshare", "--pid", "--kill-child", "--mount-proc"]
        self.process = subprocess.Popen([*words, "sh", "-c", script], env=os.environ | own)

    def power_off(self) -> None:
        """The cable goes first, so that the other machine hears of no closed connection."""
        ip(f"-n {SWITCH} link delete {self.port}")
        self.process.kill()
        self.process.wait()
        ip(f"netns delete {self.name}")


def run(case: Case, folder: Path) -> str:
    """Say what happened."""
    machines = {node: Machine(folder, node, case.addresses[node], case.command) for node in (0, 1)}
    log, out, story = folder / "0/log", folder / "0/run", ""

    def wait_for(pattern: str) -> re.Match[str]:
        deadline = time.monotonic() + PATIENCE
        while not (found := log.exists() and re.search(pattern, log.read_text(errors="replace"))):
            assert time.monotonic() < deadline, f"{log} never said {pattern!r}"
            time.sleep(0.05)
        return found

    try:
        if (victim := case.victim) is not None:
            wait_for(f"Step {EVERY},")
            began = time.monotonic()
            wait_for(f"Step {2 * EVERY},")
            time.sleep((time.monotonic() - began) / 2)  # halfway to the next checkpoint
            machines.pop(victim).power_off()
            time.sleep(case.outage)
            noticed = "cannot be reached" in (folder / f"{1 - victim}/log").read_text(errors="replace")
            back = time.monotonic()
            machines[victim] = Machine(folder, victim, case.addresses[2], case.command)
            step = int(wait_for(r"Resuming at step (\d+)")[1])
            story = (
                f"cut between steps {2 * EVERY} and {3 * EVERY}, {'' if noticed else 'not '}noticed in "
                f"{case.outage} s, resumed at step {step} {time.monotonic() - back:.0f} s after its return, "
            )
        for machine in machines.values():
            assert machine.process.wait(PATIENCE) == 0, f"a machine failed; see {folder}"
    finally:
        for machine in machines.values():
            machine.power_off()
    assert not (folder / "1/run").exists(), "the second machine began a run of its own"
    tensors = load_file(out / f"checkpoint-{STEPS}.safetensors")
    checksum = zlib.crc32(b"".join(tensors[name].tobytes() for name in sorted(tensors)))
    return f"{story}final checksum {checksum:08x}"


def main() -> None:
    if not CASES.keys() >= set(sys.argv[1:]) or os.geteuid():
        sys.exit(f"{__doc__}\nThe cases are: {', '.join(CASES)}")
    ip(f"netns add {SWITCH}")
    try:
        ip(f"-n {SWITCH} link add switch up type bridge")
        for name in sys.argv[1:] or CASES:
            folder = Path(tempfile.mkdtemp(prefix=f"nodes-{name}-"))
            print(f"{name}: {run(CASES[name], folder)}; logs in {folder}", flush=True)
    finally:
        ip(f"netns delete {SWITCH}")


if __name__ == "__main__":
    main()
