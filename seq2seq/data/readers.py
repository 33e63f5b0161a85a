"""Opens the inputs that a user names, as numbered rows of raw text."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seq2seq.data import hub
from seq2seq.data.config import CorpusConfig
from seq2seq.data.lines import open_bytes, read_aligned, read_lines, suffix_of
from seq2seq.data.memories import MEMORY_SUFFIXES, Memory
from seq2seq.data.tables import TABLE_SUFFIXES, Table, candidate_tables, find_layout
from seq2seq.data.text import known_language, language_code
from seq2seq.errors import require, say

Row = tuple[int, str, str]
"""A line number, a source and a target. A language model's source is empty."""


class Corpus(NamedTuple):
    """An opened input, or one split of a data set."""

    rows: Iterator[Row]
    languages: tuple[str | None, ...]
    """What the input says its languages are: two for pairs, one for a language model."""
    evidence: str = "the file suffix"
    columns: str = ""
    """For a table, which columns are read; for a translation memory, which languages."""
    left_out: Mapping[str, list[int]] = {}
    """The lines of a memory's unfinished entries, by reason. It is filled as the rows are read."""
    split: str = "train"
    name: str = ""
    origin: int = 0
    """The input's place in the list of inputs."""


@dataclass(frozen=True)
class Input:
    """A file, two aligned files or a data set, not yet opened."""

    split: str
    """One of train, valid and synthetic."""
    option: str
    paths: tuple[str, ...]

    @property
    def name(self) -> str:
        return " + ".join(self.paths)

    def signature(self) -> object:
        """All that decides what is read from it: the contents and the suffixes, but not the place."""
        if self.option != "dataset":
            return self.split, self.option, [(suffix_of(path), file_digest(path)) for path in self.paths]
        folder, config = hub.parse_name(self.name)
        if self.hub_splits is None:  # a file's name says which split it belongs to
            return config, {name: file_digest(Path(folder, name)) for name in _visible_files(folder)}
        return config, {
            str(name): [file_digest(file["filename"]) for file in split.cache_files]
            for name, split in self.hub_splits.items()
        }

    @cached_property
    def hub_splits(self) -> dict[str, Any] | None:
        """None for a local folder. They are loaded on every run, since the Hub's data may have changed."""
        return None if Path(hub.parse_name(self.name)[0]).is_dir() else hub.load_from_hub(self.name)


def list_inputs(config: CorpusConfig) -> list[Input]:
    inputs = []
    for split, prefix in (("train", ""), ("valid", "valid_")):
        sources, targets, tables, texts = (
            getattr(config, prefix + option) for option in ("source", "target", "pairs", "text")
        )
        inputs += [Input(split, "source", paths) for paths in zip(sources, targets, strict=True)]
        inputs += [Input(split, "pairs", (path,)) for path in tables]
        inputs += [Input(split, "text", (path,)) for name in texts for path in text_files(name)]
    inputs += [Input("train", "dataset", (name,)) for name in config.dataset]
    require(
        any(given.split == "train" for given in inputs),
        "There is nothing to train on. Give --source and --target, --pairs, --text or --dataset.",
    )
    synthetic = zip(config.synthetic_source, config.synthetic_target, strict=True)
    return inputs + [Input("synthetic", "source", paths) for paths in synthetic]


def open_inputs(inputs: list[Input], config: CorpusConfig, scratch: Path) -> Iterator[Corpus]:
    """Each input's corpus, or a data set's splits. Local data sets are converted in the `scratch` folder."""
    for origin, given in enumerate(inputs):
        if given.option == "dataset":
            corpora = list(_open_dataset(given, config, scratch / str(origin)))
        else:
            corpora = [_open_files(given, config)._replace(split=given.split)]
        yield from (corpus._replace(name=given.name, origin=origin) for corpus in corpora)


def read_rows(config: CorpusConfig) -> Iterator[Row]:
    """Files' rows as training reads them, before they are filtered or normalised. Data sets are not taken."""
    for given in list_inputs(config):
        corpus = _open_files(given, config)
        yield from corpus.rows
        if corpus.left_out:
            counts = ", ".join(f"{len(lines):,} {reason}" for reason, lines in corpus.left_out.items())
            say(f"Left out of {given.name}: {counts}.")


