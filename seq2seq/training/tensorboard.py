"""What a run writes for TensorBoard: curves, samples, attention maps, gradients, E and its options."""

import heapq
import html
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.tensorboard import SummaryWriter

from seq2seq.checkpoint import SavedModel
from seq2seq.data.batching import padded_source
from seq2seq.errors import UserError, say
from seq2seq.files import replacing
from seq2seq.inference.attention_map import attention_grid, attention_map, can_draw, runs_right_to_left
from seq2seq.inference.inspect import Alignment, alignment
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.translator import Sentence, Translator, joined
from seq2seq.model.config import LANGUAGE_MODEL_ONLY, TRANSLATOR_ONLY
from seq2seq.model.decoder import DecoderState
from seq2seq.tokens import EOS, SOS
from seq2seq.training.run_dir import PROJECTOR_FILES

_FIRST_NORMS, _NORMS_EVERY = 10, 50  # steps; measuring reads every weight once more
_CURVE_DISTANCES = 1, 2, 4, 8, 16, 32
_PRINTED, _TABULATED, _MAPPED = 3, 10, 3  # samples
_MAPPED_WORDS = 7  # enough to show reordering, and few enough to read on TensorBoard's small cards
_OPTIONS_FILE = "events.out.tfevents.0.options"
"""TensorBoard follows only the last file by name, so this one must sort first."""

Pages = dict[str, Image.Image | str]
"""Pictures and HTML, by their names in TensorBoard."""


class Board:
    """Writes a run's events. What cannot be written is left out: training never stops for TensorBoard."""

    def __init__(
        self,
        folder: Path,
        model: SavedModel,
        step: int,
        options: Mapping[str, Any],
        valid: tuple[Sequence[str], Sequence[str]],
    ) -> None:
        """`step` counts the updates so far, and `options` are the run's, with the size of its corpus.

        `valid` holds the validation sources, of which a language model has none, and their targets.
        """
        self.folder, self.model, self.valid = folder, model, valid
        self.writer: SummaryWriter | None = None
        self.has_failed = False
        with self._if_possible():
            # Purging drops what a killed run logged after its checkpoint, so the curves do not overlap.
            self.writer = SummaryWriter(str(folder), purge_step=step + 1, flush_secs=10)
            _write_hyperparameters(folder, model, options)

    def trained(self, step: int, scalars: Mapping[str, float], gradient_norms: Tensor) -> None:
        """Log an update. `gradient_norms` has one for each of the network's parameters, before clipping."""
        self._add_scalars("train", scalars, step)
        if step == _FIRST_NORMS or step % _NORMS_EVERY == 0:
            network = self.model.network
            weight_norms = torch.stack([weight.detach().norm() for weight in network.parameters()])
            for group, norms in (("weight_norm", weight_norms), ("weight_gradient_norm", gradient_norms)):
                squares = sum_by_module(network, (norm**2 for norm in norms.tolist()))
                self._add_scalars(group, {module: square**0.5 for module, square in squares.items()}, step)

    def sampled(self, step: int, loss: float) -> None:
        """Log the loss on the first lines of the validation set."""
        self._add_scalars("valid", {"quick_loss": loss}, step)

    def validated(
        self, step: int, scores: Mapping[str, float], best: Mapping[str, float], pages: Pages
    ) -> None:
        """Log a validation. `best` holds the scores of the weights that are saved."""
        self._add_scalars("valid", scores, step)
        # The table of runs shows a curve's last value, and these end on the scores of the saved model.
        self._add_scalars("best", best, step)
        norms = gradient_by_distance(self.model, *self.valid)
        curves = {f"{distance:02}": norms[distance] for distance in _CURVE_DISTANCES if distance in norms}
        self._add_scalars("gradient_by_distance", curves, step)
        if self.writer:
            with self._if_possible():
                for name, page in (pages | {"gradient_by_distance": _gradient_chart(norms)}).items():
                    if isinstance(page, str):
                        self.writer.add_text(name, page, step)
                    else:
                        self.writer.add_image(name, np.asarray(page), step, dataformats="HWC")
                self.writer.flush()

    def saved_weights(self, step: int) -> None:
        """Show the E that was just saved in the projector."""
        with self._if_possible():
            _write_embedding(self.folder, self.model, step)

    def close(self) -> None:
        if self.writer:
            with self._if_possible():
                self.writer.close()

    def _add_scalars(self, group: str, scalars: Mapping[str, float], step: int) -> None:
        if self.writer:
            with self._if_possible():
                for name, value in scalars.items():
                    self.writer.add_scalar(f"{group}/{name}", value, step)

    @contextmanager
    def _if_possible(self) -> Iterator[None]:
        try:
            yield
        except (OSError, UserError) as error:
            if not self.has_failed:
                self.has_failed = True
                with suppress(OSError):
                    say(f"Training goes on, but TensorBoard will lack some of it. {error}")


