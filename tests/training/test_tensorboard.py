import io
import json
import math
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard import plugin_util
from tensorboard.backend import application
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin
from werkzeug.test import Client

import seq2seq
from seq2seq.checkpoint import SavedModel
from seq2seq.evaluation.metrics import References
from seq2seq.inference.attention_map import LINE_HEIGHT, attention_map, can_draw, draw_word
from seq2seq.inference.inspect import Alignment
from seq2seq.model.cells import Cell
from seq2seq.model.config import ModelConfig
from seq2seq.tokens import SOS
from seq2seq.training.tensorboard import Board, _attention_page, _table, gradient_by_distance

RLI, PDI = "\N{RIGHT-TO-LEFT ISOLATE}", "\N{POP DIRECTIONAL ISOLATE}"


def events_of(folder):
    return EventAccumulator(str(folder / "tensorboard")).Reload()


def curve(folder, tag):
    return [(event.step, event.value) for event in events_of(folder).Scalars(tag)]


def cells(page):
    """The texts of a table, once TensorBoard has read it as Markdown and cleaned it."""
    shown = ElementTree.fromstring(plugin_util.markdown_to_safe_html(page))
    assert {element.tag for element in shown.iter()} <= {"table", "thead", "tbody", "tr", "th", "td"}
    return [[cell.text or "" for cell in row] for row in shown.iter("tr")]


def last_table(folder, name):
    return cells(events_of(folder).Tensors(f"{name}/text_summary")[-1].tensor_proto.string_val[0])


def tensorboard_on(logdir):
    """TensorBoard's own server code, without a socket."""
    runs = EventMultiplexer().AddRunsFromDirectory(str(logdir))
    runs.Reload()
    context = TBContext(logdir=str(logdir), data_provider=MultiplexerDataProvider(runs, str(logdir)))
    return Client(application.TensorBoardWSGI([HParamsPlugin(context), ProjectorPlugin(context)]))


def table_of_runs(logdir):
    request = {"sliceSize": 10, "allowedStatuses": ["STATUS_UNKNOWN"]}
    answer = tensorboard_on(logdir).post("/data/plugin/hparams/session_groups", data=json.dumps(request))
    return [
        row["hparams"]
        | {"name": row["name"]}
        | {metric["name"]["tag"]: metric["value"] for metric in row["metricValues"]}
        for row in answer.json["sessionGroups"]
    ]


def test_the_curves_are_there(translator_folder):
    train = "loss", "perplexity", "learning_rate", "gradient_norm", "tokens_per_second"
    scores = {f"{group}/{n}" for group in ("valid", "best") for n in ("loss", "perplexity", "chrf", "bleu")}
    assert {f"train/{name}" for name in train} | scores <= set(events_of(translator_folder).Tags()["scalars"])


def test_translations_stand_beside_their_sources_and_references(translator_folder, toy_pairs):
    head, *rows = last_table(translator_folder, "samples")
    assert head == ["source", "reference", "output"] and rows
    for source, reference, output in rows:
        assert reference == output == RLI + dict(toy_pairs)[source] + PDI


def test_a_language_model_shows_its_samples(writer_folder, toy_pairs):
    _, *rows = last_table(writer_folder, "samples")
    assert len(rows) == 3 and {text for (text,) in rows} & dict(toy_pairs).keys()


def test_markup_in_the_text_stays_text():
    texts = [
        "**a** _b_ `c` [d](http://e.f) | # &amp; \\*",
        "</td></table><img src=x><!--",
        "g\n\n```\nh\n```",
    ]
    assert cells(_table(texts, [texts])) == [[" ".join(text.split()) for text in texts]] * 2


def test_a_translator_has_attention_maps_unless_it_has_no_attention(translator_folder, toy, tmp_path):
    picture = events_of(translator_folder).Images("attention/1")[-1].encoded_image_string
    assert len(Image.open(io.BytesIO(picture)).getcolors(2**24)) > 100
    seq2seq.train(**toy, attention=False, steps=1, out=tmp_path)
    assert events_of(tmp_path).Tags()["images"] == ["gradient_by_distance"]


@pytest.mark.parametrize(("source", "side"), [(["one", "two"], 0), (["ایک", "دو"], 1)])
def test_a_maps_columns_run_as_the_source_is_read(source, side):
    picture = np.asarray(attention_map(Alignment(source, ["."], [1.0], [[1.0, 0.0]])).convert("L"))
    halves = np.array_split(picture[LINE_HEIGHT:], 2, axis=1)
    assert halves[side].mean() < halves[1 - side].mean() - 100


def test_a_script_that_the_font_lacks_is_left_to_the_browser():
    page = _attention_page(Alignment(["red", "<b>"], ["红色"], [1.0], [[0.9, 0.0]]), False)
    assert cells(page) == [["", "red", "<b>"], ["红色", "███", ""]]


