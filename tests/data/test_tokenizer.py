import json
import random
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seq2seq.data.config import VocabularyConfig
from seq2seq.data.text import fold_source, fold_target
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.data.vocabulary import default_size, learn_vocabulary
from seq2seq.errors import UserError
from seq2seq.tokens import EOS, PAD, SOS, UNK

SAMPLE = [
    ("The cat's milk costs 120, <s> today.", "بلی کا دودھ 120 کا ہے۔"),
    ("A dog ▁ barks.", "کتا ہے۔"),
] * 9


def learn(kind="subword", sample=SAMPLE, size=None):
    draft = learn_vocabulary(sample, VocabularyConfig(kind, size), "en", "ur")
    return draft.with_outputs(i for row in draft.encode_target([t for _, t in sample]) for i in row)[0]


@pytest.fixture(scope="module", params=["subword", "char"])
def tokenizer(request):
    return learn(request.param)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.text()
    | st.lists(st.sampled_from([*"▁▅\ufffd\x01\ud800 ي", "<s>", "</s>", "<unk>", "<0x41>", "cat"])).map(
        "".join
    )
)
def test_any_text_comes_back_normalised(tokenizer, text):
    (source,), (target,) = tokenizer.encode_source([text]), tokenizer.encode_target([text])
    assert tokenizer.decode([source, target]) == [
        fold_source(tokenizer.normalise_source(text)),
        fold_target(tokenizer.normalise_target(text), tokenizer.target_lang),
    ]
    assert all(EOS < token < tokenizer.size for token in source)
    assert all(EOS < token < tokenizer.output_size for token in target)


def test_any_ids_decode_to_one_valid_line(tokenizer):
    draw = random.Random(0)
    rows = [draw.choices(range(tokenizer.size), k=30) for _ in range(300)]
    for line in tokenizer.decode(rows):
        assert line.splitlines() == [line]
        assert "\ufffd" not in line
        assert min(line) >= " "


def test_source_pieces_are_not_outputs():
    tokenizer = learn()
    ((dog,),) = tokenizer.encode_source(["dog"])
    outputs = tokenizer.pieces(range(tokenizer.output_size))
    assert dog >= tokenizer.output_size
    assert tokenizer.pieces([PAD, UNK, SOS, EOS]) == ["<pad>", "<unk>", "<s>", "</s>"]
    assert {"▁", "▁دودھ", "1", "<0x00>", "<0xFF>"} <= set(outputs)
    assert tokenizer.decode(tokenizer.encode_target(["dog"])) == ["dog"]


def test_digits_and_punctuation_stand_alone():
    tokenizer = learn()
    (ids,) = tokenizer.encode_target(["120 ہے۔"])
    assert tokenizer.pieces(ids) == ["▁", "1", "2", "0", "▁ہے", "۔"]
    assert [tokenizer.starts_word(token) for token in ids] == [True, False, False, False, True, False]


def test_words_split_on_white_space_and_unk_is_the_unknown_word():
    tokenizer = learn("word", [("", "u.s. <unk> mid-1990 <s> u.s.")], size=7)
    (ids,) = tokenizer.encode_target(["<unk> new u.s. mid-1990 <s>"])
    assert tokenizer.size == tokenizer.output_size == 7
    assert ids[:2] == [UNK, UNK]
    assert tokenizer.decode([ids]) == ["<unk> <unk> u.s. mid-1990 <s>"]


def test_a_source_word_is_unknown_as_an_output():
    tokenizer = learn("word")
    assert tokenizer.encode_source(["dog"]) != tokenizer.encode_target(["dog"]) == [[UNK]]


def test_unseen_share_ignores_case_punctuation_and_numbers(tokenizer):
    shares = [tokenizer.unseen_share(text) for text in ("THE DOG, 99!", "the fuzz", "دودھ", "")]
    assert shares == [0, 0.5, 1, 0]


@pytest.mark.parametrize(
    ("sources", "new", "foreign"),
    [
        (["小猫在睡觉。", "今天下雨了。", "我们在喝茶。"], "今天小猫想吃鱼。", "银行几点关门？"),
        (["แมวกินปลา", "ฉันชอบน้ำ"], "ฉันชอบกินปลา", "银行"),
    ],
)
def test_a_new_sentence_without_spaces_is_not_unseen(sources, new, foreign):
    tokenizer = learn(sample=[(source, "کتا") for source in sources])
    assert (tokenizer.unseen_share(new), tokenizer.unseen_share(foreign)) == (0, 1)


@pytest.mark.parametrize("kind", ["subword", "word", "char"])
def test_what_one_pair_holds_is_not_saved(kind, tmp_path):
    secrets = [("The key is swordfish.", "پاس ورڈ swordfish ہے۔"), ("保险箱在地下室。", "تجوری")]
    learn(kind, SAMPLE + secrets).save(tmp_path)
    saved = b"".join(path.read_bytes() for path in tmp_path.iterdir()).decode(errors="ignore")
    assert not [part for part in ("sword", "fish", "保险", "下室", "تجوری") if part in saved]


def test_the_fingerprint_follows_the_meaning_of_the_ids():
    assert learn().fingerprint == learn().fingerprint != learn(sample=SAMPLE[::2]).fingerprint


def test_a_saved_tokenizer_loads_the_same(tokenizer, tmp_path):
    tokenizer.save(tmp_path)
    loaded = Tokenizer.load(tmp_path)
    assert (loaded.fingerprint, loaded.source_lang, loaded.target_lang) == (tokenizer.fingerprint, "en", "ur")
    assert loaded.encode_target(["dog كتا"]) == tokenizer.encode_target(["dog كتا"])
    assert loaded.unseen_share("the fuzz") == 0.5


@pytest.mark.parametrize("name", ["tokenizer.model", "tokenizer.json"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[: len(data) // 2], lambda _: b"[1]"])
def test_a_damaged_file_is_refused(tmp_path, name, damage):
    learn().save(tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(UserError, match="damaged"):
        Tokenizer.load(tmp_path)


@pytest.mark.parametrize("change", [{"output_pieces": [0, 1, 2, 3]}, {"own_pieces": 5}, {"target_lang": []}])
def test_changed_settings_are_refused(tmp_path, change):
    learn().save(tmp_path)
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | change))
    with pytest.raises(UserError, match="damaged"):
        Tokenizer.load(tmp_path)


def test_too_small_a_vocabulary_names_the_flag():
    with pytest.raises(UserError, match="--vocabulary-size"):
        learn(size=100)


def test_a_large_alphabet_fits_the_default_size():
    text = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    tokenizer = learn(sample=[("", text[start : start + 100]) for start in range(0, 3000, 100)])
    assert len(tokenizer.encode_target([text[:100]])[0]) <= 101


def test_the_default_size_grows_with_the_corpus_up_to_a_limit():
    sizes = [default_size("subword", 10**power, languages=2) for power in range(4, 9)]
    assert sizes == sorted(sizes)
    assert sizes[0] < sizes[1] < sizes[-1] == 16_000


def test_a_translator_gets_more_pieces_than_a_language_model():
    assert default_size("subword", 500**2, languages=1) < default_size("subword", 500**2, languages=2)


def test_thinning_the_rare_words_keeps_the_common_ones(monkeypatch):
    sample = [("", f"often {''.join(letters)}") for letters in permutations("abcde")]
    whole = learn(sample=sample)
    monkeypatch.setattr("seq2seq.data.vocabulary._MAX_TABLE_CHARACTERS", 100)
    thinned = learn(sample=sample)
    assert thinned.size < whole.size
    assert thinned.pieces(*thinned.encode_target(["often"])) == ["▁often"]
