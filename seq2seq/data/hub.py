"""Loads Hugging Face data sets, from the Hub or a local folder. The slow import of `datasets` comes late."""

import re
from pathlib import Path
from typing import Any

from seq2seq.data.tables import Table, arrow_records, from_records
from seq2seq.data.text import known_language, language_code
from seq2seq.errors import UserError, require, say

_VALIDATION_SPLITS = ("validation", "valid", "val", "dev")


def parse_name(name: str) -> tuple[str, str | None]:
    """ID[:CONFIG] in its parts. A Windows drive's colon does not start a config."""
    parts = re.fullmatch(r"(.{2,}):([^/\\:]+)", name)
    return (parts[1], parts[2]) if parts and not Path(name).is_dir() else (name, None)


def config_languages(config: str | None) -> list[str | None]:
    """The two languages of a config called "en-ur"; none for any other config."""
    match = re.fullmatch(r"([a-z]{2,3})[-_]([a-z]{2,3})", config or "")
    codes = match.groups() if match else ()
    return [language_code(code) for code in codes] if any(map(known_language, codes)) else []


def load_from_hub(name: str) -> dict[str, Any]:
    """The splits of a data set on the Hub; or of its last download, if the Hub does not answer."""
    import datasets

    was_offline = datasets.config.HF_HUB_OFFLINE
    fault = "HF_HUB_OFFLINE is set" if was_offline else _connection_fault(datasets.config.HF_ENDPOINT)
    datasets.config.HF_HUB_OFFLINE = bool(fault)  # or else it would retry for minutes
    unreachable = f"the Hugging Face Hub cannot be reached ({fault})"
    try:
        splits = datasets.load_dataset(*parse_name(name))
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


def load_from_folder(name: str, scratch: Path) -> dict[str, Any]:
    """The splits of a local data set, converted afresh in `scratch`, since the usual cache can be stale.

    For CSV and plain text the splits are lists of files: `datasets` would read NA as missing, and 007 as 7.
    """
    import datasets

    folder, config = parse_name(name)
    try:
        if any(Path(folder, file).is_file() for file in ("dataset_dict.json", "state.json")):
            saved = datasets.load_from_disk(folder)
            return saved if isinstance(saved, dict) else {"train": saved}
        builder = datasets.load_dataset_builder(str(Path(folder).resolve()), config, cache_dir=str(scratch))
        if builder.info.builder_name in ("csv", "text"):
            return {str(split): list(files) for split, files in builder.config.data_files.items()}
        builder.download_and_prepare()
        return builder.as_dataset()
    except Exception as error:
        raise UserError(
            f"Cannot load the data set {name}: {error.__cause__ or error}. Check its files and config."
        ) from error


def training_splits(name: str, splits: dict[str, Any]) -> dict[str, Any]:
    """The "train" split, and the "valid" split if there is one. A test split is never read."""
    require(
        "train" in splits, f"{name} has no train split, only {', '.join(splits)}. Name its files instead."
    )
    valid = [splits[split] for split in _VALIDATION_SPLITS if split in splits]
    return {"train": splits["train"]} | ({"valid": valid[0]} if valid else {})


def as_table(name: str, split: Any) -> Table:
    return from_records(name, lambda: arrow_records(split.with_format("arrow").iter(batch_size=1000)))