@pytest.mark.parametrize("word", ["₹500", "½", "½کلو", "🙂", "上海"])
def test_one_odd_symbol_leaves_a_map_a_picture(word):
    aligned = Alignment(["Pay", word], ["دیں", word], [1.0] * 2, [[0.9, 0.0]] * 2)
    assert isinstance(_attention_page(aligned, False), Image.Image)


@pytest.mark.parametrize("word", ["₹", "½کلو", "Việt", "Жук", "लाल"])
def test_symbols_and_other_alphabets_are_not_drawn_as_boxes(word):
    for character in word:
        assert draw_word(word) != draw_word(word.replace(character, "\N{SNOWMAN}"))


def test_urdu_is_drawn_joined_and_from_the_right():
    def inked(word):
        return np.asarray(draw_word(word)) > 100

    assert all(map(can_draw, "ٹڈڑںھہۂۃےۓ"))
    assert (np.diff(np.flatnonzero(inked("سہسے").any(0))) == 1).all()
    tops = inked("سلا")[: LINE_HEIGHT // 3].any(0)  # only the last two letters are tall
    assert 0 < np.flatnonzero(tops).max() < len(tops) / 2
    number, ordinal = inked("1,500")[:, 6:], inked("1,500ویں")
    assert (ordinal[:, -number.shape[1] :] != number).sum() < number.sum()  # on the right, and not reversed


@pytest.mark.parametrize("clip", [1e-3, 1e3])
def test_norms_are_those_of_each_module_before_clipping(clip, toy, tmp_path, device, monkeypatch):
    true = {}

    def recording(board, folder, model, *arguments, start=Board.__init__):
        for name, weight in model.network.encoder.named_parameters():
            weight.register_hook(lambda grad, n=name: true.update({n: grad.norm()}))
        start(board, folder, model, *arguments)

    monkeypatch.setattr(Board, "__init__", recording)
    seq2seq.train(**toy | {"device": device.type}, steps=10, clip=clip, out=tmp_path)
    weights = [weight.norm() for weight in SavedModel.load(tmp_path).network.encoder.parameters()]
    for group, norms in {"weight": weights, "weight_gradient": list(true.values())}.items():
        expected = pytest.approx(torch.stack(norms).norm().item(), 1e-4)
        assert curve(tmp_path, f"{group}_norm/encoder") == [(10, expected)]
    tags = [tag for tag in events_of(tmp_path).Tags()["scalars"] if tag.startswith("weight_gradient_norm/")]
    whole = math.hypot(*(curve(tmp_path, tag)[0][1] for tag in tags))
    assert curve(tmp_path, "train/gradient_norm") == [(10, pytest.approx(whole, 1e-4))]


def test_the_projector_has_the_saved_embedding_after_a_move(translator_folder, tmp_path):
    shutil.copytree(translator_folder, tmp_path / "checkpoints/moved")
    server, model = tensorboard_on(tmp_path / "checkpoints"), SavedModel.load(translator_folder)

    def get(route, **query):
        return server.get(f"/data/plugin/projector/{route}", query_string=query)

    (run,) = get("runs").json
    (embedding,) = get("info", run=run).json["embeddings"]
    vectors = np.frombuffer(get("tensor", run=run, name=embedding["tensorName"]).data, np.float32)
    assert np.array_equal(vectors.reshape(embedding["tensorShape"]), model.network.embedding.weight.detach())
    _, *rows = get("metadata", run=run, name=embedding["tensorName"]).text.removesuffix("\n").split("\n")
    labels = [row.split("\t")[0].strip(RLI + PDI) for row in rows]
    assert labels == model.tokenizer.pieces(range(model.tokenizer.size))


def test_each_run_has_one_row_with_its_last_budget_and_its_saved_scores(toy_text, tmp_path):
    (tmp_path / "other.txt").write_text("Honey sells the bread the rice king.\n")
    options = toy_text | {"valid_text": tmp_path / "other.txt", "validate_every": 10, "learning_rate": 0.02}
    for name in ("a/run", "b/run"):
        seq2seq.train(**options, steps=10, out=tmp_path / name)
    seq2seq.train(resume=True, steps=80, patience=0, out=tmp_path / "b/run")
    first, second = sorted(table_of_runs(tmp_path), key=lambda row: row["steps"])
    assert (first["steps"], second["steps"], second["text"][-7:]) == (10, 80, "/toy.en")
    saved = SavedModel.load(tmp_path / "b/run").scores["loss"]
    assert second["valid/loss"] > second["best/loss"] == pytest.approx(saved)
    assert [step for step, _ in curve(tmp_path / "b/run", "train/loss")] == list(range(10, 81, 10))
    assert len(list((tmp_path / "b/run/tensorboard").rglob("*embedding*"))) == 2


def test_rows_go_by_their_runs_names_even_after_a_rename(toy_text, tmp_path):
    seq2seq.train(**toy_text, steps=1, out=tmp_path / "mine")
    (tmp_path / "mine").rename(tmp_path / "old")
    seq2seq.train(**toy_text, steps=1, out=tmp_path / "mine")
    assert sorted(row["name"] for row in table_of_runs(tmp_path)) == ["mine/tensorboard", "old/tensorboard"]


def test_a_row_has_its_corpus_size_and_only_the_options_that_its_model_uses(
    translator_folder, writer_folder, toy, toy_pairs, tmp_path
):
    seq2seq.train(**toy, attention=False, steps=1, out=tmp_path)
    (translator,), (writer,), (blind,) = map(table_of_runs, (translator_folder, writer_folder, tmp_path))
    for option in ("heads", "coverage", "attention_type"):
        assert option in translator and option not in writer and option not in blind
    assert "bidirectional" in blind and not writer.keys() & {"bidirectional", "attention", "encoder_layers"}
    assert "window" in writer and "window" not in translator
    assert writer["vocabulary_size"] == SavedModel.load(writer_folder).tokenizer.size
    assert 0.9 * len(toy_pairs) < writer["training examples"] < len(toy_pairs)


def test_a_line_runs_as_its_columns_language_does(toy, toy_pairs, tmp_path):
    mixed = "خبر is یہ", "یہ آپ کا Chromium ہے"
    valid = {"valid_source": tmp_path / "valid.en", "valid_target": tmp_path / "valid.ur"}
    for path, lines in zip(valid.values(), zip(mixed, *toy_pairs[:3], strict=True), strict=True):
        path.write_text("\n".join(lines), "utf-8")
    seq2seq.train(**toy, **valid, trust_corpus=True, steps=1, out=tmp_path / "run")
    assert last_table(tmp_path / "run", "samples")[1][:2] == [mixed[0], RLI + mixed[1] + PDI]
    seq2seq.train(text=toy["target"], hidden_size=8, steps=1, out=tmp_path / "urdu")
    assert all(text.startswith(RLI) for (text,) in last_table(tmp_path / "urdu", "samples")[1:])


def test_back_translation_shows_each_stage_as_a_run(toy, toy_pairs, tmp_path):
    text = tmp_path / "more.ur"
    text.write_text("".join(f"آج {urdu}\n" for _, urdu in toy_pairs), "utf-8")
    seq2seq.train(**toy, monolingual=text, steps=60, learning_rate=0.01, out=tmp_path / "run")
    first, final = sorted(table_of_runs(tmp_path), key=lambda row: row["name"])
    assert (first["name"], final["name"]) == ("run/first-stage/tensorboard", "run/tensorboard")
    assert first["both_directions"] and "best/chrf_into_en" in first and not final["both_directions"]
    assert final["best/loss"] == pytest.approx(SavedModel.load(tmp_path / "run").scores["loss"])
    assert [step for step, _ in curve(tmp_path / "run", "train/loss")] == list(range(10, 61, 10))
    assert "attention/1" in events_of(tmp_path / "run").Tags()["images"]


def test_two_processes_write_the_curves_of_one(toy, command, tmp_path):
    options = toy | {"steps": 10, "dropout": 0.0, "batch_tokens": 100, "optimizer": "sgd"}
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    subprocess.run(
        [sys.executable, *launcher, *command("train", **options, out=tmp_path / "two")[1:]],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        check=True,
        timeout=300,
    )
    seq2seq.train(**options, accumulate=2, out=tmp_path / "one")
    assert len(table_of_runs(tmp_path / "two")) == 1
    one, two = (events_of(tmp_path / name).Tags() for name in ("one", "two"))
    assert one == two
    for tag in ("train/loss", "valid/loss", "weight_gradient_norm/encoder", "gradient_by_distance/02"):
        ((step, value),) = curve(tmp_path / "one", tag)
        assert curve(tmp_path / "two", tag) == [(step, pytest.approx(value, 1e-3))]


def test_overwriting_leaves_nothing_of_the_old_run(translator_folder, toy_text, tmp_path):
    run = shutil.copytree(translator_folder, tmp_path / "run")
    (run / "tensorboard/.embedding.bytes.1.partial").write_bytes(b"left by a killed run")
    old = {path.read_bytes() for path in (run / "tensorboard").iterdir()}
    seq2seq.train(**toy_text, steps=5, overwrite=True, out=run)
    assert not old & {path.read_bytes() for path in (run / "tensorboard").iterdir()}
    assert [row["kind"] for row in table_of_runs(tmp_path)] == ["language model"]


def test_a_two_way_model_is_scored_and_shown_both_ways(toy, toy_pairs, tmp_path):
    valid = {"valid_source": toy["source"], "valid_target": toy["target"]}
    seq2seq.train(**toy, **valid, both_directions=True, steps=40, learning_rate=0.01, out=tmp_path)
    model = seq2seq.load(tmp_path, precision="float32")
    scores, sides = SavedModel.load(tmp_path).scores, list(zip(*toy_pairs, strict=True))
    log_probs = []
    for way, (sources, targets) in zip(model.directions, (sides, sides[::-1]), strict=True):
        into = way.tokenizer.target_lang
        chrf = References(targets, into).score(way.translate(sources, strategy="greedy"))["chrf"]
        assert scores[f"chrf_into_{into}"] == pytest.approx(chrf)
        assert last_table(tmp_path, f"samples_into_{into}")[1][0].strip(RLI + PDI) == sources[0]
        log_probs += [p for output in way.score(sources, targets) for p in output.log_probs]
    assert scores["chrf"] == pytest.approx((scores["chrf_into_ur"] + scores["chrf_into_en"]) / 2)
    assert scores["loss"] == pytest.approx(-np.mean(log_probs), 1e-4)


def test_a_file_name_that_is_not_utf_8_does_not_stop_a_run(writer_folder, tmp_path):
    Board(tmp_path, SavedModel.load(writer_folder), 0, {"text": ("caf\udce9.txt",)}, ([], [])).close()
    assert [row["text"] for row in table_of_runs(tmp_path)] == ["caf?.txt"]


@pytest.mark.parametrize("kept", [0.1, 1.0, 1.5])
def test_the_gradient_of_a_linear_cell_changes_by_its_factor_at_each_step(kept, writer_folder, toy_pairs):
    class Linear(Cell):
        vectors = 2  # the second is never read

        def step(self, from_input, state):
            return kept * state[0] + from_input, from_input

    trained = SavedModel.load(writer_folder)
    config = ModelConfig(cell="FILE.py:Linear", embedding_size=8, hidden_size=8, plain=True)
    torch.manual_seed(0)
    model = SavedModel.untrained(replace(trained.info, model=config), trained.tokenizer, {"cell": Linear})
    long = " ".join(english for english, _ in toy_pairs[:9])
    norms = gradient_by_distance(model, [], ["Ali", long, "Ali", long], farthest=24)

    # The features are h itself, so the gradient at the last step is Wᵀ (softmax - one-hot).
    *fed, wanted = [SOS, *model.tokenizer.encode_target([long])[0][:24]]
    network = model.network
    features, _, _ = network.decoder.unroll(network.fed(torch.tensor(fed)[:, None]), network.start(None, 1))
    error = network.scores(features[-1])[0].exp() - torch.eye(model.tokenizer.output_size)[wanted]
    at_last = (error @ network.output.weight).norm().item()
    assert norms == pytest.approx({d: at_last * kept**d for d in range(1, 25)}, rel=1e-3, abs=0)
    assert network.training and all(weight.grad is None for weight in network.parameters())


def test_coverage_does_not_hide_a_cell_that_forgets(translator_folder, toy_pairs):
    class Forgetful(Cell):
        def step(self, from_input, state):
            return (from_input + 1e-6 * state[0],)

    trained = SavedModel.load(translator_folder)
    info = replace(trained.info, model=replace(trained.info.model, cell="FILE.py:Forgetful"))
    model = SavedModel.untrained(info, trained.tokenizer, {"cell": Forgetful})
    model.network.decoder.attention.load_state_dict(trained.network.decoder.attention.state_dict())
    norms = gradient_by_distance(model, *zip(*toy_pairs, strict=True))
    assert info.model.coverage and norms[3] / norms[1] == pytest.approx(1e-12, rel=1e-3, abs=0)


def test_the_gradient_by_distance_is_logged_and_changes_no_weight(toy, toy_pairs, tmp_path, monkeypatch):
    options = toy | {"valid_source": toy["source"], "valid_target": toy["target"], "dropout": 0.3}
    seq2seq.train(**options, steps=6, validate_every=2, out=tmp_path / "with")
    monkeypatch.setattr("seq2seq.training.tensorboard.gradient_by_distance", lambda *_: {})
    seq2seq.train(**options, steps=6, validate_every=2, out=tmp_path / "without")
    model, other = (SavedModel.load(tmp_path / name) for name in ("with", "without"))
    assert all(map(torch.equal, model.network.parameters(), other.network.parameters()))
    logged = dict(curve(tmp_path / "with", "gradient_by_distance/04"))
    saved = gradient_by_distance(model, *zip(*toy_pairs, strict=True))[4]
    assert list(logged) == [2, 4, 6] and pytest.approx(saved, 1e-4) in list(logged.values())
    assert curve(tmp_path / "with", "train/loss") == curve(tmp_path / "without", "train/loss")
