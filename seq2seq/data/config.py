"""The options that say what to train on and how to cut it into tokens."""

from dataclasses import dataclass
from typing import Literal

from seq2seq.errors import flag, require
from seq2seq.options import check_fields, number


@dataclass(frozen=True)
class CorpusConfig:
    """The text to train on. Each option takes several names, and the forms can be mixed."""

    source: tuple[str, ...] = ()
    """Files of sentences to translate from, one a line."""
    target: tuple[str, ...] = ()
    """Their translations, line by line."""
    valid_source: tuple[str, ...] = ()
    """Validation sentences. With no validation files, some training text is held out."""
    valid_target: tuple[str, ...] = ()
    """The translations of the validation sentences."""
    pairs: tuple[str, ...] = ()
    """Tables of pairs (TSV, CSV, JSON, JSONL, Parquet, xlsx) or translation memories (TMX, XLIFF, PO)."""
    valid_pairs: tuple[str, ...] = ()
    """Tables or translation memories of validation pairs."""
    text: tuple[str, ...] = ()
    """Text for a language model: files, folders of text files, or tables with a text column."""
    valid_text: tuple[str, ...] = ()
    """Validation text for a language model."""
    dataset: tuple[str, ...] = ()
    """Hugging Face data sets, as ID[:CONFIG] or a local folder."""
    dictionary: tuple[str, ...] = ()
    """Tables of word pairs or name pairs, read like --pairs. They are taught inside sentences too."""
    monolingual: tuple[str, ...] = ()
    """Text in the target language, read like --text. It is back-translated into more training pairs."""
    synthetic_source: tuple[str, ...] = ()
    """UTF-8 files of machine-made sources, such as --monolingual leaves. Their pairs are tagged."""
    synthetic_target: tuple[str, ...] = ()
    """The real sentences that those were made from, line by line."""
    weights: tuple[float, ...] = ()
    """Each training input's share of the text, in the order given, such as 3 1."""
    balance: bool = True
    """With no --weights, repeat an input that is much smaller than the largest, up to 8 times an epoch."""
    sample_megabytes: float | None = number(None, 0.0, 1e9)
    """Read about so much of a larger corpus, from all over it; 0 reads all. By default the budget decides."""
    both_directions: bool = False
    """Train one model to translate from the target language too."""
    source_lang: str | None = None
    """The source language, such as en. By default, what the files, their suffixes or their columns say."""
    target_lang: str | None = None
    """The target language, such as ur, or a language model's language."""
    source_column: str | None = None
    """A table's source column, by name or by number from 1."""
    target_column: str | None = None
    """A table's target column, by name or by number from 1."""
    text_column: str | None = None
    """The column that a language model reads, by name or by number from 1."""
    delimiter: str | None = None
    """The character between a table's cells, or "tab". By default it is found from the first rows."""
    sheet: str | None = None
    """The sheet to read from a workbook that has several."""
    encoding: str = "utf-8"
    """The encoding of the text files that have no byte-order mark."""
    target_encoding: str | None = None
    """The encoding of the --target and --valid-target files, where it differs from --encoding."""
    max_characters: int = number(1000, 1, 20_000)
    """A pair with a longer side is dropped. A language model's lines are never dropped."""
    filter_noise: bool = True
    """Drop the pairs that are mismatched, copied, cut short, in another language or repeated too often."""
    trust_corpus: bool = False
    """Keep duplicate, lopsided and noisy pairs, and go on if the sides look swapped or misaligned."""

    def __post_init__(self) -> None:
        check_fields(self)
        for prefix in ("", "valid_", "synthetic_"):
            sources, targets = prefix + "source", prefix + "target"
            counts = len(getattr(self, sources)), len(getattr(self, targets))
            require(
                counts[0] == counts[1],
                f"{flag(sources)} names {counts[0]} file(s) and {flag(targets)} names {counts[1]}. "
                "Give one target file for each source file, in the same order.",
            )
        inputs = len(self.source + self.pairs + self.text + self.dataset)
        require(
            len(self.weights) in (0, inputs),
            f"--weights has {len(self.weights)} number(s) for {inputs} training input(s). Give one for each.",
        )
        require(
            not (self.both_directions and (self.monolingual or self.synthetic_source)),
            "Back-translated pairs serve one direction. Leave out --both-directions, or else "
            f"{'--monolingual' if self.monolingual else '--synthetic-source and --synthetic-target'}.",
        )
        require(
            (self.source_column is None) == (self.target_column is None),
            "Give --source-column and --target-column together.",
        )
        require(
            self.delimiter in (None, "tab", r"\t") or len(self.delimiter or "") == 1,
            f'--delimiter must be one character or "tab", not {self.delimiter!r}.',
        )


@dataclass(frozen=True)
class VocabularyConfig:
    """One vocabulary serves the source and the target."""

    vocabulary: Literal["subword", "word", "char"] = "subword"
    """What a token is: a learned piece of a word, a whole word, or a character."""
    vocabulary_size: int | None = number(None, 5, 1_000_000)
    """The most tokens that the vocabulary may hold. By default it follows the size of the corpus."""

    def __post_init__(self) -> None:
        check_fields(self)
