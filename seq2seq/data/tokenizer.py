"""Text to token ids and back, with one vocabulary for both languages."""

import hashlib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from sentencepiece import SentencePieceProcessor

from seq2seq.data.text import fold_source, fold_target, is_foreign, normalise, script_of, tidy
from seq2seq.errors import UserError
from seq2seq.files import Folder
from seq2seq.tokens import EOS, OPENINGS, PAD, PLACEHOLDERS, SOS, UNK

BOUNDARY = "▁"
"""SentencePiece's mark for the start of a word."""
ESCAPED_BOUNDARY = "\x01"
"""Stands in for a "▁" in the text itself. Normalised text has no control characters to mistake for it."""
SPECIAL_PIECES = {PAD: "<pad>", UNK: "<unk>", SOS: "<s>", EOS: "</s>"}

_MODEL_FILE, _SETTINGS_FILE = "tokenizer.model", "tokenizer.json"
_OWN_MAJORITY = 10  # a piece is one language's own if that language uses it so many times as often
_REMEMBERED_WORDS, _LONGEST_REMEMBERED = 200_000, 30  # words; characters
_UNSEEN_PART = 0.3
_FRAGMENT_BYTES = 2  # a Chinese, Thai or Hangul character has three
# The byte tokens of control characters are free for placeholders, since normalised text has none.
_TO_BYTES = dict(
    zip(map(ord, PLACEHOLDERS), [*range(2, 9), 0x0B, 0x0C, *range(0x0E, 0x20), 0x7F], strict=True)
)
_PLACEHOLDER = re.compile(f"[{''.join(PLACEHOLDERS)}]")
# An opening tag changes places with the space before it, so that the next word keeps its usual pieces.
_SPACE_AND_TAGS, _TAGS_AND_SPACE = re.compile(f"(?:^| )([{OPENINGS}]+)"), re.compile(f"([{OPENINGS}]+) ")


class _WordIds(dict[str, tuple[int, ...]]):
    """Each word's ids. No piece spans a space, and looking words up is several times as fast as BPE."""

    def __init__(self, processor: SentencePieceProcessor, ids: list[int]) -> None:
        self.processor, self.ids = processor, ids

    def __missing__(self, word: str) -> tuple[int, ...]:
        ids = tuple(map(self.ids.__getitem__, self.processor.encode(word)))
        if len(self) >= _REMEMBERED_WORDS:
            self.clear()
        if len(word) <= _LONGEST_REMEMBERED:
            self[word] = ids
        return ids


