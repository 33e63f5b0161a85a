"""From the names that a user gives to numbered rows of raw text."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from seq2seq.data.cache import file_digest
from seq2seq.data.config import CorpusConfig
from seq2seq.data.languages import known_language, suffix_of
from seq2seq.data.lines import EncodingError, read_aligned, read_lines, unreadable
from seq2seq.errors import UserError, flag, require

Row = tuple[int, str, str]
"""A line number, a source and a target. A language model's source is empty."""

FILE_OPTIONS = (
    "source",
    "target",
    "valid_source",
    "valid_target",
    "pairs",
    "valid_pairs",
    "text",
    "valid_text",
)


@dataclass(frozen=True)
class Input:
    """A file, two aligned files or a data set, not yet opened."""

    option: str
    paths: tuple[str, ...]

    @property
    def name(self) -> str:
        return " + ".join(self.paths)

    def signature(self) -> object:
        """All that decides what is read from it: the contents and the suffixes, but not the place."""
        return self.option, [(suffix_of(path), _content_digest(Path(path))) for path in self.paths]


@dataclass(frozen=True)
class Corpus:
    """An opened input."""

    origin: int
    """The input's place in the list of inputs."""
    validation: bool
    rows: Iterator[Row]
    languages: tuple[str | None, ...]
    """What the input says its languages are: two for pairs, one for a language model."""
    evidence: str = "the file suffix"
    note: str = ""


def list_inputs(config: CorpusConfig) -> list[Input]:
    inputs = []
    for prefix in ("", "valid_"):
        sources, targets, tables, texts = (
            getattr(config, prefix + option) for option in ("source", "target", "pairs", "text")
        )
        inputs += [Input(prefix + "source", paths) for paths in zip(sources, targets, strict=True)]
        inputs += [Input(prefix + "pairs", (path,)) for path in tables]
        inputs += [Input(prefix + "text", (path,)) for name in texts for path in _text_files(name)]
    inputs += [Input("dataset", (name,)) for name in config.dataset]
    require(
        any(not given.option.startswith("valid_") for given in inputs),
        "There is nothing to train on. Give --source and --target, --pairs, --text or --dataset.",
    )
    return inputs


def open_input(origin: int, given: Input, config: CorpusConfig) -> list[Corpus]:
    validation = given.option.startswith("valid_")
    languages = tuple(known_language(suffix_of(path)) for path in given.paths)
    if given.option.endswith("source"):
        return [Corpus(origin, validation, _aligned_rows(given, config), languages)]
    if given.option.endswith("text"):
        lines = enumerate(read_lines(given.name, config.encoding), 1)
        return [Corpus(origin, validation, ((number, "", line) for number, line in lines), languages)]
    raise UserError(f"{flag(given.option)} is not supported.")


def _aligned_rows(given: Input, config: CorpusConfig) -> Iterator[Row]:
    source, target = given.paths
    try:
        for number, pair in enumerate(
            read_aligned(source, target, config.encoding, config.target_encoding), 1
        ):
            yield number, *pair
    except EncodingError as error:
        raise UserError(
            f"{error} If the two files differ, name the target's with --target-encoding."
        ) from None


def _text_files(name: str) -> list[str]:
    if not Path(name).is_dir():
        return [name]
    suffixes = {path: suffix_of(path) for path in _visible_files(Path(name))}
    files = [
        str(path) for path, suffix in suffixes.items() if suffix in ("txt", "md") or known_language(suffix)
    ]
    require(files, f"The folder {name} has no .txt or .md files. Name the files to read one by one.")
    return files


def _visible_files(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path for path in files if not any(p.startswith(".") for p in path.relative_to(folder).parts)
    )


def _content_digest(path: Path) -> str:
    # It is read twice, once for this digest, which a pipe does not allow.
    require(path.is_file() or not path.exists(), f"{path} is a folder or a pipe. Name a file instead.")
    try:
        return file_digest(path)
    except OSError as error:
        raise unreadable(path, error) from error
