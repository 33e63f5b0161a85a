"""Text to token ids and back, with one vocabulary for both languages."""

import copy
import hashlib
import json
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from seq2seq.data.normalise import normalise, tidy
from seq2seq.errors import UserError
from seq2seq.tokens import EOS, PAD, SOS, UNK

BOUNDARY = "▁"
"""SentencePiece's mark for the start of a word."""
ESCAPED_BOUNDARY = "\x01"
"""Stands in for a "▁" in the text itself. Normalised text has no control characters to mistake for it."""
SPECIAL_PIECES = {PAD: "<pad>", UNK: "<unk>", SOS: "<s>", EOS: "</s>"}

_MODEL_FILE, _SETTINGS_FILE = "tokenizer.model", "tokenizer.json"


class Tokenizer:
    """A SentencePiece model, renumbered so that the pieces a model can write come first.

    The output layer scores only the ids below `output_size`, which spares it the source language's pieces.
    """

    def __init__(
        self,
        model: bytes,
        kind: str,
        source_lang: str | None,
        target_lang: str | None,
        known_words: str,
        output_pieces: list[int] | None = None,
        known_target_words: str | None = None,
    ) -> None:
        """`output_pieces` are SentencePiece's own ids (by default all).

        Known words are space-separated. Only a two-way model's tokenizer has the target's.
        """
        self.kind, self.source_lang, self.target_lang = kind, source_lang, target_lang
        self._model, self._known_words, self._known_target_words = model, known_words, known_target_words
        self.is_two_way = known_target_words is not None
        self._processor = SentencePieceProcessor(model_proto=model)
        self.size: int = self._processor.get_piece_size()
        first = set(range(self.size) if output_pieces is None else output_pieces)
        self.output_size = len(first)

        self._original_ids = sorted(range(self.size), key=lambda original: original not in first)
        self._ids = sorted(range(self.size), key=self._original_ids.__getitem__)  # the inverse
        self._pieces: list[str] = self._processor.id_to_piece(self._original_ids)
        self._pieces[: len(SPECIAL_PIECES)] = SPECIAL_PIECES.values()
        self._respellings: dict[int, list[int]] = {}

    @cached_property
    def turned(self) -> "Tokenizer":
        """A two-way tokenizer as the reverse direction sees it: the same ids, and the languages swapped."""
        assert self._known_target_words is not None
        turned = copy.copy(self)
        turned.source_lang, turned.target_lang = self.target_lang, self.source_lang
        turned._known_words, turned._known_target_words = self._known_target_words, self._known_words
        vars(turned).pop("known_words", None)
        return turned

    def with_outputs(self, used: Iterable[int], two_way: bool = False) -> tuple["Tokenizer", list[int]]:
        """A copy that writes the used ids and what is needed to spell anything else; and each id's new id."""
        spelling = [
            token
            for token, piece in enumerate(self._pieces)
            if token in SPECIAL_PIECES or piece == BOUNDARY or piece.isdecimal() or self._is_byte(token)
        ]
        outputs = sorted({self._original_ids[token] for token in (*used, *spelling)})
        languages, target_words = (self.source_lang, self.target_lang), self._known_target_words
        new = Tokenizer(
            self._model, self.kind, *languages, self._known_words, outputs, target_words if two_way else None
        )
        return new, [new._ids[original] for original in self._original_ids]

    def knowing(self, source_words: str, target_words: str) -> "Tokenizer":
        """A copy with the same ids that also knows these words. A one-way tokenizer keeps no target's."""
        known, known_targets = (
            " ".join(sorted({*old.split(), *new.split()}))
            for old, new in (
                (self._known_words, source_words),
                (self._known_target_words or "", target_words),
            )
        )
        languages, outputs = (self.source_lang, self.target_lang), self._original_ids[: self.output_size]
        return Tokenizer(
            self._model, self.kind, *languages, known, outputs, known_targets if self.is_two_way else None
        )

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
        texts = [text.replace(BOUNDARY, ESCAPED_BOUNDARY) for text in texts]
        if self.kind == "word":  # SentencePiece's own encoder would merge a run of unknown words into one
            rows = [[self._id_of.get(BOUNDARY + word, UNK) for word in text.split()] for text in texts]
        else:
            ids = self._ids
            rows = [[ids[original] for original in row] for row in self._processor.encode(texts)]
        return [self._as_output(row) for row in rows] if as_output else rows

    def decode(self, rows: Iterable[Sequence[int]]) -> list[str]:
        """One line of valid text for each row, whatever bytes a model has strung together."""
        spelled = (b"".join([self._spellings[token] for token in row]) for row in rows)
        return [tidy(text.decode(errors="ignore").replace(ESCAPED_BOUNDARY, BOUNDARY)) for text in spelled]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return [self._pieces[token] for token in ids]

    def starts_word(self, token: int) -> bool:
        return self._spellings[token].startswith(b" ")

    def unseen_share(self, text: str) -> float:
        """The share of a source text's words that the training sources did not have."""
        words = bare_words(self.normalise_source(text))
        return sum(word not in self.known_words for word in words) / max(len(words), 1)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two tokenizers when their ids mean the same."""
        return hashlib.sha256(json.dumps([self.kind, self.output_size, self._pieces]).encode()).hexdigest()

    def save(self, folder: str | Path) -> None:
        settings: dict[str, object] = {
            "kind": self.kind,
            "source_lang": self.source_lang,
            "target_lang": self.target_lang,
            "output_pieces": self._original_ids[: self.output_size],
            "known_words": self._known_words,
        }
        if self.is_two_way:
            settings["known_target_words"] = self._known_target_words
        settings["checksum"] = _checksum(self._model, settings)
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, _MODEL_FILE).write_bytes(self._model)
        Path(folder, _SETTINGS_FILE).write_text(json.dumps(settings, ensure_ascii=False), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> "Tokenizer":
        try:
            settings = json.loads(Path(folder, _SETTINGS_FILE).read_bytes())
            model = Path(folder, _MODEL_FILE).read_bytes()
            if settings.pop("checksum") == _checksum(model, settings):
                return cls(model, **settings)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
            pass  # whatever the damage, the cure is the same
        raise UserError(
            f"{_MODEL_FILE} or {_SETTINGS_FILE} in {folder} is missing or damaged. Copy the folder again."
        )

    def _is_byte(self, token: int) -> bool:
        return self._processor.is_byte(self._original_ids[token])

    @cached_property
    def _id_of(self) -> dict[str, int]:
        return {piece: token for token, piece in enumerate(self._pieces) if token not in SPECIAL_PIECES}

    @cached_property
    def known_words(self) -> set[str]:
        return set(self._known_words.split())

    @cached_property
    def _spellings(self) -> list[bytes]:
        """The UTF-8 bytes that each id writes."""
        spellings = [
            bytes.fromhex(piece[3:5]) if self._is_byte(token) else piece.replace(BOUNDARY, " ").encode()
            for token, piece in enumerate(self._pieces)
        ]
        spellings[PAD] = spellings[SOS] = spellings[EOS] = b""
        spellings[UNK] = b" <unk>"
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
    """The words of a text, case-folded and without punctuation. Numbers are not words."""
    marks = {ord(char): None for char in set(text) if unicodedata.category(char)[0] in "PS"}
    return [word for word in text.casefold().translate(marks).split() if not word.isdecimal()]
