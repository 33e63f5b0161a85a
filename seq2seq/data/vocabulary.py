"""Learning a vocabulary. SentencePiece is given word counts, which is much faster than giving it text."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from sentencepiece import SentencePieceTrainer

from seq2seq.data.config import VocabularyConfig
from seq2seq.data.text import fold_source
from seq2seq.data.tokenizer import BOUNDARY, ESCAPED_BOUNDARY, SPECIAL_PIECES, Tokenizer
from seq2seq.errors import UserError, require
from seq2seq.tokens import EOS, PAD, PLACEHOLDERS, SOS, UNK

SAMPLE_CHARACTERS = 30_000_000
"""A larger corpus gives its vocabulary an evenly spread sample of about this size."""

_PROBED_PAIRS = 10_000
_MAX_TABLE_CHARACTERS = 4_000_000
_MAX_WORD_LENGTH = 500  # languages without spaces have very long "words", which SentencePiece would skip
_RESERVED = len(SPECIAL_PIECES) + 256  # the bytes
_NO_MERGE = "\x02"


def default_size(kind: str, words: int, languages: int) -> int:
    """The vocabulary size for a corpus of so many words, all sides counted.

    Subwords follow the square root of the corpus: in a million words, 16,000 for a translator and 12,000 for
    a language model. Longer pieces mean fewer tokens, and a sampled softmax makes their number cheap.
    """
    if kind != "subword":
        return 16_000
    return min(16_000, max(500, int(round((16 if languages == 2 else 12) * words**0.5, -2))))


def learn_vocabulary(
    sample: Iterable[tuple[str, str]],
    config: VocabularyConfig,
    source_lang: str | None,
    target_lang: str | None,
    scale: int = 1,
    two_way: bool = False,
) -> Tokenizer:
    """A tokenizer for normalised (source, target) texts, which are one in `scale` of the corpus."""
    pairs = list(sample)
    source_words, target_words = (
        Counter(chain.from_iterable(pair[side].split() for pair in pairs)) for side in (0, 1)
    )
    probe = pairs[:: 1 + len(pairs) // _PROBED_PAIRS]
    folds = bool(source_words) and not carries_case(probe)
    copies_names = bool(source_words) and not respells(probe) and _copies_names(probe, source_words)
    if folds and two_way:  # each language is then read folded, and written as it is
        source_words, target_words = (
            source_words | _folded(source_words),
            target_words | _folded(target_words),
        )
    elif folds:
        source_words = _folded(source_words)
    words = source_words + target_words
    alphabet = set("".join(words))
    size = config.vocabulary_size or max(
        default_size(config.vocabulary, words.total() * scale, languages=2 if source_words else 1),
        _RESERVED + len(alphabet) * 3 // 2,  # Chinese needs room for its characters
    )
    # Models get shared, so no piece may spell out what only one pair holds, even on both of its sides.
    sides, kind = (source_words, target_words), config.vocabulary
    if kind == "word" and SPECIAL_PIECES[UNK] not in words:  # a text with <unk> has chosen its words already
        words = Counter(
            {word: count for word, count in words.items() if any(side[word] > 1 for side in sides)}
        )
        require(words, "No word occurs twice, so there is no word vocabulary. Leave out --vocabulary word.")
    if kind == "word" and source_words:  # it has no bytes to serve as placeholders
        words.update(dict.fromkeys(PLACEHOLDERS, max(words.values())))
    table = _word_table(words, alphabet, kind)

    def learn(size: int) -> tuple[Tokenizer, list[Counter[int]]]:
        model = _train_sentencepiece(table, kind, size)
        draft = Tokenizer(
            model, kind, source_lang, target_lang, two_way=two_way, folds=folds, copies_names=copies_names
        )
        return draft, [draft.count_tokens(side) for side in sides]

    draft, counts = learn(size)
    if kind == "subword" and (smaller := _size_without_rare_merges(draft, counts, sides)):
        draft, counts = learn(smaller)
    return draft.with_own_pieces(counts[0] or counts[1], counts[1])


def _folded(words: Counter[str]) -> Counter[str]:
    folded: Counter[str] = Counter()
    for word, count in words.items():
        folded[fold_source(word)] += count
    return folded


def carries_case(pairs: list[tuple[str, str]]) -> bool:
    """Whether the targets' capitals follow from the sources', as in correcting, reversing or enciphering."""
    carried = [
        sum(map(str.isupper, source)) == sum(map(str.isupper, target))
        or sorted(source.lower()) == sorted(target.lower())
        for source, target in pairs
        if source[1:] != source[1:].lower()
    ]
    return sum(carried) > 0.9 * len(carried)


def respells(pairs: Sequence[tuple[str, str]]) -> bool:
    """Whether the targets are their sources spelled anew, as in transliterating, truecasing or correcting.

    Then nearly all have as many words as their sources, or most have mainly the same words.
    """
    words = [(source.lower().split(), target.lower().split()) for source, target in pairs]
    as_many = sum(len(source) == len(target) for source, target in words)
    same = sum(len({*source} & {*target}) > len(source) / 2 for source, target in words)
    return as_many > 0.95 * len(pairs) or same > len(pairs) / 2


def _copies_names(pairs: list[tuple[str, str]], source_words: Counter[str]) -> bool:
    """Whether most rare capitalised words inside a source are in its target too, or there are none."""
    copied = [
        word in target
        for source, target in pairs
        for word in source.split()[1:]
        if word.istitle() and word.isalpha() and source_words[word] + source_words[word.lower()] <= 2
    ]
    return sum(copied) >= len(copied) / 2


def _size_without_rare_merges(
    draft: Tokenizer, counts: list[Counter[int]], sides: Sequence[Counter[str]]
) -> int | None:
    """The size at which BPE stops before the first piece that no side holds twice, if it made one."""
    merges = [piece for piece in draft.pieces(range(_RESERVED, draft.size)) if len(piece) > 1]
    used = set(draft.pieces(token for side in counts for token, count in side.items() if count > 1))
    texts = [  # in which to look for the others, which may occur inside longer pieces
        "".join((BOUNDARY + word.replace(BOUNDARY, ESCAPED_BOUNDARY)) * min(n, 2) for word, n in side.items())
        for side in sides
    ]
    for kept, piece in enumerate(merges):
        if piece not in used and all(text.count(piece) < 2 for text in texts):
            return draft.size - len(merges) + kept
    return None


def _word_table(words: Counter[str], alphabet: set[str], kind: str) -> list[str]:
    """Rows of a word and its count, with a mark wherever punctuation meets anything else."""
    step = 1 + sum(map(len, words)) // _MAX_TABLE_CHARACTERS
    if kind == "subword" and step > 1:  # thin out the words seen once, to bound time and memory
        words = Counter({word: n for i, (word, n) in enumerate(words.items()) if n > 1 or i % step == 0})
    text = "\n".join(word[:_MAX_WORD_LENGTH] for word in words).replace(BOUNDARY, ESCAPED_BOUNDARY)
    marks = re.escape("".join(char for char in alphabet if unicodedata.category(char).startswith("P")))
    if kind == "subword" and marks:
        text = re.sub(f"(?<=[^\n{marks}])(?=[{marks}])|(?<=[{marks}])(?=[^\n{marks}])", _NO_MERGE, text)
    rows = zip(text.split("\n"), words.values(), strict=True)
    return [f"{word}\t{count}" for word, count in rows if kind != "word" or word != SPECIAL_PIECES[UNK]]


def _train_sentencepiece(word_table: list[str], kind: str, size: int) -> bytes:
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=iter(word_table),
            input_format="tsv",
            model_writer=model,
            model_type="bpe" if kind == "subword" else kind,
            vocab_size=size,
            hard_vocab_limit=False,  # a small corpus may not have so many pieces
            normalization_rule_name="identity",  # the text is normalised already
            byte_fallback=kind != "word",
            character_coverage=0.9999 if kind == "subword" else 1.0,
            split_digits=kind != "word",
            pretokenization_delimiter=_NO_MERGE if kind == "subword" else "",
            pad_id=PAD,
            unk_id=UNK,
            bos_id=SOS,
            eos_id=EOS,
            # With a space in their names, no word of the text can be taken for these.
            pad_piece="<pad id>",
            unk_piece="<unk id>",
            bos_piece="<sos id>",
            eos_piece="<eos id>",
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"No {kind} vocabulary of {size:,} tokens fits this corpus. Raise --vocabulary-size: subwords "
            f"and characters need {_RESERVED} reserved tokens and one for each common character."
        ) from error
    return model.getvalue()