@dataclass(eq=False)
class Tokenizer:
    """A SentencePiece model, renumbered so that the pieces a model can write come first.

    The output layer scores only the ids below `output_size`, which spares it the source language's pieces.
    """

    model: bytes = field(repr=False)
    kind: str
    source_lang: str | None
    target_lang: str | None
    own_pieces: Sequence[list[int]] = field(default=([], []), repr=False)
    """Those typical of the source and of the target, in SentencePiece's own ids."""
    output_pieces: list[int] | None = field(default=None, repr=False)
    """Also in SentencePiece's own ids. By default, all."""
    two_way: bool = False
    folds: bool = False
    """Whether sources lose their case and curly quotes, and Urdu targets get Urdu's punctuation."""
    copies_names: bool = False
    """Whether the corpus leaves rare names as they are, or has none to learn from."""

    def __post_init__(self) -> None:
        self._processor = SentencePieceProcessor(model_proto=self.model)
        self.size: int = self._processor.get_piece_size()
        first = set(range(self.size) if self.output_pieces is None else self.output_pieces)
        self.output_size = len(first)

        self._original_ids = sorted(range(self.size), key=lambda original: original not in first)
        self._ids = sorted(range(self.size), key=self._original_ids.__getitem__)  # the inverse
        self._pieces: list[str] = self._processor.id_to_piece(self._original_ids)
        self._pieces[: len(SPECIAL_PIECES)] = SPECIAL_PIECES.values()
        self._respellings: dict[int, list[int]] = {}
        self._word_ids = _WordIds(self._processor, self._ids)

    @cached_property
    def reversed(self) -> "Tokenizer":
        """A two-way tokenizer as the reverse direction sees it: the same ids, and the languages swapped."""
        assert self.two_way
        languages: dict[str, Any] = {"source_lang": self.target_lang, "target_lang": self.source_lang}
        return replace(self, own_pieces=self.own_pieces[::-1], copies_names=False, **languages)

    def with_outputs(self, used: Iterable[int], two_way: bool = False) -> tuple["Tokenizer", list[int]]:
        """A copy that writes the used ids and what is needed to spell anything else; and each id's new id."""
        spelling = [
            token
            for token, piece in enumerate(self._pieces)
            if token in SPECIAL_PIECES or piece == BOUNDARY or piece.isdecimal() or self._is_byte(token)
        ]
        outputs = {self._original_ids[token] for token in (*used, *spelling, *self.placeholder_ids.values())}
        new = replace(self, output_pieces=sorted(outputs), two_way=two_way)
        return new, [new._ids[original] for original in self._original_ids]

    def count_tokens(self, words: Mapping[str, int]) -> Counter[int]:
        """How often each token occurs in normalised words that have these counts."""
        counts: Counter[int] = Counter()
        for row, count in zip(self.encode(list(words)), words.values(), strict=True):
            for token in row:
                counts[token] += count
        return counts

    def with_own_pieces(self, source: Counter[int], target: Counter[int]) -> "Tokenizer":
        """A copy that knows which pieces are typical of each language, from their counts of tokens."""
        lettered = [
            (original, token)
            for token, original in enumerate(self._original_ids)
            if token not in SPECIAL_PIECES
            and not self._is_byte(token)
            and any(map(str.isalpha, self._pieces[token]))
        ]
        own = [
            [original for original, token in lettered if ours[token] > _OWN_MAJORITY * theirs[token]]
            for ours, theirs in ((source, target), (target, source))
        ]
        return replace(self, own_pieces=own)

    @cached_property
    def placeholder_ids(self) -> dict[str, int]:
        """Each placeholder's token. A word vocabulary has none if it is old, tiny or a language model's."""
        pieces = {
            mark: BOUNDARY + mark if self.kind == "word" else f"<0x{_TO_BYTES[ord(mark)]:02X}>"
            for mark in PLACEHOLDERS
        }
        has_all = all(piece in self._id_of for piece in pieces.values())
        return {mark: self._id_of[piece] for mark, piece in pieces.items()} if has_all else {}

    @cached_property
    def own_tokens(self) -> list[set[int]]:
        """The tokens that are typical of the source language, and those of the target language."""
        return [{self._ids[original] for original in own} for own in self.own_pieces]

    def normalise_source(self, text: str) -> str:
        return normalise(text, self.source_lang)

    def normalise_target(self, text: str) -> str:
        return normalise(text, self.target_lang)

    def encode_source(self, texts: list[str]) -> list[list[int]]:
        """Each text's ids, without sos or eos."""
        return self.encode_normalised([self.normalise_source(text) for text in texts])

    def encode_target(self, texts: list[str]) -> list[list[int]]:
        """Each text's ids, without sos or eos, all below `output_size`."""
        return self.encode_normalised([self.normalise_target(text) for text in texts], as_output=True)

    def encode_normalised(self, texts: list[str], as_output: bool = False) -> list[list[int]]:
        """The ids of normalised sources or, if `as_output`, of targets."""
        if self.folds:
            texts = [
                fold_target(text, self.target_lang) if as_output else fold_source(text) for text in texts
            ]
        rows = self.encode(texts)
        return [self._as_output(row) for row in rows] if as_output else rows

    def encode(self, texts: list[str]) -> list[list[int]]:
        """The ids of texts exactly as they are."""
        texts = [text.replace(BOUNDARY, ESCAPED_BOUNDARY) for text in texts]
        if self.kind == "word":  # SentencePiece's own encoder would merge a run of unknown words into one
            rows = (_PLACEHOLDER.sub(r" \g<0> ", text).split() for text in texts)
            return [[self._id_of.get(BOUNDARY + word, UNK) for word in row] for row in rows]
        texts = [
            _SPACE_AND_TAGS.sub(r"\1 ", text).translate(_TO_BYTES) if _PLACEHOLDER.search(text) else text
            for text in texts
        ]
        ids_of = self._word_ids.__getitem__
        return [[*chain.from_iterable(map(ids_of, text.split(" ")))] for text in texts]

    def encode_letters(self, texts: list[str]) -> list[list[int]]:
        """The ids of texts letter by letter, in which form a model learns to spell names."""
        rows = []
        for text in texts:
            letters = BOUNDARY + text.replace(" ", BOUNDARY)
            rows.append([self._id_of.get(letter, UNK) for letter in letters])
        return rows

    def decode(self, rows: Iterable[Sequence[int]]) -> list[str]:
        """One line of valid text for each row, whatever bytes a model has strung together."""
        spelled = (b"".join([self._spellings[token] for token in row]) for row in rows)
        texts = (text.decode(errors="ignore").replace(ESCAPED_BOUNDARY, BOUNDARY) for text in spelled)
        return [tidy(text if text.isprintable() else _TAGS_AND_SPACE.sub(r" \1", text)) for text in texts]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._names[token] for token in ids]

    def starts_word(self, token: int) -> bool:
        return self._spellings[token].startswith(b" ")

    def unseen_share(self, text: str) -> float:
        """The share of a source text's words that are unlike the training sources', in any letter case."""
        words = bare_words(self.normalise_source(text).lower())
        cases = [str.lower] if self.folds else [str.lower, str.capitalize]
        forms = [self.encode([*map(case, words)]) for case in cases]
        spellings = (min(rows, key=len) for rows in zip(*forms, strict=True))
        return sum(map(self._is_unseen, spellings)) / max(len(words), 1)

    def _is_unseen(self, word: list[int]) -> bool:
        """Whether it is spelled wholly in bytes, or largely in fragments and the target's own pieces.

        Where no spaces are written, a "word" is a clause, and some new characters in it are usual.
        """
        tokens = [token for token in word if self._pieces[token] != BOUNDARY]
        sizes = [(token, len(self._spellings[token].strip())) for token in tokens if not self._is_byte(token)]
        fragment = _FRAGMENT_BYTES if self.kind == "subword" and len(tokens) > 1 else 0
        odd = sum(size for token, size in sizes if size <= fragment or token in self.own_tokens[1])
        return UNK in word or odd >= _UNSEEN_PART * sum(size for _, size in sizes)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers when their ids mean the same."""
        meaning = [self.kind, self.folds, self.output_size, self._pieces]
        return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()

    def save(self, folder: str | Path) -> None:
        settings = {option.name: getattr(self, option.name) for option in fields(self)[1:]}
        settings["checksum"] = _checksum(self.model, settings)
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, _MODEL_FILE).write_bytes(self.model)
        Path(folder, _SETTINGS_FILE).write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-8")

    @classmethod
    def load(cls, folder: Folder) -> "Tokenizer":
        try:
            settings = json.loads((folder / _SETTINGS_FILE).read_bytes())
            model = (folder / _MODEL_FILE).read_bytes()
            if settings.pop("checksum") == _checksum(model, settings):
                return (
                    cls._migrated(model, **settings) if "known_words" in settings else cls(model, **settings)
                )
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
            pass  # whatever the damage, the cure is the same
        raise UserError(
            f"{_MODEL_FILE} or {_SETTINGS_FILE} in {folder} is missing or damaged. Copy the folder again."
        )

    @classmethod
    def _migrated(
        cls, model: bytes, known_words: str, known_target_words: str | None = None, **settings: Any
    ) -> "Tokenizer":
        """Formats 1 and 2 listed the training words, case-folded. Only which pieces they use is kept."""
        old = cls(model, two_way=known_target_words is not None, **settings)

        def counts(words: str) -> Counter[int]:
            forms = f"{words} {words.title()}".split()  # a word that is a piece was a frequent one
            return old.count_tokens({word: 100 if BOUNDARY + word in old._id_of else 1 for word in forms})

        source, target = counts(known_words), counts(known_target_words or "")
        return old.with_own_pieces(source, target or Counter(range(old.output_size)))

    def _is_byte(self, token: int) -> bool:
        return self._processor.is_byte(self._original_ids[token])

    @cached_property
    def _id_of(self) -> dict[str, int]:
        return {piece: token for token, piece in enumerate(self._pieces) if token not in SPECIAL_PIECES}

    @cached_property
    def _names(self) -> list[str]:
        names = {token: PLACEHOLDERS[mark] for mark, token in self.placeholder_ids.items()}
        return [names.get(token, piece) for token, piece in enumerate(self._pieces)]

    @cached_property
    def _spellings(self) -> list[bytes]:
        """The UTF-8 bytes that each id writes."""
        spellings = [
            bytes.fromhex(piece[3:5]) if self._is_byte(token) else piece.replace(BOUNDARY, " ").encode()
            for token, piece in enumerate(self._pieces)
        ]
        spellings[PAD] = spellings[SOS] = spellings[EOS] = b""
        spellings[UNK] = b" <unk>"
        if self.kind != "word":
            for mark, token in self.placeholder_ids.items():
                spellings[token] = mark.encode()
        return spellings

    def _as_output(self, row: list[int]) -> list[int]:
        if max(row, default=0) < self.output_size:
            return row
        for token in set(row) - self._respellings.keys():
            self._respellings[token] = [token] if token < self.output_size else self._respell(token)
        return [part for token in row for part in self._respellings[token]]

    def _respell(self, token: int) -> list[int]:
        """A source-only piece in output pieces, the longest first, or else in bytes."""
        if self.kind == "word":
            return [UNK]
        rest, parts = self._pieces[token], []
        while rest:
            prefixes = (rest[:end] for end in range(len(rest), 0, -1))
            prefix = next((p for p in prefixes if self._id_of.get(p, self.size) < self.output_size), None)
            pieces = [prefix] if prefix else [f"<0x{byte:02X}>" for byte in rest[0].encode()]
            parts += [self._id_of[piece] for piece in pieces]
            rest = rest[len(prefix or rest[0]) :]
        return parts


def _checksum(model: bytes, settings: dict[str, object]) -> str:
    return hashlib.sha256(model + json.dumps(settings, sort_keys=True).encode()).hexdigest()


def bare_words(text: str) -> list[str]:
    """The words of a text, without punctuation. Numbers are not words."""
    marks = {ord(char): None for char in set(text) if unicodedata.category(char)[0] in "PS"}
    return [word for word in text.translate(marks).split() if not word.isdecimal()]


Side = Literal["source", "target", "neither", "unclear"]

_CLEAR_MAJORITY = 3
_ADDRESS = re.compile(r"\w[./@:_]+\w", re.ASCII)


def side_of(text: str, tokenizer: Tokenizer) -> Side:
    """By the script; and where both languages use the text's script, by the pieces typical of each."""
    ours, theirs = script_of(tokenizer.source_lang), script_of(tokenizer.target_lang)
    if ours and theirs and ours != theirs and not theirs.search("".join(ours.findall(text))):
        return _by_script(text, ours, theirs)
    return _by_pieces(text, tokenizer)


