"""Opens the files and Hugging Face data sets that a user names, as numbered rows of raw text."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from seq2seq.data.config import CorpusConfig
from seq2seq.data.hub import dataset_files, parse_name
from seq2seq.data.lines import open_bytes, read_aligned, read_lines, sampled, suffix_of, with_numbers
from seq2seq.data.memories import MEMORY_SUFFIXES, Memory
from seq2seq.data.tables import TABLE_SUFFIXES, TableError, candidate_tables, find_layout
from seq2seq.data.text import known_language, language_code
from seq2seq.errors import require, say

Row = tuple[int, str, str]
"""A line number, a source and a target. A language model's source is empty."""


class Corpus(NamedTuple):
    """An opened input."""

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


class Input(NamedTuple):
    """A file, or two aligned files, not yet opened."""

    split: str
    """One of train, valid and synthetic."""
    name: str
    paths: tuple[str, ...]
    counts: tuple[int, ...] = (2,)
    """How many columns will do: two for pairs, one for text, or either."""
    languages: tuple[str | None, ...] = ()
    """The source and target that the config name of its data set gives."""
    columns: tuple[str, ...] = ()
    """The numbers of their columns, if the config name's order is that of the table."""
    given: str = ""
    """What the user named: this file, or its folder or data set."""
    number: int = 0
    """The place of that among the training inputs."""
    share: float = 1
    """How much of it is read."""

    def signature(self) -> object:
        """All that decides what is read from it: the contents and the suffixes, but not the place."""
        files = [(suffix_of(path), file_digest(path)) for path in self.paths]
        return self.split, self.counts, self.languages, self.columns, self.number, self.share, files


def list_inputs(config: CorpusConfig) -> list[Input]:
    named: list[tuple[str, list[Input]]] = []
    for split, prefix in (("train", ""), ("valid", "valid_"), ("synthetic", "synthetic_")):
        sources, targets, tables, texts = (
            getattr(config, prefix + option, ()) for option in ("source", "target", "pairs", "text")
        )
        for paths in (*zip(sources, targets, strict=True), *zip(tables)):
            named.append((name := " + ".join(paths), [Input(split, name, paths)]))
        named += [(name, [Input(split, path, (path,), (1,)) for path in text_files(name)]) for name in texts]
    named += [(name, list(_dataset_inputs(name, config))) for name in config.dataset]
    inputs, number = [], -1
    for name, files in named:
        number += any(file.split == "train" for file in files)
        inputs += [file._replace(given=name, number=number) for file in files]
    require(
        any(given.split == "train" for given in inputs),
        "There is nothing to train on. Give --source and --target, --pairs, --text or --dataset.",
    )
    return inputs


def open_inputs(inputs: list[Input], config: CorpusConfig) -> Iterator[Corpus]:
    for origin, given in enumerate(inputs):
        yield _open(given, config)._replace(split=given.split, name=given.name, origin=origin)


def read_rows(config: CorpusConfig) -> Iterator[Row]:
    """The inputs' rows as training reads them, before they are filtered or normalised."""
    for corpus in open_inputs(list_inputs(config), config):
        yield from corpus.rows
        if corpus.left_out:
            counts = ", ".join(f"{len(lines):,} {reason}" for reason, lines in corpus.left_out.items())
            say(f"Left out of {corpus.name}: {counts}.")


