import json
import pickle
import shutil
from pathlib import Path

import pytest
import torch

import seq2seq
from seq2seq import UserError
from seq2seq.checkpoint import SavedModel
from seq2seq.data.tokenizer import Tokenizer, side_of
from seq2seq.info import FORMAT

FORMATS = Path(__file__).parents[1] / "formats"
FILES = ["model.json", "model.safetensors", "tokenizer.json", "tokenizer.model"]


@pytest.fixture
def folder(translator_folder, tmp_path):
    return Path(shutil.copytree(translator_folder, tmp_path / "model"))


def test_a_saved_model_loads_to_the_same_output(folder):
    model = seq2seq.load(folder)
    with torch.no_grad():
        for parameter in model.members[0].network.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
    model.members[0].save_weights(folder)
    texts, config = ["Ali eats fish.", "The king brings"], model.method(n_best=2)
    assert seq2seq.load(folder).outputs(texts, config) == model.outputs(texts, config)


def test_four_files_in_a_zip_are_the_whole_model(folder, tmp_path, toy_pairs):
    shutil.unpack_archive(shutil.make_archive(str(tmp_path / "zipped"), "zip", folder), tmp_path / "unzipped")
    (tmp_path / "bare").mkdir()
    for name in FILES:
        shutil.move(tmp_path / "unzipped" / name, tmp_path / "bare")
    assert seq2seq.load(tmp_path / "bare").translate(toy_pairs[0][0]) == toy_pairs[0][1]


@pytest.mark.parametrize("damage", ["missing", "empty", "cut short", "flipped"])
@pytest.mark.parametrize("name", FILES)
def test_damage_gets_a_message_that_names_the_file(name, damage, folder):
    data = (folder / name).read_bytes()
    flipped = data[:-40] + bytes([data[-40] ^ 0x80]) + data[-39:]
    (folder / name).unlink()
    if damage != "missing":
        (folder / name).write_bytes({"empty": b"", "cut short": data[:-20], "flipped": flipped}[damage])
    with pytest.raises(UserError, match=name):
        seq2seq.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": FORMAT + 1, "novelty": 1}, "Upgrade"),
        ({"model": {"hidden_size": 7}}, "damaged"),
        ({"model": {"hidden_size": 10**9}}, "damaged"),
        ({"longest_source": 0}, "damaged"),
    ],
)
def test_a_newer_or_wrong_card_is_refused(change, message, folder):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | change))
    with pytest.raises(UserError, match=message):
        seq2seq.load(folder)


@pytest.mark.parametrize("name", FILES)
def test_a_pickle_in_the_folder_is_never_run(name, folder, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (folder / name).write_bytes(pickle.dumps(Marker()))
    with pytest.raises(UserError):
        seq2seq.load(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", ["translator", "language-model"])
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_run_of_every_format_gives_its_output_and_resumes(version, kind, tmp_path):
    kept = FORMATS / str(version)
    expected = json.loads((kept / "expected.json").read_bytes())[kind]
    model = seq2seq.load(kept / kind, precision="float32")
    ((output,),) = model.outputs([expected["input"]], model.method(strategy="greedy"))
    assert output.text == expected["text"] and output.score == pytest.approx(expected["score"], abs=1e-3)

    run = Path(shutil.copytree(kept / kind, tmp_path / "run"))
    source, target = FORMATS / "toy.en", FORMATS / "toy.ur"
    corpus = {"source": source, "target": target} if kind == "translator" else {"text": source}
    seq2seq.train(**corpus, resume=True, out=run, steps=205)
    assert (run / "checkpoint-205.safetensors").exists() and SavedModel.load(run).scores


@pytest.mark.parametrize("start", [None, "init_from", "tokenizer_from"])
def test_a_model_holds_no_rare_word_no_word_list_and_no_path(start, toy, tmp_path):
    files = {side: tmp_path / toy[side].name for side in ("source", "target")}
    for side, line in zip(files, ("Ali hides swordfish.", "علی swordfish ہے۔"), strict=True):
        files[side].write_bytes(toy[side].read_bytes() + f"{line}\n".encode())
    options = {start: FORMATS / "2" / "translator"} if start else toy
    valid = {f"valid_{side}": toy[side] for side in files}
    seq2seq.train(**options | files | valid, steps=1, out=tmp_path / "run")
    for name in FILES:
        data = (tmp_path / "run" / name).read_bytes()
        assert not [
            text for text in ("swordfish", tmp_path.parent.name, str(FORMATS)) if text.encode() in data
        ]
    assert b"farmer" not in (tmp_path / "run" / "tokenizer.json").read_bytes()


def test_an_old_two_way_model_still_tells_its_languages_by_their_pieces():
    tokenizer = Tokenizer.load(FORMATS / "2" / "translator")
    tokenizer.source_lang, tokenizer.target_lang = "xx", "yy"  # so that the script cannot tell
    assert [side_of(text, tokenizer) for text in ("The king eats.", "بادشاہ کھاتا ہے۔")] == [
        "source",
        "target",
    ]
