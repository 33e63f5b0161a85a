"""Turns a corpus that is held in Python into a file, so that the readers, the cache and resuming serve it."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from numbers import Real
from typing import Any

from seq2seq.data.config import CorpusConfig
from seq2seq.data.dataset import cache_entry
from seq2seq.data.readers import open_file
from seq2seq.data.tables import flatten
from seq2seq.errors import UserError, require
from seq2seq.files import replacing

_TAKES = "takes a list of (source, target) pairs or of strings, a pandas DataFrame or a datasets.Dataset"
_COLUMN_OPTIONS = ("source_lang", "target_lang", "source_column", "target_column", "text_column")


def with_data_saved(options: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of `train`, with `data` and `valid_data` saved and named as pairs or text instead."""
    result = dict(options)
    for option in (field.name for field in fields(CorpusConfig) if field.default == ()):
        require(
            all(isinstance(name, str | os.PathLike) for name in _listed(options.get(option))),
            f"{option} takes the names of files. Give a corpus that is in memory as data= or valid_data=.",
        )
    for keyword, prefix in (("data", ""), ("valid_data", "valid_")):
        if (data := result.pop(keyword, None)) is None:
            continue
        path = _save(_records(data, keyword), keyword)
        columns: dict[str, Any] = {n: str(options[n]) for n in _COLUMN_OPTIONS if options.get(n) is not None}
        config = CorpusConfig(**columns)
        wants_pairs = config.source_column or config.source_lang or options.get("monolingual")
        counts = (2,) if wants_pairs else (1,) if config.text_column else (2, 1)
        option = prefix + ("pairs" if len(open_file(path, config, counts).languages) == 2 else "text")
        result[option] = (*_listed(result.get(option)), path)
    return result


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _save(records: Iterable[dict[str, str]], keyword: str) -> str:
    """Write JSON Lines to the cache, under the digest of the contents."""
    with tempfile.TemporaryFile() as draft:
        draft.writelines(json.dumps(record).encode() + b"\n" for record in records)
        require(draft.tell(), f"{keyword} is empty. A generator or a zip can be read only once.")
        draft.seek(0)
        with cache_entry(hashlib.file_digest(draft, "sha256").hexdigest()[:32]) as folder:
            folder.mkdir(exist_ok=True)
            path = folder.resolve() / f"{keyword}.jsonl"
            draft.seek(0)
            with replacing(path) as file:
                file.write("\ufeff".encode())  # so that --encoding, given for other files, does not apply
                shutil.copyfileobj(draft, file)
    return str(path)


def _records(data: Any, keyword: str) -> Iterator[dict[str, str]]:
    """Each example as named cells of text. No message shows a value, which might be the whole corpus."""
    refusal = f"{keyword} {_TAKES}, not a {type(data).__name__}."
    require(not isinstance(data, str | bytes | os.PathLike), f"{refusal} Name a file with pairs= or text=.")
    require(not isinstance(data, Mapping), f"{refusal} Give one split of it, or its items().")
    require(isinstance(data, Iterable), refusal)
    first_kind = None
    for index, item in enumerate(_items(data, keyword)):
        if isinstance(item, Mapping):
            kind, record = "a record", flatten(item)
        elif isinstance(item, tuple | list) and len(item) == 2 and all(map(_is_cell, item)):
            kind, record = "a pair", flatten({"source": item[0], "target": item[1]})
        elif _is_cell(item) and not isinstance(item, int):
            kind, record = "a string", flatten({"text": item})
        else:
            size = f" of {len(item):,}" if isinstance(item, tuple | list) else ""
            raise UserError(
                f"{keyword} {_TAKES}, but item {index:,} ({type(item).__name__}{size}) is neither a string "
                "nor two strings. For two lists, give zip(sources, targets)."
            )
        first_kind = first_kind or kind
        if kind != first_kind:
            raise UserError(
                f"Item {index:,} of {keyword} is {kind}, but item 0 is {first_kind}. Give one kind."
            )
        yield record


def _items(data: Any, keyword: str) -> Iterable[Any]:
    """The rows of a DataFrame, a Dataset or an array, known by their methods so that none is imported."""
    if hasattr(data, "with_format"):
        return data.with_format(None)
    if hasattr(data, "notna"):  # pandas has several marks for a missing value
        data = data.astype(object).where(data.notna(), None)
    if not hasattr(data, "itertuples"):
        return data.tolist() if hasattr(data, "tolist") else data
    names, rows = list(data.columns), data.itertuples(index=False, name=None)
    require(len(set(names)) == len(names), f"Two columns of {keyword} have the same name. Rename one.")
    if names in ([0], [0, 1]):  # as in a DataFrame that was made from a list
        return rows if len(names) == 2 else (text for (text,) in rows)
    return (dict(zip(names, row, strict=True)) for row in rows)


def _is_cell(value: object) -> bool:
    return value is None or isinstance(value, str | Real)