def _open(given: Input, config: CorpusConfig) -> Corpus:
    if len(given.paths) == 2:
        source, target = map(_not_a_memory, given.paths)
        is_ours = given.split == "synthetic"
        encodings = ("utf-8", None) if is_ours else (config.encoding, config.target_encoding)
        pairs = read_aligned(source, target, *encodings, given.share)
        rows = ((number, *pair) for number, pair in with_numbers(pairs, given.share))
        return Corpus(rows, tuple(known_language(suffix_of(path)) for path in given.paths))
    if given.languages:
        config = replace(config, source_lang=given.languages[0], target_lang=given.languages[1])
    try:
        corpus = open_file(given.paths[0], config, given.counts, given.share)
    except TableError:  # two columns with unknown names are taken in the order of the config name
        table = candidate_tables(given.paths[0], config)[0]
        if config.source_column or not (given.languages and table.keyed and len(next(table.rows())[1]) == 2):
            raise
        config = replace(config, source_column=given.columns[0], target_column=given.columns[1])
        corpus = open_file(given.paths[0], config, given.counts, given.share)
    if given.languages and None in corpus.languages and given.counts == (2,):
        # A column's own name counts first, and the other column is in the config's other language.
        rest = [code for code in given.languages if code not in corpus.languages]
        codes = tuple(own or rest.pop(0) for own in corpus.languages)
        return corpus._replace(languages=codes, evidence="the config name")
    return corpus


def open_file(path: str, config: CorpusConfig, counts: tuple[int, ...] = (1,), share: float = 1) -> Corpus:
    """Open one file. `counts` says how many columns will do: two for pairs, one for text, or either."""
    if 2 in counts and suffix_of(path) in MEMORY_SUFFIXES:
        memory = Memory(path, config)
        return Corpus(
            sampled(memory.rows(), share), memory.languages, "the file", str(memory), memory.left_out
        )
    if 1 not in counts or suffix_of(path) in TABLE_SUFFIXES:
        layout = find_layout(candidate_tables(path, config, share), config, counts)
        return Corpus(layout.rows(), layout.languages, "the column name", str(layout))
    lines = with_numbers(read_lines(_not_a_memory(path), config.encoding, share=share), share)
    return Corpus(((number, "", line) for number, line in lines), (known_language(suffix_of(path)),))


def _not_a_memory(path: str) -> str:
    require(suffix_of(path) not in MEMORY_SUFFIXES, f"{path} is a translation memory. Give it as --pairs.")
    return path


def text_files(name: str) -> list[str]:
    """A folder's text files, at any depth and in name order; or the one file that is named."""
    if not Path(name).is_dir():
        return [name]
    files = []
    for path in sorted(filter(Path.is_file, Path(name).rglob("*"))):
        is_hidden = any(part.startswith(".") for part in path.relative_to(name).parts)
        if not is_hidden and (suffix_of(path) in ("txt", "md") or known_language(suffix_of(path))):
            files.append(str(path))
    require(files, f"The folder {name} has no .txt or .md files. Name the files to read one by one.")
    return files


def file_digest(name: str | Path) -> str:
    """The SHA-256 of a file as it is stored. A pipe is refused, since it could not be read again."""
    path = Path(name)
    require(path.is_file() or not path.exists(), f"{path} is a folder or a pipe. Name a file instead.")
    with open_bytes(path), path.open("rb") as file:  # open_bytes explains what cannot be read
        return hashlib.file_digest(file, "sha256").hexdigest()


def _dataset_inputs(name: str, config: CorpusConfig) -> Iterator[Input]:
    """The files of a data set's train and validation splits. A test split is never read."""
    languages: tuple[str | None, ...] = ()
    columns = "1", "2"
    pair = re.fullmatch(r"([a-z]{2,3})[-_]([a-z]{2,3})", parse_name(name)[1] or "")
    if pair and any(map(known_language, pair.groups())):  # a config such as en-ur
        first, second = map(language_code, pair.groups())
        source, target = language_code(config.source_lang), language_code(config.target_lang)
        if source == second or target == first:
            first, second, columns = second, first, columns[::-1]
        languages = source or first, target or second
    # In the stages of back-translation, --text-column is for the monolingual text.
    is_text = config.text_column and not (config.both_directions or config.synthetic_source)
    counts = (1,) if is_text else (2,) if languages or config.source_column or config.source_lang else (2, 1)
    for split, paths in dataset_files(name, config.sample_megabytes).items():
        for path in paths:
            yield Input(split, f"{name}, {Path(path).name}", (path,), counts, languages, columns)