def is_not_target(text: str, tokenizer: Tokenizer) -> bool:
    """Whether a text is evidently in some other language than the target."""
    return is_foreign(text, script_of(tokenizer.target_lang)) or side_of(text, tokenizer) == "source"


def in_target_script(text: str, tokenizer: Tokenizer) -> bool:
    """Whether a text is written in the target's script, where that is not also the source's."""
    source, target = script_of(tokenizer.source_lang), script_of(tokenizer.target_lang)
    return bool(target and source != target and target.search(text)) and side_of(text, tokenizer) == "target"


def _by_script(text: str, ours: re.Pattern[str], theirs: re.Pattern[str]) -> Side:
    if not (ours.search(text) and theirs.search(text)):
        return "source" if ours.search(text) else "target" if theirs.search(text) else "neither"
    source, target = (_weight(text, script) for script in (ours, theirs))
    return "source" if source > target else "target" if target > source else "unclear"


def _weight(text: str, script: re.Pattern[str]) -> float:
    """Latin names, terms and addresses are at home in any language, so they say less."""
    if not script.match("a"):
        return len(re.findall(f"{script.pattern}{{1,4}}", text))  # some scripts put no space between words
    words = (word for word in text.split() if script.match(word) and word.islower())
    return sum(not _ADDRESS.search(word) for word in words) - 0.5


def _by_pieces(text: str, tokenizer: Tokenizer) -> Side:
    words = set(bare_words(tokenizer.normalise_source(text)))
    if not words:
        return "neither"
    if not tokenizer.two_way:
        return "unclear"
    tokens = {token for row in tokenizer.encode_normalised(list(words)) for token in row}
    source, target = (len(tokens & own) for own in tokenizer.own_tokens)
    # One piece among many may be of a name that happened to occur on one side only.
    if max(source, target) < max(min(2, len(words) / 2), _CLEAR_MAJORITY * min(source, target)):
        return "unclear"
    return "source" if source > target else "target"
