"""From run folders and exported files to something that translates or generates."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seq2seq.errors import UserError, needed, require
from seq2seq.exported import ExportedModel
from seq2seq.files import user_path
from seq2seq.inference.config import RuntimeConfig
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Translator, TwoWayTranslator
from seq2seq.info import Model
from seq2seq.options import refuse_unknown

Folder = str | Path


def load(
    folders: Folder | Sequence[Folder], *, amateur: Folder | None = None, **options: Any
) -> Translator | LanguageModel:
    """Open a run's folder or an exported file, or several as an ensemble. An amateur makes it contrastive.

    The options are those of `RuntimeConfig`: device, precision, threads, to, cell and attention_type.
    """
    refuse_unknown(options, RuntimeConfig)
    own = {name: options.pop(name, None) for name in ("cell", "attention_type")}
    runtime = RuntimeConfig(**options)
    experts = [folders] if isinstance(folders, Folder) else list(folders)
    require(experts, "Name at least one model folder.")
    paths = [user_path(folder) for folder in ([*experts, amateur] if amateur else experts)]
    models, precision = _opened(paths, runtime, own)
    for path, model in zip(paths[1:], models[1:], strict=True):
        require(
            model.info.kind == models[0].info.kind,
            f"{paths[0]} is a {models[0].info.kind} and {path} is a {model.info.kind}. Use one kind.",
        )
        require(
            model.info.both_directions == models[0].info.both_directions,
            f"Only one of {paths[0]} and {path} translates in both directions. Use models that are alike.",
        )
        require(
            model.tokenizer.fingerprint == models[0].tokenizer.fingerprint,
            f"{path} has another vocabulary than {paths[0]}. Train it with --tokenizer-from {paths[0]}.",
        )
    loaded = text_model(models[: len(experts)], models[-1] if amateur else None, precision)
    if not runtime.to:
        return loaded
    if not isinstance(loaded, Translator):
        raise UserError(f"{paths[0]} is a language model, and does not translate. Leave out --to.")
    return loaded.direction_of("", runtime.to)


def _opened(paths: list[Path], runtime: RuntimeConfig, own: dict[str, Any]) -> tuple[Sequence[Model], str]:
    """The models, and the precision that they run in. `own` names the user's cell and attention."""
    if any(files := [path.is_file() for path in paths]):
        require(all(files), "Run folders and exported files cannot decode together. Name one kind.")
        require(
            runtime.device in ("auto", "cpu") and runtime.precision != "float32",
            "An exported model runs in int8 on the CPU. For another --device or --precision, "
            "use the run's folder, which needs PyTorch.",
        )
        return [ExportedModel(path, runtime.threads) for path in paths], "int8"
    needed("torch", "A run's folder")
    from seq2seq.checkpoint import SavedModel
    from seq2seq.kernels.device import choose_device, decoding_precision
    from seq2seq.model.custom import import_classes

    _, classes = import_classes(own)
    models, device = [SavedModel.load(path, classes) for path in paths], choose_device(runtime.device)
    for model in models:
        model.network.to(device).eval()
        model.threads = runtime.threads
    return models, decoding_precision(runtime.precision, device, models[0].info.kind == "translator")


def text_model(members: Sequence[Model], amateur: Model | None, precision: str) -> Translator | LanguageModel:
    info = members[0].info
    if info.kind != "translator":
        return LanguageModel(members, amateur, precision)
    return (TwoWayTranslator if info.both_directions else Translator)(members, amateur, precision)
