"""Writes an exported file: the graphs, the tokenizer and the model card."""

import json
import shlex
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path, PureWindowsPath
from typing import Any

from seq2seq.checkpoint import SavedModel
from seq2seq.data.config import CorpusConfig, VocabularyConfig
from seq2seq.errors import UserError, flag, needed, require
from seq2seq.exported import CARD, FORMAT
from seq2seq.files import replacing, user_path
from seq2seq.model.config import ModelConfig
from seq2seq.model.custom import import_classes
from seq2seq.training.config import CORPUS_LISTS, Options, TrainingConfig
from seq2seq.training.run_dir import RunFolder


def export(
    folder: str | Path, out: str | Path | None = None, *, cell: Any = None, attention_type: Any = None
) -> Path:
    """Write a run's model as one file, by default NAME.zip, that `load` runs without PyTorch."""
    needed("onnxscript", "Exporting")
    from seq2seq.exporting.graphs import graph_files

    folder = user_path(folder)
    path = user_path(out or f"{folder.resolve().name}.zip")
    require(not folder.is_file(), f"{folder} is a file. Export a run's folder.")
    require(path.suffix == ".zip", f"An exported model is a zip file. End the name {path.name!r} with .zip.")
    model = SavedModel.load(folder, import_classes({"cell": cell, "attention_type": attention_type})[1])
    card = json.dumps(model_card(model, RunFolder(folder)), indent=2, ensure_ascii=False)
    try:
        graphs = graph_files(model.network.eval())
    except RuntimeError as error:
        if not model.network.classes:
            raise
        raise UserError(
            "Your own class cannot be traced. Write it in tensor operations, with no branch on their values."
        ) from error
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive, tempfile.TemporaryDirectory() as own:
        model.info.save(Path(own))
        model.tokenizer.save(own)
        files = {CARD: card.encode()} | {each.name: each.read_bytes() for each in sorted(Path(own).iterdir())}
        for name, data in (files | graphs).items():
            archive.writestr(name, data)  # stored, since weights hardly shrink and would open slowly
    return path


def model_card(model: SavedModel, run: RunFolder) -> dict[str, Any]:
    """What a stranger should know of a model. Files go by their bare names, and no text is quoted."""
    info, tokenizer = model.info, model.tokenizer
    options, data = run.load_record() if run.can_resume else ({}, {})
    parent = _bare(data["parent"]) if data.get("parent") else None
    languages = {"source": tokenizer.source_lang} if info.kind == "translator" else {}
    return {
        "format": FORMAT,
        "kind": info.kind,
        "languages": languages | {"target": tokenizer.target_lang},
        "both_directions": info.both_directions,
        "network": model.shape(),
        "corpus": {name: size for name, size in data.items() if name.endswith((" examples", " tokens"))},
        "scores": model.scores,
        "parent": parent,
        "command": _command(options | {"init_from": parent}) if options else None,
        "limits": _limits(model),
    }


def _command(options: Options) -> str:
    """The command with every option that is not at its default, whether it was typed or chosen."""
    words = ["seq2seq", "train"]
    parts = CorpusConfig(), VocabularyConfig(), ModelConfig(), TrainingConfig()
    defaults = {name: value for part in parts for name, value in asdict(part).items()}
    for name, value in options.items():
        if value in (None, [], (), defaults.get(name)):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            values = value if isinstance(value, list | tuple) else [value]
            words += [flag(name), *map(_bare if name in CORPUS_LISTS else str, values)]
    return shlex.join(words)


def _bare(name: str) -> str:
    """A path without the folders of the machine that trained on it, whichever its system. A Hub id stays."""
    path = PureWindowsPath(name)
    return path.name if path.root else name


def _limits(model: SavedModel) -> list[str]:
    info = model.info
    limits = [info.note, "The scores are of the float32 weights, on the run's own validation text."]
    if info.kind == "translator":
        limits += [
            "It may drop, add or reverse meaning, most of all on text unlike its corpus. Check it.",
            f"It translates each sentence alone, and one of over {info.longest_source} tokens in parts.",
        ]
    else:
        limits.append("What it writes is made up, and may repeat its corpus and that corpus's prejudices.")
    return list(filter(None, limits))
