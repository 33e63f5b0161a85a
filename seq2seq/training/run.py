"""A training run from start to finish, new or resumed, as the command and the Python API both make it."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from seq2seq.checkpoint import ModelInfo, SavedModel
from seq2seq.data.config import VocabularyConfig
from seq2seq.data.dataset import PreparedCorpus, prepare
from seq2seq.data.tokenizer import Tokenizer, is_not_target
from seq2seq.errors import UserError, flag, require, say
from seq2seq.files import replacing, user_path
from seq2seq.inference.language_model import LanguageModel
from seq2seq.inference.loading import load
from seq2seq.inference.translator import Translator
from seq2seq.kernels.device import choose_device, using_threads
from seq2seq.model.config import ModelConfig
from seq2seq.training import backtranslate, defaults, distributed, init
from seq2seq.training.arguments import Arguments, parse_arguments, with_data_saved
from seq2seq.training.augment import Augmenter, Pair, read_dictionaries, teaches_spelling
from seq2seq.training.config import Options, RunConfig, merged, without
from seq2seq.training.distributed import is_main, on_main
from seq2seq.training.interruptions import CLOCK, pass_on
from seq2seq.training.tensorboard import sum_by_module
from seq2seq.training.trainer import Trainer
from seq2seq.training.validate import describe

_FIXED_OPTIONS = [
    *(option.name for config in (ModelConfig, VocabularyConfig) for option in fields(config)),
    *("seed", "batch_tokens", "accumulate", "optimizer", "both_directions"),
]
"""A resumed run keeps these: the weights, the optimiser's state or the batches' order depend on them."""
_BEFORE_THESE_OPTIONS = {"filter_noise": False, "balance": False, "sample_megabytes": 0}
"""How the corpus was prepared for a run whose record lacks them."""

_quoted = subprocess.list2cmdline if os.name == "nt" else shlex.join


def train(preset: str | None = None, **options: Any) -> Translator | LanguageModel | None:
    """Do what the train command does, and return the best model (None after a dry run).

    The options are the command's flags, as in `train(source="a.en", target="a.ur", minutes=5)`.
    `data` and `valid_data` take a list of pairs or of strings, a pandas DataFrame or a datasets.Dataset.
    """
    with CLOCK.watching():
        trainer = run_training(preset, with_data_saved(options), CLOCK.now())
    if not trainer:
        return None
    runtime: Options = {"device": options.get("device") or "auto", "threads": options.get("threads")}
    runtime.update(trainer.network.classes)
    return load(trainer.folder.out, **runtime)


def run_training(preset: str | None, options: Options, started: float) -> Trainer | None:
    """`started` is when the command began, by `CLOCK`. Returns the trainer, if this process wrote a run."""
    with distributed.process_group():
        arguments = parse_arguments(preset, options)
        require(
            arguments.launch.resume or not int(os.environ.get("TORCHELASTIC_MAX_RESTARTS", 0)),
            "torchrun's --max-restarts repeats this command, so give --resume, which also starts a new run.",
        )
        has_stages = arguments.given.get("monolingual") and not on_main(lambda: arguments.resumes)
        trainer = (_train_in_stages if has_stages else _train)(arguments, started)
        if not (trainer and is_main()):
            return None
    _conclude(trainer, arguments)
    return trainer


def _train(arguments: Arguments, started: float, pretrained: SavedModel | None = None) -> Trainer | None:
    setup = set_up(arguments, pretrained)
    return None if arguments.launch.dry_run else _fit(setup, started, arguments)


def _train_in_stages(command: Arguments, started: float) -> Trainer | None:
    """Back-translation: train, translate, train. A stage is skipped when its output is there."""
    require(
        distributed.world_size() == 1,
        "--monolingual runs in one process. Give the pairs that it makes to a run of several, "
        "with --synthetic-source and --synthetic-target.",
    )
    options = _with_device(merged(command.preset.options, command.given))[0]
    # The stages' budgets differ, but they must read, and hold out, the same pairs.
    command = replace(command, given=command.given | {"sample_megabytes": options["sample_megabytes"]})
    folder, config = command.folder, RunConfig.of(options)
    first = set_up(backtranslate.first_stage(command, config.training))
    sentences = backtranslate.monolingual_sentences(config.corpus, first.corpus)
    if command.launch.dry_run:
        sum(1 for _ in sentences)  # for their report
        return None
    with folder.locked():
        folder.claim(command.launch, stages=True)
        if folder.synthetic[1].exists():
            command.save()
        else:
            with replacing(folder.synthetic[1]) as file:
                file.writelines(f"{sentence}\n".encode() for sentence in sentences)
                command.save()  # not sooner, so that a text that is refused leaves nothing in the way
        if not folder.first_stage.is_finished():
            say("Stage 1 of 3: a model for both directions, on the real pairs")
            _fit(first, started, command)
        # Stage 1 counts for at least its share of the minutes, also where an earlier command ran it.
        started = min(started, CLOCK.now() - 60 * (first.config.training.minutes or 0))
        if not backtranslate.is_translated(folder):
            say(f"Stage 2 of 3: back-translating into {folder.synthetic[0]}")
            try:
                backtranslate.translate(command, config.training)
            except KeyboardInterrupt:
                with suppress(OSError):  # the terminal may be gone
                    say(f"Stage 1 is saved. Go on with: {_resume_command(command)}")
                raise
    say("Stage 3 of 3: the final model, on the real and the synthetic pairs")
    pretrained = SavedModel.load(folder.first_stage.path, command.classes)
    if not (command.launch.init_from or command.launch.tokenizer_from):  # those write more than these pairs
        pretrained = init.one_way(pretrained, first.corpus.real)
    return _train(backtranslate.final_stage(command), started, pretrained)


class Setup(NamedTuple):
    """What is settled before anything is written."""

    arguments: Arguments
    config: RunConfig
    corpus: PreparedCorpus
    device: torch.device
    pretrained: SavedModel | None
    saved: Options
    """The options of the run that is resumed. Empty for a new one."""
    dictionaries: list[list[Pair]]


def set_up(arguments: Arguments, pretrained: SavedModel | None = None) -> Setup:
    """Prepare the corpus and resolve the options. Only the main process needs to see the models' folders."""
    folder, launch = arguments.folder, arguments.launch
    saved, saved_data = on_main(lambda: folder.load_record() if arguments.resumes else ({}, {}))
    tokenizer: Tokenizer | None
    if saved:
        tokenizer = on_main(Tokenizer.load, folder.path)
        shape = asdict(on_main(ModelInfo.load, folder.path).model)  # the info gets migrated
        inherited = _BEFORE_THESE_OPTIONS | saved | shape
        _refuse_changed(arguments.given, inherited, _FIXED_OPTIONS, f"The run in {folder.path}")
    else:
        if launch.init_from and not pretrained:
            pretrained = on_main(SavedModel.load, user_path(launch.init_from), arguments.classes)
        tokenizer = pretrained.tokenizer if pretrained else None
        if launch.tokenizer_from:
            tokenizer = on_main(Tokenizer.load, user_path(launch.tokenizer_from))
        inherited = _reused_options(arguments, pretrained, tokenizer) if tokenizer else {}
    options, device = _with_device(merged(arguments.preset.options, inherited, arguments.given))
    config = RunConfig.of(options)
    require(
        not (config.corpus.both_directions and tokenizer and not tokenizer.two_way),
        "The reused vocabulary writes one language, and --both-directions and --monolingual need both. "
        "Reuse a model that was trained with --both-directions, or start afresh.",
    )
    if arguments.preset.downloads and not saved and is_main():
        say(arguments.preset.downloads)
    corpus = prepare(config.corpus, config.vocabulary, tokenizer)
    require(len(set(distributed.all_gather(corpus.fingerprint))) == 1, "Give every machine the same corpus.")
    if saved:
        _refuse_changed_data(_describe_data(corpus), saved_data, folder.path)
    elif not config.corpus.trust_corpus:
        _refuse_other_language(corpus)
    from_translator = bool(pretrained and pretrained.info.kind == "translator")
    require(
        corpus.train.source or not from_translator,
        "--init-from names a translator, but this corpus is for a language model.",
    )
    with _current(device):
        config = defaults.resolved(options, corpus.train, device, from_translator and bool(launch.init_from))
    distributed.require_same(without(asdict(config.model) | asdict(config.training), "device", "threads"))
    dictionaries = read_dictionaries(config.corpus, corpus)
    if is_main():
        say(f"{corpus.report}\n{arguments.preset.note}".strip())
        for path, entries in zip(config.corpus.dictionary, dictionaries, strict=True):
            say(f"Dictionary: {len(entries):,} entries in {path}")
    return Setup(arguments, config, corpus, device, pretrained, saved, dictionaries)


