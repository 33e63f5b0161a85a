"""From the names that a user gives to numbered rows of raw text."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seq2seq.data import hub
from seq2seq.data.cache import file_digest
from seq2seq.data.columns import Layout, find_layout
from seq2seq.data.config import CorpusConfig
from seq2seq.data.lines import one_line, read_aligned, read_lines, suffix_of, unreadable
from seq2seq.data.tables import TABLE_SUFFIXES, Table, readings
from seq2seq.data.text import known_language, language_code
from seq2seq.errors import require

Row = tuple[int, str, str]
"""A line number, a source and a target. A language model's source is empty."""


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
        if self.option != "dataset":
            return self.option, [(suffix_of(path), _content_digest(Path(path))) for path in self.paths]
        folder, config = hub.parse_name(self.name)
        if self.hub_splits is None:  # a file's name says which split it belongs to
            files = {path.relative_to(folder).as_posix(): path for path in _visible_files(Path(folder))}
            return config, {name: _content_digest(path) for name, path in files.items()}
        return config, {
            str(name): [_content_digest(Path(file["filename"])) for file in split.cache_files]
            for name, split in self.hub_splits.items()
        }

    @cached_property
    def hub_splits(self) -> dict[str, Any] | None:
        """None for a local folder. They are loaded on every run, since the Hub's data may have changed."""
        return None if Path(hub.parse_name(self.name)[0]).is_dir() else hub.load_from_hub(self.name)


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
    columns: str = ""
    """For a table, which columns are read."""
    synthetic: bool = False


def list_inputs(config: CorpusConfig) -> list[Input]:
    inputs = []
    for prefix in ("", "valid_"):
        sources, targets, tables, texts = (
            getattr(config, prefix + option) for option in ("source", "target", "pairs", "text")
        )
        inputs += [Input(prefix + "source", paths) for paths in zip(sources, targets, strict=True)]
        inputs += [Input(prefix + "pairs", (path,)) for path in tables]
        inputs += [Input(prefix + "text", (path,)) for name in texts for path in text_files(name)]
    inputs += [Input("dataset", (name,)) for name in config.dataset]
    require(
        any(not given.option.startswith("valid_") for given in inputs),
        "There is nothing to train on. Give --source and --target, --pairs, --text or --dataset.",
    )
    synthetic = zip(config.synthetic_source, config.synthetic_target, strict=True)
    return inputs + [Input("synthetic_source", paths) for paths in synthetic]


def open_input(origin: int, given: Input, config: CorpusConfig, scratch: Path) -> list[Corpus]:
    """An input's corpus; or a data set's training and validation corpora."""
    if given.option == "dataset":
        return _open_dataset(origin, given, config, scratch)
    return [_open_files(origin, given, config)]


def _open_files(origin: int, given: Input, config: CorpusConfig) -> Corpus:
    validation = given.option.startswith("valid_")
    if given.option.endswith("source"):
        languages = tuple(known_language(suffix_of(path)) for path in given.paths)
        if synthetic := given.option.startswith("synthetic_"):
            config = replace(config, encoding="utf-8", target_encoding=None)
        return Corpus(origin, validation, _aligned_rows(given, config), languages, synthetic=synthetic)
    return _open_file(
        origin, validation, given.name, config, (2,) if given.option.endswith("pairs") else (1,)
    )


def _open_file(
    origin: int, validation: bool, path: str, config: CorpusConfig, counts: tuple[int, ...]
) -> Corpus:
    """`counts` says how many columns are wanted: two for pairs, one for running text, or either."""
    if 1 not in counts or suffix_of(path) in TABLE_SUFFIXES:
        return _open_table(origin, validation, readings(path, config), config, counts)
    rows = ((number, "", line) for number, line in enumerate(read_lines(path, config.encoding), 1))
    return Corpus(origin, validation, rows, (known_language(suffix_of(path)),))


def _open_table(
    origin: int, validation: bool, tables: list[Table], config: CorpusConfig, counts: tuple[int, ...]
) -> Corpus:
    layout = find_layout(tables, config, counts)
    return Corpus(origin, validation, _table_rows(layout), layout.languages, "the column name", str(layout))


def _open_dataset(origin: int, given: Input, config: CorpusConfig, scratch: Path) -> list[Corpus]:
    splits = given.hub_splits or hub.load_from_folder(given.name, scratch / str(origin))
    # In the stages of back-translation, --text-column is for the monolingual text.
    is_text = config.text_column and not (config.both_directions or config.synthetic_source)
    if languages := hub.config_languages(hub.parse_name(given.name)[1]):
        source, target = language_code(config.source_lang), language_code(config.target_lang)
        if source == languages[1] or target == languages[0]:
            languages.reverse()
        config = replace(config, source_lang=source or languages[0], target_lang=target or languages[1])
    counts = (1,) if is_text else (2,) if config.source_column or config.source_lang else (2, 1)
    corpora = []
    for name in hub.training_splits(given.name, splits):
        split, validation = splits[name], name != "train"
        if isinstance(split, list):
            corpora += [_open_file(origin, validation, path, config, counts) for path in split]
        else:
            corpora.append(_open_table(origin, validation, [hub.as_table(given.name, split)], config, counts))
    for place, corpus in enumerate(corpora):
        if languages and None in corpus.languages and not is_text:
            # A column's own name counts first, and the other column is in the config's other language.
            rest = [code for code in (config.source_lang, config.target_lang) if code not in corpus.languages]
            codes = tuple(own or rest.pop(0) for own in corpus.languages)
            corpora[place] = replace(corpus, languages=codes, evidence="the config name")
    return corpora


def _table_rows(layout: Layout) -> Iterator[Row]:
    for line, cells in layout.cells():
        if len(cells) == 2:
            yield line, one_line(cells[0]).strip(), one_line(cells[1]).strip()
        else:  # a cell may hold a whole article
            yield from ((line, "", one_line(text).strip()) for text in cells[0].split("\n"))


def _aligned_rows(given: Input, config: CorpusConfig) -> Iterator[Row]:
    source, target = given.paths
    for number, pair in enumerate(read_aligned(source, target, config.encoding, config.target_encoding), 1):
        yield number, *pair


def read_rows(config: CorpusConfig) -> Iterator[Row]:
    """Files' rows as training reads them, with nothing dropped or normalised. Data sets are not taken."""
    for origin, given in enumerate(list_inputs(config)):
        yield from _open_files(origin, given, config).rows


def text_files(name: str) -> list[str]:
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
