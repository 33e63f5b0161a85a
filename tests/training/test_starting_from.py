import json

import pytest
import torch
from torch.nn import functional as F

import seq2seq
from seq2seq.checkpoint import SavedModel
from seq2seq.data.batching import Examples, in_memory
from seq2seq.inference.translator import Translator
from seq2seq.training.init import one_way

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"
STILL = {"steps": 1, "learning_rate": 1e-9}


@pytest.fixture(scope="module")
def files(toy):
    return {name: toy[name] for name in ("source", "target", "precision", "device")}


@pytest.fixture(scope="module")
def two_way(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two-way")
    seq2seq.train(**toy, both_directions=True, steps=250, learning_rate=0.01, dropout=0.0, out=folder)
    return folder


def test_a_small_corpus_fine_tunes_gently_unless_told(files, translator_folder, tmp_path):
    def rate(name, **options):
        seq2seq.train(**files, **options, steps=1, out=tmp_path / name)
        return json.loads((tmp_path / name / "run.json").read_text())["options"]["learning_rate"]

    assert rate("tuned", init_from=translator_folder) < rate("new", hidden_size=8, embedding_size=8) / 4
    assert rate("told", init_from=translator_folder, learning_rate=0.003) == 0.003


def test_a_two_way_parent_is_fine_tuned_both_ways_unless_told(files, two_way, tmp_path):
    both = seq2seq.train(**files, init_from=two_way, steps=5, out=tmp_path / "both")
    assert both.translate([ENGLISH, URDU]) == [URDU, ENGLISH]
    one = seq2seq.train(**files, init_from=two_way, both_directions=False, **STILL, out=tmp_path / "one")
    assert one.directions == [one]
    (ours,), (parents,) = (model.score([ENGLISH], [URDU]) for model in (one, seq2seq.load(two_way)))
    assert ours.score == pytest.approx(parents.score, abs=1e-4)


def test_a_one_way_parent_cannot_become_two_way(files, translator_folder, tmp_path):
    with pytest.raises(seq2seq.UserError, match="writes one language"):
        seq2seq.train(**files, init_from=translator_folder, both_directions=True, out=tmp_path)


def test_dropping_the_source_outputs_keeps_the_translations(two_way, toy_pairs):
    wide = SavedModel.load(two_way)
    sources, targets = map(list, zip(*toy_pairs, strict=True))
    narrow = one_way(wide, Examples(None, in_memory(wide.tokenizer.encode_target(targets))))
    assert narrow.tokenizer.output_size < wide.tokenizer.output_size
    before, after = (Translator([model], None, "float32").translate(sources) for model in (wide, narrow))
    assert before == after


@pytest.mark.parametrize("shape", [{}, {"cell": "gru", "decoder_layers": 2, "feedforward_size": 16}])
def test_a_language_model_starts_the_decoder_and_e(files, translator_folder, tmp_path, shape):
    writer = seq2seq.train(
        text=files["target"],
        tokenizer_from=translator_folder,
        embedding_size=32,
        hidden_size=24,
        **shape,
        steps=100,
        learning_rate=0.01,
        out=tmp_path / "writer",
    )
    model = seq2seq.train(**files, init_from=tmp_path / "writer", **STILL, out=tmp_path / "model")
    ours, theirs = model.members[0].network, writer.members[0].network
    assert (model.info.model.cell, model.info.model.hidden_size) == (writer.info.model.cell, 24)

    # With a silent source, the translator's decoder is the language model.
    target = torch.tensor(model.tokenizer.encode_target([URDU])).t()
    attention = ours.decoder.attention
    attention.decoder_inputs = lambda x, *_: x
    attention.forward = lambda h, *_: (torch.zeros(*h.shape[:2], 32), None, None)
    states = theirs.start(None, 1)._replace(memory=ours.start(target, 1).memory), theirs.start(None, 1)
    scores = [
        network.scores(network.decoder.unroll(network.fed(target), state)[0])
        for network, state in zip((ours, theirs), states, strict=True)
    ]
    torch.testing.assert_close(*scores, atol=1e-4, rtol=0)

    english = model.tokenizer.encode_source(["fish", "rice", "honey", "meat"])
    urdu = model.tokenizer.encode_target(["مچھلی", "چاول", "شہد", "گوشت"])
    rows = [F.normalize(ours.embedding.weight[[ids[0] for ids in words]]) for words in (english, urdu)]
    assert (rows[0] @ rows[1].t()).argmax(1).tolist() == [0, 1, 2, 3]


def test_a_language_model_with_its_own_vocabulary_gets_the_commands(files, writer_folder, tmp_path):
    with pytest.raises(seq2seq.UserError, match="--tokenizer-from vocabulary"):
        seq2seq.train(**files, init_from=writer_folder, out=tmp_path)


def test_a_borrowed_vocabulary_refuses_text_in_its_source_language(files, translator_folder, tmp_path):
    (tmp_path / "text.txt").write_bytes(files["source"].read_bytes())
    with pytest.raises(seq2seq.UserError, match="writes ur"):
        seq2seq.train(text=tmp_path / "text.txt", tokenizer_from=translator_folder, out=tmp_path / "run")
