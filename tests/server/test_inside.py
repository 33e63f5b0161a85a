"""The routes behind the page agree with the Python API."""

import copy
import math
from dataclasses import fields, replace

import pytest
import torch

import seq2seq
from seq2seq.data.batching import padded_source
from seq2seq.decoding.config import DecodingConfig
from seq2seq.errors import UserError
from seq2seq.inference.glossary import Glossary
from seq2seq.inference.inspect import alignment, beam_tree
from seq2seq.model.seq2seq import BoundNetwork
from seq2seq.tokens import SOS

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"


def ask(client, route, **body):
    return client.post(f"/api/{route}", json=body).raise_for_status().json()


def test_a_translation_comes_word_by_word(client, translator):
    answer = ask(client, "translate", text=f"{ENGLISH}\n{ENGLISH} {ENGLISH}")
    assert answer["text"] == f"{URDU}\n{URDU} {URDU}" and answer["sentence_count"] == 3
    versions = answer["sentences"][0]["alternatives"]
    assert [version["text"] for version in versions] == [
        *dict.fromkeys(translator.translate(ENGLISH, n_best=5))
    ]
    words = versions[0]["alignment"]
    assert " ".join(words["source"]).lower() == ENGLISH.lower() and words["output"] == URDU.split()
    (scored,) = translator.score([ENGLISH], [URDU])
    assert math.prod(words["confidence"]) == pytest.approx(math.exp(sum(scored.log_probs[:-1])), abs=0.02)


@torch.inference_mode()
def test_attention_is_what_the_decoder_used_for_the_word(translator):
    ((sentence,),) = translator.sentences([ENGLISH], translator.method())
    stepper = BoundNetwork(translator.members[0].network, padded_source([sentence.request.source]), 1)
    state, weights = stepper.start(), []
    (first_word,) = translator.tokenizer.encode_target(URDU.split()[:1])
    for token in [SOS, *first_word[:-1]]:
        _, state, attention = stepper.step(torch.tensor([token]), state)
        weights.append(attention[0].mean(0))
    sizes = [len(ids) for ids in translator.tokenizer.encode_source(ENGLISH.split())]
    expected = [float(part.sum()) for part in torch.stack(weights).mean(0)[:-1].split(sizes)]
    assert alignment(translator, sentence).attention[0] == pytest.approx(expected, abs=1e-5)


def test_a_model_without_attention_has_no_map(toy, tmp_path):
    seq2seq.train(**toy, attention=False, steps=2, out=tmp_path)
    model = seq2seq.load(tmp_path)
    assert alignment(model, model.sentences([ENGLISH], model.method())[0][0]).attention is None


@pytest.mark.parametrize(
    "text", ["🙂", "<b></b>", "12", "\u200b", "\x00", "</s> ▁", "上海", "http://a.example/b"]
)
def test_odd_text_is_never_the_servers_fault(client, text):
    bodies = {"translate": "text", "beam": "text", "generate": "prompt", "neighbours": "word"}
    for route, field in bodies.items():
        assert client.post(f"/api/{route}", json={field: text}).status_code in (200, 400)


@pytest.mark.parametrize("beam", [1, 3])
def test_the_trees_winner_is_the_output(client, translator, writer, beam):
    trees = [
        (
            ask(client, "beam", text=ENGLISH, beam=beam),
            translator.outputs([ENGLISH], translator.method(beam=beam)),
        ),
        (
            ask(client, "beam", text="The", beam=beam, model="writer"),
            writer.outputs(["The"], writer.method(beam=beam, max_tokens=20)),
        ),
    ]
    for tree, ((output,),) in trees:
        (best,) = [node for step in tree["steps"] for node in step if node["best"]]
        assert (best["text"], best["status"]) == (output.text, "finished")
        assert best["score"] == pytest.approx(output.score, abs=1e-4)


@pytest.mark.parametrize("text", [f"🙂 {ENGLISH}", f"<b>{ENGLISH}</b>", f"{ENGLISH} 🙂"])
def test_the_tree_keeps_what_stands_around_a_sentence(client, translator, text):
    (best,) = [node for step in ask(client, "beam", text=text)["steps"] for node in step if node["best"]]
    assert best["text"] == translator.translate(text) != URDU


def test_a_term_shows_as_typed_in_the_source_and_as_translated_in_the_tree(translator):
    model, method = copy.copy(translator), translator.method()
    model.info = replace(model.info, verbatim=True)
    glossary = Glossary({"the king": "سلطان"}, model.tokenizer)
    ((sentence,),) = model.sentences([ENGLISH], method, glossary=glossary)
    words = alignment(model, sentence)
    assert [word.lower() for word in words.source] == ["the king", "eats", "fish."]
    assert {len(row) for row in words.attention} == {3} and "سلطان" in " ".join(words.output)
    nodes = [node for step in beam_tree(model, sentence.request, method, sentence.masked) for node in step]
    assert {node.token for node in nodes if node.placeholder} == {"سلطان"}
    assert all("سلطان" in node.text for node in nodes if node.status == "finished")


def test_a_line_with_no_words_has_no_search_to_show(client, translator):
    answer = ask(client, "translate", text=f"12 + 5\n{ENGLISH}")
    assert answer["text"] == f"12 + 5\n{URDU}" and len(answer["sentences"]) == answer["sentence_count"] == 1
    with pytest.raises(UserError, match="no words"):
        translator.plot_attention("12 + 5")


def test_every_standard_method_is_explained(client, writer):
    catalogue = client.get("/api/catalogue").json()
    assert [option["name"] for option in catalogue["options"]] == [own.name for own in fields(DecodingConfig)]
    for method in [*catalogue["methods"], {"strategy": "exact"}]:
        answer = ask(client, "generate", prompt="The", decoding=method | {"max_tokens": 12}, explain=True)
        (output,) = answer["outputs"]
        assert output["text"] == writer.generate("The", **answer["decoding"])
        assert "The" + "".join(token["text"] for token in output["tokens"]) == output["text"]
        for token in output["tokens"]:
            (chosen,) = [own for own in token["distribution"]["candidates"] if own["chosen"]]
            assert chosen["cut_by"] is None


def test_another_served_model_can_be_the_amateur(client, writer_folder):
    options = {"strategy": "greedy", "max_tokens": 8, "plausibility": 0.01}
    answer = ask(client, "generate", prompt="The", decoding=options, amateur="twin", explain=True)
    contrasted = seq2seq.load(writer_folder, amateur=writer_folder)
    assert answer["outputs"][0]["text"] == contrasted.generate("The", **options)


def test_neighbours_are_the_nearest_rows(client, translator):
    answer = ask(client, "neighbours", word="fish", count=3)
    rows, tokenizer = translator.members[0].network.embedding.weight.detach(), translator.tokenizer
    (own,) = tokenizer.encode_source(["fish"])
    vector = rows[own].mean(0)
    cosines = {
        piece: float(row @ vector / row.norm() / vector.norm())
        for token, (piece, row) in enumerate(zip(tokenizer.pieces(range(len(rows))), rows, strict=True))
        if token > 3 and token not in own
    }
    nearest = sorted(cosines, key=cosines.get, reverse=True)[:3]
    assert answer["neighbours"] == [
        {"token": piece, "similarity": pytest.approx(cosines[piece], abs=1e-5)} for piece in nearest
    ]