def _with_device(options: Options) -> tuple[Options, torch.device]:
    """Choose the device, and how much text the budget can use there. An extended run keeps its sample."""
    training = RunConfig.of(options).training
    device = choose_device(distributed.local_device(training.device))
    return {"sample_megabytes": defaults.sample_megabytes(training, device)} | options, device


@contextmanager
def open_trainer(setup: Setup, started: float) -> Iterator[Trainer]:
    """A trainer that is ready for its next step. Its folder is locked, and holds all that --resume needs."""
    arguments, config, corpus, device, pretrained, saved, dictionaries = setup
    folder = arguments.folder
    with ExitStack() as stack, _current(device), using_threads(config.training.threads):
        if saved:
            model = SavedModel.untrained(
                on_main(ModelInfo.load, folder.path), corpus.tokenizer, arguments.classes
            )
        else:
            model = init.initial_model(config, corpus, pretrained, arguments.preset.note, arguments.classes)
            if any(map(teaches_spelling, dictionaries)) and corpus.tokenizer.kind != "word":
                model.info = replace(model.info, spells_names=True)
        on_main(_claim_folder, arguments, bool(saved), stack)
        model.network.to(device).train()
        varies = corpus.train.source and (model.info.verbatim or dictionaries)
        augmenter = Augmenter(corpus, model.info.verbatim, dictionaries) if varies else None
        trainer = Trainer(model, corpus, config.training, folder, augmenter)
        if saved:
            trainer.load_checkpoint()
        else:
            trainer.progress.parent_is_best = bool(pretrained and pretrained.info.kind == model.info.kind)
            on_main(model.tokenizer.save, folder.path)
            on_main(model.info.save, folder.path)
        progress = trainer.progress
        trainer.origin = started - progress.seconds
        trainer.schedule.apply_budget(progress, timed="minutes" in arguments.given)
        if progress.plateau_step and config.training.patience != saved["patience"]:
            progress.forget_plateau()
        if progress.best and not on_main(folder.has_whole_weights):
            on_main(
                say, f"The best weights in {folder.path} are lost, so the last checkpoint's replace them."
            )
            progress.best = {}
            trainer.validate()
        trainer.save_checkpoint()  # before the whole record, which then says that training has begun
        on_main(folder.save_record, config.options(), _describe_data(corpus))
        yield trainer


