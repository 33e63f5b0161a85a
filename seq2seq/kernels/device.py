"""Which device to use, and which number formats it is fast at."""

import ctypes
import functools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from seq2seq.errors import UserError, require, say

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(name: str) -> torch.device:
    """Only running something shows that a device works: PyTorch lists GPUs that it has no kernels for."""
    try:
        device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # which one depends on the backend
        cause = str(error).strip().partition("\n")[0]
        if name != "auto":
            raise UserError(f"Cannot use {name!r}: {cause}. Give --device auto, cpu, cuda or mps.") from None
        say(f"Using the CPU, since PyTorch {torch.__version__} cannot run on this GPU: {cause}")
        return torch.device("cpu")
    return device


def _cpu_has(feature: str, *level_names: str) -> bool:
    """ONEDNN_MAX_CPU_ISA hides features from oneDNN, unless it names a level that includes them."""
    level = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    allowed = any(name in level for name in (*level_names, "BF16", "FP16", "AMX", "AVX10", "ALL", "DEFAULT"))
    return (
        allowed and torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))
    )


def training_precision(asked: str, device: torch.device) -> str:
    """Emulated bfloat16 is slower than float32, so it is chosen only where the hardware has it."""
    require(asked != "float16" or device.type == "cuda", "float16 needs a GPU. Use --precision auto.")
    require(
        asked != "bfloat16" or device.type != "cpu" or _cpu_has("avx512_bf16") or _cpu_has("bf16"),
        "This CPU has no bfloat16 instructions, and would crawl. Use --precision float32.",
    )
    if asked != "auto":
        return asked
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    return "bfloat16" if device.type == "cpu" and _cpu_has("avx512_bf16") else "float32"


def decoding_precision(asked: str, device: torch.device, translates: bool = True) -> str:
    """Under AVX2, int8 gains on a beam's rows, but loses on the one row that a language model usually has."""
    require(asked != "int8" or device.type == "cpu", "int8 is for the CPU. Use --precision auto.")
    if asked != "auto":
        return asked
    return "int8" if device.type == "cpu" and (has_vnni() or (translates and has_avx2())) else "float32"


def has_vnni() -> bool:
    return _cpu_has("avx512_vnni", "CORE_VNNI")


def has_avx2() -> bool:
    return _cpu_has("avx2", "AVX2", "AVX512")


def autocast(device: torch.device, precision: str) -> torch.autocast:
    reduced = precision != "float32"
    return torch.autocast(device.type, getattr(torch, precision) if reduced else None, enabled=reduced)


def compute_dtype(x: torch.Tensor) -> torch.dtype:
    """The format that matrix products on this tensor will run in."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


@functools.cache
def tune_memory() -> None:
    """Set the allocator and oneDNN's caches up for speed. This holds for the whole process."""
    # oneDNN, and PyTorch around it, keep megabytes for each shape they see, and most batches have a new one.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "16")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    # glibc hands large blocks back at once, and every step would then pay to map them again.
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Set torch's CPU threads for a block, and leave the caller's as they were."""
    before = torch.get_num_threads()
    if not count or count == before:
        yield
        return
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