def _open_files(given: Input, config: CorpusConfig) -> Corpus:
    if given.option != "source":
        return open_file(given.name, config, (2,) if given.option == "pairs" else (1,))
    source, target = map(_not_a_memory, given.paths)
    encodings = ("utf-8", None) if given.split == "synthetic" else (config.encoding, config.target_encoding)
    rows = ((number, *pair) for number, pair in enumerate(read_aligned(source, target, *encodings), 1))
    return Corpus(rows, tuple(known_language(suffix_of(path)) for path in given.paths))


def open_file(path: str, config: CorpusConfig, counts: tuple[int, ...] = (1,)) -> Corpus:
    """Open one file. `counts` says how many columns will do: two for pairs, one for text, or either."""
    if 2 in counts and suffix_of(path) in MEMORY_SUFFIXES:
        memory = Memory(path, config)
        return Corpus(memory.rows(), memory.languages, "the file", str(memory), memory.left_out)
    if 1 not in counts or suffix_of(path) in TABLE_SUFFIXES:
        return _open_table(candidate_tables(path, config), config, counts)
    lines = enumerate(read_lines(_not_a_memory(path), config.encoding), 1)
    return Corpus(((number, "", line) for number, line in lines), (known_language(suffix_of(path)),))


def _not_a_memory(path: str) -> str:
    require(suffix_of(path) not in MEMORY_SUFFIXES, f"{path} is a translation memory. Give it as --pairs.")
    return path


def _open_table(tables: list[Table], config: CorpusConfig, counts: tuple[int, ...]) -> Corpus:
    layout = find_layout(tables, config, counts)
    return Corpus(layout.rows(), layout.languages, "the column name", str(layout))


def _open_dataset(given: Input, config: CorpusConfig, scratch: Path) -> Iterator[Corpus]:
    splits = given.hub_splits or hub.load_from_folder(given.name, scratch)
    # In the stages of back-translation, --text-column is for the monolingual text.
    is_text = config.text_column and not (config.both_directions or config.synthetic_source)
    if languages := hub.config_languages(hub.parse_name(given.name)[1]):
        source, target = language_code(config.source_lang), language_code(config.target_lang)
        if source == languages[1] or target == languages[0]:
            languages.reverse()
        config = replace(config, source_lang=source or languages[0], target_lang=target or languages[1])
    counts = (1,) if is_text else (2,) if config.source_column or config.source_lang else (2, 1)
    for split, data in hub.training_splits(given.name, splits).items():
        if isinstance(data, list):
            corpora = [open_file(path, config, counts) for path in data]
        else:
            corpora = [_open_table([hub.as_table(given.name, data)], config, counts)]
        for corpus in corpora:
            if languages and None in corpus.languages and not is_text:
                # A column's own name counts first, and the other column is in the config's other language.
                rest = [c for c in (config.source_lang, config.target_lang) if c not in corpus.languages]
                codes = tuple(own or rest.pop(0) for own in corpus.languages)
                corpus = corpus._replace(languages=codes, evidence="the config name")
            yield corpus._replace(split=split)


def text_files(name: str) -> list[str]:
    """A folder's text files, at any depth and in name order; or the one file that is named."""
    if not Path(name).is_dir():
        return [name]
    suffixes = {path: suffix_of(path) for path in (str(Path(name, file)) for file in _visible_files(name))}
    files = [path for path, suffix in suffixes.items() if suffix in ("txt", "md") or known_language(suffix)]
    require(files, f"The folder {name} has no .txt or .md files. Name the files to read one by one.")
    return files


def _visible_files(folder: str) -> list[str]:
    files = sorted(path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return [path.as_posix() for path in files if not any(part.startswith(".") for part in path.parts)]


def file_digest(name: str | Path) -> str:
    """The SHA-256 of a file as it is stored. A pipe is refused, since it could not be read again."""
    path = Path(name)
    require(path.is_file() or not path.exists(), f"{path} is a folder or a pipe. Name a file instead.")
    with open_bytes(path), path.open("rb") as file:  # open_bytes explains what cannot be read
        return hashlib.file_digest(file, "sha256").hexdigest()