def _fit(setup: Setup, started: float, command: Arguments) -> Trainer:
    """Train to the end, or save and pass on a signal. `command` is the user's, of which this is a stage."""
    with distributed.heartbeat(), open_trainer(setup, started) as trainer:
        on_main(_introduce, trainer)
        try:
            stopped_by = 0 if trainer.progress.finished else trainer.run()
        except torch.OutOfMemoryError:
            raise UserError(
                "The device ran out of memory. Start again with --overwrite, fewer --batch-tokens "
                "and, for the same update, more --accumulate."
            ) from None
        if trainer.progress.finished and trainer.folder.path != trainer.folder.out:
            on_main(trainer.folder.take_over)
        if stopped_by and is_main():
            with suppress(OSError):  # the terminal may be gone
                _explain_stop(trainer, command)
    if stopped_by:
        pass_on(stopped_by)
    return trainer


def _current(device: torch.device) -> torch.cuda.device:
    """Make the run's GPU, if it has one, the current one for a block."""
    return torch.cuda.device(device if device.type == "cuda" else -1)


def _claim_folder(arguments: Arguments, resumes: bool, stack: ExitStack) -> None:
    folder = arguments.folder
    stack.enter_context(folder.locked())
    require(arguments.resumes == resumes, f"A run has just begun in {folder.path}. Try again.")
    folder.claim(arguments.launch, stages=False)
    if not folder.can_resume:
        if arguments.launch.resume:
            say(f"{folder.path} has nothing to resume yet, so the run starts from its beginning.")
        arguments.save()


def _reused_options(arguments: Arguments, pretrained: SavedModel | None, tokenizer: Tokenizer) -> Options:
    """The options that a reused tokenizer, and the model that it came with, have settled."""
    given = arguments.given
    settled = init.pretrained_options(pretrained, given) if pretrained else {}
    settled |= {"vocabulary": tokenizer.kind, "vocabulary_size": tokenizer.size}
    _refuse_changed(given, settled, settled, "What is reused")
    # Unless told otherwise, a two-way model is fine-tuned both ways, or it would forget one.
    if pretrained and pretrained.info.both_directions and not given.keys() & {"synthetic_source", "text"}:
        settled["both_directions"] = True
    return settled


def _refuse_changed(given: Options, saved: Options, names: Iterable[str], whose: str) -> None:
    changed = [name for name in names if name in given and given[name] != saved.get(name)]
    changes = [f"{flag(name)} is {given[name]} but was {saved.get(name, 'unset')}" for name in changed]
    require(not changes, f"{whose} cannot change: {'; '.join(changes)}. Leave that out, or start a new run.")


