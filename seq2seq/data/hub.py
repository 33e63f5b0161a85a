"""Finds the files of a Hugging Face data set: in a local folder, on the Hub, or in an earlier download."""

import re
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from seq2seq.data.lines import text_bytes
from seq2seq.errors import UserError, require, say

_VALID_SPLITS = "validation", "valid", "val", "dev"
_SHARD = re.compile(r"([a-z]+)-\d{5}-of-\d{5}(-\w+)?\.parquet")

Splits = dict[str, list[str]]
"""Each split's files."""


def parse_name(name: str) -> tuple[str, str | None]:
    """ID[:CONFIG] in its parts. A Windows drive's colon does not start a config."""
    parts = re.fullmatch(r"(.{2,}):([^/\\:]+)", name)
    return (parts[1], parts[2]) if parts and not Path(name).is_dir() else (name, None)


def dataset_files(name: str, megabytes: float | None) -> Splits:
    """The "train" and "valid" files. Shards beyond the first `megabytes` of text may be left on the Hub.

    The libraries only find or fetch the files: they would read NA as missing and 007 as 7.
    """
    splits = _from_folder(name) if Path(parse_name(name)[0]).is_dir() else _from_hub(name, megabytes)
    require(
        "train" in splits, f"{name} has no train split, only {', '.join(splits)}. Name its files instead."
    )
    return _used(splits)


def _used(splits: Splits) -> Splits:
    return {"train": splits["train"], "valid": next(filter(None, map(splits.get, _VALID_SPLITS)), [])}


def _from_folder(name: str) -> Splits:
    import datasets

    folder, config = parse_name(name)
    try:
        if any(Path(folder, file).is_file() for file in ("dataset_dict.json", "state.json")):
            return _cache_files(datasets.load_from_disk(folder))
        builder = datasets.load_dataset_builder(str(Path(folder).resolve()), config)
        return {str(split): files for split, files in builder.config.data_files.items()}
    except Exception as error:
        raise UserError(
            f"Cannot load the data set {name}: {error.__cause__ or error}. Check its files and config."
        ) from error


def _cache_files(loaded: Any) -> Splits:
    splits = loaded if isinstance(loaded, dict) else {"train": loaded}
    return {str(split): [file["filename"] for file in data.cache_files] for split, data in splits.items()}


def _from_hub(name: str, megabytes: float | None) -> Splits:
    """The splits of a data set on the Hub; or of its last download, if the Hub does not answer."""
    import datasets

    was_offline = datasets.config.HF_HUB_OFFLINE
    fault = "HF_HUB_OFFLINE is set" if was_offline else _connection_fault(datasets.config.HF_ENDPOINT)
    datasets.config.HF_HUB_OFFLINE = bool(fault)  # or else it would retry for minutes
    unreachable = f"the Hugging Face Hub cannot be reached ({fault})"
    try:
        splits = _shards(name, megabytes, None if fault else datasets.config.HF_ENDPOINT)
        splits = splits or _cache_files(datasets.load_dataset(*parse_name(name)))
    except Exception as error:  # its errors, and those of the libraries under it, share no narrower class
        reason = f"{unreachable}, and there is no such folder or earlier download" if fault else str(error)
        raise UserError(
            f"Cannot load the data set {name}: {reason.rstrip('.')}. "
            "To train with no network, run: seq2seq train starter"
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = was_offline
    if fault:
        say(f"Using an earlier download of {name}: {unreachable}.")
    return splits


def _shards(name: str, megabytes: float | None, endpoint: str | None) -> Splits:
    """Fetch only the shards that are needed, where they lie as CONFIG/SPLIT-00000-of-00003.parquet.

    With no `endpoint`, take those of an earlier download. Another layout gives nothing.
    """
    from huggingface_hub import HfApi, try_to_load_from_cache

    (repository, config), api = parse_name(name), HfApi(endpoint)
    sizes = _sizes(repository, config, endpoint) if config else {}
    found: Splits = {}
    for file in sorted(sizes):
        if shard := _SHARD.fullmatch(Path(file).name):
            found.setdefault(shard[1], []).append(file)
    if "train" not in found:
        return {}
    splits = _used(found)
    before = accumulate((text_bytes(file, sizes[file]) / 1e6 for file in found["train"]), initial=0)
    splits["train"] = [file for file in found["train"] if not megabytes or next(before) < megabytes]
    files = splits["train"] + splits["valid"]
    if new := [file for file in files if not try_to_load_from_cache(repository, file, repo_type="dataset")]:
        taken = f"{len(splits['train'])} of its {len(found['train'])} training file(s)"
        say(f"Downloading {sum(sizes[file] for file in new) / 1e6:,.1f} MB of {name}, to read {taken}.")
    fetch = partial(api.hf_hub_download, repository, repo_type="dataset", local_files_only=not endpoint)
    return {split: [str(fetch(file)) for file in own] for split, own in splits.items()}


def _sizes(repository: str, folder: str, endpoint: str | None) -> dict[str, int]:
    """The files in a folder of a data set, with their bytes."""
    from huggingface_hub import HfApi, constants, errors

    if endpoint:
        with suppress(errors.EntryNotFoundError):
            listed = HfApi(endpoint).list_repo_tree(repository, folder, repo_type="dataset")
            return {entry.path: getattr(entry, "size", 0) for entry in listed}
        return {}
    # The cache's layout is documented. snapshot_download would refuse a snapshot that lacks some files.
    cached = Path(constants.HF_HUB_CACHE, "--".join(["datasets", *repository.split("/")]))
    with suppress(OSError):
        snapshot = cached / "snapshots" / (cached / "refs" / "main").read_text(encoding="ascii")
        return {f"{folder}/{path.name}": path.stat().st_size for path in (snapshot / folder).iterdir()}
    return {}


def _connection_fault(endpoint: str) -> str | None:
    """Why the Hub does not answer within its own library's time-out, or None if it does."""
    from huggingface_hub import constants, get_session

    seconds = constants.HF_HUB_ETAG_TIMEOUT
    try:
        status = get_session().head(endpoint, timeout=seconds).status_code
    except Exception as error:  # the HTTP library differs between versions of huggingface_hub
        kind = type(error).__name__
        cure = f"; HF_HUB_ETAG_TIMEOUT allows {seconds} s" if "Timeout" in kind else ""
        return f"{kind}: {error}{cure}"
    return f"HTTP status {status}" if status >= 500 or status == 407 else None  # 407 is a proxy's refusal