def sum_by_module(network: nn.Module, values: Iterable[float]) -> dict[str, float]:
    """Add up a value for each parameter by module. The decoder's parts count as modules."""
    sums: dict[str, float] = defaultdict(int)
    for (name, _), value in zip(network.named_parameters(), values, strict=True):
        top, inner, *_ = name.split(".")
        sums[f"{top}.{inner}" if top == "decoder" else top] += value
    return sums


@torch.enable_grad()
def gradient_by_distance(
    model: SavedModel, sources: Sequence[str], targets: Sequence[str], rows: int = 64, farthest: int = 32
) -> dict[int, float]:
    """‖∂ loss(t) / ∂ state(t - d)‖ for each distance d from 1, which shows vanishing gradients.

    The state is all of the decoder's vectors, such as an LSTM's h and c. The norm is a mean over the longest
    targets, at most `rows` and half of all, and t is the last step that they all have, at most `farthest`.
    A language model's `sources` are empty. The weights and their gradients are left as they are.
    """
    network, tokenizer = model.network, model.tokenizer
    device, was_training = network.embedding.weight.device, network.training
    encoded = [[SOS, *ids, EOS] for ids in tokenizer.encode_target(list(targets))]
    count = min(rows, (len(encoded) + 1) // 2)
    longest = heapq.nlargest(count, range(len(encoded)), key=lambda i: len(encoded[i]))
    length = min(farthest + 1, len(encoded[longest[-1]]))
    tokens = torch.tensor([encoded[i][:length] for i in longest], device=device).t()
    source = None
    if sources:
        source = padded_source(tokenizer.encode_source([sources[i] for i in longest])).to(device)

    network.eval()
    with torch.no_grad():
        state = network.start(source, len(longest))
    history: list[Tensor] = []
    for token in tokens[:-1]:
        with torch.no_grad():  # a copy with no past: coverage would be a way round the cell
            memory = state.memory and state.memory.select(torch.arange(len(longest), device=device))
        # Copies, so that the gradient of an LSTM's c does not count that of its h a second time.
        layers = tuple(tuple(vector.clone().requires_grad_() for vector in layer) for layer in state.layers)
        history += [vector for layer in layers for vector in layer]
        features, state, _ = network.decoder.step(network.fed(token), DecoderState(layers, memory))
    network.train(was_training)

    # Rows do not affect each other, so the gradient of their sum holds each one's own.
    loss = F.nll_loss(network.scores(features), tokens[-1], reduction="sum")
    gradients = torch.stack(torch.autograd.grad(loss, history, materialize_grads=True))
    by_step = gradients.cpu().double().unflatten(0, (length - 1, -1))  # squares underflow in float32
    norms = torch.linalg.vector_norm(by_step, dim=(1, 3)).mean(1)
    return dict(enumerate(norms.flip(0).tolist(), 1))


def _gradient_chart(norms: Mapping[int, float]) -> Image.Image:
    """A bar for each distance. The log scale is always the same, so that runs and steps can be compared."""
    left, top, bar, decade, highest, lowest = 44, 30, 8, 16, 2, -10  # pixels, and then powers of ten
    right, bottom = left + bar * max(_CURVE_DISTANCES), top + decade * (highest - lowest)
    picture = Image.new("RGB", (right + 8, bottom + 40), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(13)
    draw.text((left, 4), "Norm of d loss / d state", "black", font)
    draw.text((left, bottom + 20), "Steps back in time", "black", font)
    for power in range(lowest, highest + 1, 2):
        y = bottom - decade * (power - lowest)
        draw.line((left, y, right, y), "lightgray")
        draw.text((left - 6, y), f"1e{power}", "black", font, "rm")
    for distance, norm in norms.items():
        power = np.log10(np.nan_to_num(norm).clip(10.0**lowest, 10.0**highest))
        x = left + bar * (distance - 1)
        draw.rectangle((x + 1, bottom - round(decade * (power - lowest)), x + bar - 2, bottom), "steelblue")
        if distance == 1 or distance % 4 == 0:
            draw.text((x + bar // 2, bottom + 6), str(distance), "black", font, "mt")
    return picture


@dataclass
class Samples:
    """What the model writes at a validation. The sources or the seed stay, so what changes is the model."""

    lines: list[str] = field(default_factory=list)
    """For the terminal."""
    pages: Pages = field(default_factory=dict)

    def add_writing(self, model: LanguageModel, text: list[str]) -> None:
        """Add a language model's samples. They run in the direction of the validation `text`."""
        self.lines += model.generate(samples=_PRINTED, max_tokens=60, seed=0)
        right_to_left = runs_right_to_left("".join(text))
        self.pages["samples"] = _table(["sample"], ([_directed(line, right_to_left)] for line in self.lines))

    def add_translations(
        self,
        translator: Translator,
        sources: list[str],
        targets: list[str],
        found: list[list[Sentence]],
        suffix: str,
    ) -> None:
        """Add the translations `found` for the sources, and their maps, under names that end in `suffix`."""
        head = "source", "reference", "output"
        outputs = [joined(line)[0].text for line in found[:_TABULATED]]
        rows = list(zip(sources, targets, outputs, strict=False))
        for row in rows[:_PRINTED]:
            self.lines += [f"{name + ':':10} {text}" for name, text in zip(head, row, strict=True)]
        # A whole side tells its language's direction, where one line may be mostly foreign names.
        source_rtl, target_rtl = (runs_right_to_left("".join(side)) for side in (sources, targets))
        directions = source_rtl, target_rtl, target_rtl
        self.pages[f"samples{suffix}"] = _table(head, (map(_directed, row, directions) for row in rows))
        if translator.info.model.attention:
            single_first = sorted(
                zip(sources, found, strict=True),
                key=lambda pair: (len(pair[1]) != 1, abs(len(pair[0].split()) - _MAPPED_WORDS)),
            )
            for number, sentence in enumerate((line[0] for _, line in single_first[:_MAPPED] if line), 1):
                aligned = alignment(translator, sentence)
                self.pages[f"attention{suffix}/{number}"] = _attention_page(aligned, source_rtl)


def _attention_page(aligned: Alignment, right_to_left: bool) -> Image.Image | str:
    """A picture; or, for a script that our fonts lack, a table whose letters the browser draws."""
    if can_draw("".join(aligned.source)) and can_draw("".join(aligned.output)):
        return attention_map(aligned, right_to_left)
    source, output, weights = attention_grid(aligned, right_to_left)
    # TensorBoard allows no colours in text, so block characters stand for them.
    shades = ([3 * " ░▒▓█"[bisect((0.1, 0.2, 0.35, 0.5), weight)] for weight in row] for row in weights)
    return _table(["", *source], ([word, *row] for word, row in zip(output, shades, strict=True)))


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A table for the Text tab, which reads Markdown but leaves a block of HTML as it is."""

    def row(tag: str, cells: Iterable[str]) -> str:
        # On one line, since Markdown finds fenced code even inside HTML.
        texts = (html.escape(" ".join(cell.split())) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', head)}</thead><tbody>{body}</tbody></table>"


def _directed(text: str, right_to_left: bool) -> str:
    """The text with Unicode's marks for its direction, since TensorBoard drops HTML's `dir`."""
    return f"\N{RIGHT-TO-LEFT ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}" if right_to_left else text


def _write_hyperparameters(folder: Path, model: SavedModel, options: Mapping[str, Any]) -> None:
    """Write the run's row in the HParams tab, without the options that mean nothing for its model."""
    config = model.info.model
    unused = (
        {*LANGUAGE_MODEL_ONLY} if model.info.kind == "translator" else {*TRANSLATOR_ONLY, "both_directions"}
    )
    unused.add("fingerprint")  # it would take one of the five columns that are shown at first
    if not config.attention:
        unused |= {"attention_type", "heads", "coverage"}
    elif config.attention_type != "multihead":
        unused |= {"heads", "coverage"}
    values = {
        name: ", ".join(map(_short_path, value)) if isinstance(value, tuple | list) else value
        for name, value in options.items()
        if name not in unused and value not in (None, (), [])
    }
    size = sum(parameter.numel() for parameter in model.network.parameters())
    values |= {"kind": model.info.kind, "parameters": size, "vocabulary_size": model.tokenizer.size}
    # With an empty id, TensorBoard names the row after the run's folder, wherever that is by then.
    summary = hparams_pb(values, trial_id="")
    # TensorBoard heeds only the first set, so it has a file of its own, which a resumed run replaces.
    with replacing(folder / _OPTIONS_FILE) as file:
        RecordWriter(file).write(Event(wall_time=time.time(), summary=summary).SerializeToString())


def _short_path(path: object) -> str:
    """A file's folder and name. On disk they need not be UTF-8, but an event's text must be."""
    return "/".join(Path(str(path)).parts[-2:]).encode(errors="replace").decode()


def _write_embedding(folder: Path, model: SavedModel, step: int) -> None:
    """Write E for the projector, as three files that name each other by relative paths.

    SummaryWriter.add_embedding would write a new folder each time, and take seconds to spell E out.
    """
    config_file, vectors_file, labels_file = PROJECTOR_FILES
    tokenizer, vectors = model.tokenizer, model.network.embedding.weight.detach().float().cpu().numpy()
    if not (folder / labels_file).exists():
        labels = ["token\trole\n"]
        for token, piece in enumerate(tokenizer.pieces(range(tokenizer.size))):
            role = "output" if token < tokenizer.output_size else "input only"
            labels.append(f"{_directed(piece, runs_right_to_left(piece))}\t{role}\n")
        with replacing(folder / labels_file) as file:
            file.write("".join(labels).encode())
    with replacing(folder / vectors_file) as file:
        file.write(vectors.tobytes())
    with replacing(folder / config_file) as file:
        file.write(
            f'embeddings {{ tensor_name: "E at step {step}" tensor_shape: {list(vectors.shape)} '
            f'tensor_path: "{vectors_file}" metadata_path: "{labels_file}" }}\n'.encode()
        )