def _describe_data(corpus: PreparedCorpus) -> dict[str, Any]:
    metadata: dict[str, Any] = {"fingerprint": corpus.fingerprint, "processes": distributed.world_size()}
    for name, examples in (("training", corpus.train), ("validation", corpus.valid)):
        metadata[f"{name} examples"] = len(examples)
        for side, sequences in vars(examples).items():
            metadata[f"{name} {side} tokens"] = 0 if sequences is None else len(sequences.ids)
    return metadata


def _refuse_changed_data(now: dict[str, Any], saved: dict[str, Any], folder: Path) -> None:
    require(
        now["processes"] == saved.get("processes"),
        f"{folder} was trained by {saved.get('processes')} process(es), not {now['processes']}. "
        f"Use as many, or start a new run with --init-from {folder}.",
    )
    counts = [name for name in now if name != "fingerprint" and now[name] != saved.get(name)]
    changes = "; ".join(f"{name}: {saved.get(name)} then, {now[name]} now" for name in counts)
    require(
        now["fingerprint"] == saved.get("fingerprint"),
        f"The corpus has changed since {folder} began ({changes or 'same size, but other words or order'}). "
        f"Restore it, or go on from these weights in a new run with --init-from {folder}.",
    )


def _refuse_other_language(corpus: PreparedCorpus) -> None:
    """A translator's vocabulary serves a language model only in the language that it writes."""
    tokenizer, lines = corpus.tokenizer, corpus.valid_targets
    if corpus.train.source is None and tokenizer.source_lang:
        require(
            sum(is_not_target(line, tokenizer) for line in lines) <= len(lines) / 2,
            f"The reused vocabulary writes {tokenizer.target_lang}, and this text is not in that language. "
            "Take a translator into the text's language, or give --trust-corpus.",
        )


def _introduce(trainer: Trainer) -> None:
    network, progress, folder = trainer.network, trainer.progress, trainer.folder.path
    if progress.finished:
        say(
            f"The run in {folder} is finished. To extend it, give a larger --steps or --epochs, or --minutes."
        )
        return
    doing = f"Resuming at step {progress.step:,}" if progress.step else "Training"
    model = f"{network.cell.__name__} {trainer.model.info.kind}"
    say(f"{doing}: {model}, {trainer.config.precision} on {trainer.device}, in {folder}")
    counts = sum_by_module(network, [weights.numel() for weights in network.parameters()])
    say(f"Weights: {sum(counts.values()):,} = " + " + ".join(f"{name} {n:,}" for name, n in counts.items()))
    if network.cell.is_fused():
        say(f"{network.cell.__name__} runs fused, which was checked to agree with its step().")
    else:
        say(f"{network.cell.__name__} runs step by step, since no fused kernel agrees with its step().")
    if not network.loss_is_fused:
        say("The loss runs as it is written, since the fused one does not agree with it.")


def _explain_stop(trainer: Trainer, command: Arguments) -> None:
    folder = command.folder
    say(f"Saved at step {trainer.progress.step:,}. Go on with: {_resume_command(command)}")
    classes = "".join(f", {option}={own.__name__}" for option, own in command.classes.items())
    say(f"In Python, the model so far is: seq2seq.load({str(trainer.folder.path)!r}{classes})")
    if folder.path != folder.out and folder.can_resume:
        say(f"{folder.out} keeps its old model until this run ends. Until then the run is in {folder.path}.")


def _conclude(trainer: Trainer, arguments: Arguments) -> None:
    progress, folder = trainer.progress, str(trainer.folder.out)
    if progress.plateau_step:
        say(f"Validation stopped improving by step {progress.plateau_step:,}. --patience 0 would go on.")
    if progress.parent_is_best:
        say("No validation beat the model that this run started from, so that model's weights are kept.")
    print(f"Best in validation: {describe(progress.best)}", *progress.samples, sep="\n")
    example = trainer.corpus.valid_sources[:1]
    command = _command("translate" if example else "generate", arguments, "--model", folder, *example)
    print(f"Next: {command}\n      tensorboard --logdir {_quoted([folder])}")


def _resume_command(command: Arguments) -> str:
    if distributed.world_size() > 1:
        return "the same torchrun command, and --resume"
    return _command("train", command, "--resume", "--out", str(command.folder.out))


def _command(name: str, arguments: Arguments, *words: str) -> str:
    """A command as the user would type it: by script if this run began that way."""
    script = Path(sys.argv[0]).parent / f"{name}.py"
    by_script = Path(sys.argv[0]).name == "train.py" and script.exists()
    classes = [word for option, file in arguments.class_files.items() for word in (flag(option), file)]
    return _quoted([*(["python", str(script)] if by_script else ["seq2seq", name]), *classes, *words])
