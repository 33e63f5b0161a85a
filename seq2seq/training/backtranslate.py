"""Back-translation (Sennrich et al. 2016, Caswell et al. 2019): its text and its three stages.

1. A two-way model is trained on the real pairs, as an ordinary run in a folder inside this one.
2. It translates the monolingual text into the source language.
3. The final run starts from it, so that no training is lost, and adds the synthetic pairs.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from tqdm.auto import tqdm

from seq2seq.data.clean import Tally
from seq2seq.data.config import CorpusConfig
from seq2seq.data.dataset import PreparedCorpus, in_batches
from seq2seq.data.lines import read_lines
from seq2seq.data.readers import open_file, text_files
from seq2seq.data.text import split_sentences
from seq2seq.data.tokenizer import Tokenizer, is_not_target, side_of
from seq2seq.errors import require, say
from seq2seq.files import replacing
from seq2seq.inference.loading import load
from seq2seq.inference.translator import Translator
from seq2seq.training.arguments import Arguments
from seq2seq.training.config import BUDGETS, LaunchConfig, Options, TrainingConfig, merged, without
from seq2seq.training.interruptions import CLOCK
from seq2seq.training.run_dir import RunFolder

_FIRST_SHARE, _TRANSLATING_SHARE = 0.4, 0.15  # of the budget
_BATCH_CHARACTERS = 50_000
_MOST_PER_REAL = 10
"""The most text that is taken, as a multiple of the real targets. More would drown them or overuse them."""


def monolingual_sentences(config: CorpusConfig, corpus: PreparedCorpus) -> Iterator[str]:
    """The sentences to back-translate: normalised, each once, and spread evenly if there are too many."""
    tokenizer, language = corpus.tokenizer, corpus.tokenizer.target_lang
    names = [path for name in config.monolingual for path in text_files(name)]
    held_out = set(map(tokenizer.normalise_target, corpus.valid_targets))
    held_out |= {part for text in held_out for part in split_sentences(text, language)}
    characters = sum(_checked_length(name, config, tokenizer) for name in names)
    share = min(1.0, _MOST_PER_REAL * corpus.report.target_characters / characters)
    tally, seen, allowance = Tally(), set[int](), 0.0

    def reason_to_drop(sentence: str) -> str | None:
        if hash(sentence) in seen:
            return "duplicate"
        if sentence in held_out:
            return "in the validation set"
        if len(sentence) > config.max_characters:
            return "too long"
        if not any(map(str.isalpha, sentence)):
            return "without words"
        return (
            "in another language" if not config.trust_corpus and is_not_target(sentence, tokenizer) else None
        )

    for origin, name in enumerate(names):
        for line, _, raw in open_file(name, config).rows:
            allowance += share * len(raw) if raw.strip() else 0  # characters that may yet be taken
            if allowance <= 0 or not (text := tokenizer.normalise_target(raw)):
                continue
            for sentence in [text] if text in held_out else split_sentences(text, language):
                if reason := reason_to_drop(sentence):
                    tally.drop(reason, origin, line)
                elif allowance > 0:
                    seen.add(hash(sentence))
                    allowance -= len(sentence) if share < 1 else 0
                    yield sentence
    say("\n".join([f"Monolingual: {len(seen):,} sentences", *tally.describe_drops(names)]))
    require(seen, "No sentence is left to back-translate. Check --monolingual.")
    if share < 1:
        say(f"  an even {share:.0%} of the text is taken: {_MOST_PER_REAL} times the real targets")


def _checked_length(name: str, config: CorpusConfig, tokenizer: Tokenizer) -> int:
    """A file's characters. It is refused if it has none, or is not in the target language."""
    corpus, language = open_file(name, config), tokenizer.target_lang
    characters, sides = 0, []
    for count, text in enumerate(text for _, _, text in corpus.rows if text.strip()):
        characters += len(text)
        if count % (1 + count // 1000) == 0:  # ever fewer lines of a long file
            sides.append("wrong" if is_not_target(text, tokenizer) else side_of(text, tokenizer))
    require(characters, f"{name} has no text. Fill it, or leave it out of --monolingual.")
    is_named_wrong = corpus.languages[0] not in (None, language)
    is_mostly_wrong = sides.count("wrong") > (len(sides) - sides.count("neither")) / 2
    why = (
        f"{corpus.evidence} of {name} says {corpus.languages[0]}"
        if is_named_wrong
        else f"most of {name} is not"
    )
    require(
        config.trust_corpus or not (is_named_wrong or is_mostly_wrong),
        f"--monolingual takes text in the target language, {language}, but {why}. "
        "Name other text, swap the source and the target, or give --trust-corpus.",
    )
    return characters


def first_stage(command: Arguments, training: TrainingConfig) -> Arguments:
    """The command for both directions, with its share of the budget. Steps and epochs count stage 3's."""
    ratio = _FIRST_SHARE / (1 - _FIRST_SHARE)
    budget: Options = {
        "minutes": training.minutes and training.minutes * _FIRST_SHARE,
        "epochs": training.epochs and training.epochs * ratio / 2,  # its epochs hold each pair twice
        "steps": training.steps and max(1, round(training.steps * ratio)),
    }
    given = merged(command.given, {name: budget[name] for name in BUDGETS if budget[name]})
    given |= {"both_directions": True, "monolingual": (), "synthetic_source": (), "synthetic_target": ()}
    launch = replace(command.launch, overwrite=False)
    return replace(command, given=given, launch=launch, folder=command.folder.first_stage)


def final_stage(command: Arguments) -> Arguments:
    """The command, one way and with the synthetic pairs added. The vocabulary comes from stage 1."""
    given: Options = without(command.given, "vocabulary_size") | {"both_directions": False}
    for name, path in zip(("synthetic_source", "synthetic_target"), command.folder.synthetic, strict=True):
        given[name] = (*given.get(name, ()), str(path))
    return replace(command, given=given, launch=LaunchConfig(resume=True, init_from=command.launch.init_from))


def is_translated(folder: RunFolder) -> bool:
    sources, targets = folder.synthetic
    return sources.exists() and _line_count(sources) == _line_count(targets)


def translate(command: Arguments, training: TrainingConfig) -> None:
    """Write a source for each synthetic target. The targets that the budget leaves no time for are let go."""
    deadline = training.minutes and CLOCK.now() + 60 * training.minutes * _TRANSLATING_SHARE
    runtime: Options = {"device": training.device, "threads": training.threads, **command.classes}
    model = load(command.folder.first_stage.path, **runtime)
    assert isinstance(model, Translator)
    sources, targets = command.folder.synthetic
    done, total = 0, _line_count(targets)
    with replacing(sources) as file, tqdm(desc="Back-translating", total=total, unit=" sentences") as bar:
        for batch in in_batches(read_lines(targets), _BATCH_CHARACTERS):
            # Sampled sources help only where the reverse model is strong (Edunov et al. 2018).
            texts = model.directions[1].translate(batch, strategy="greedy")
            file.writelines(f"{text}\n".encode() for text in texts)
            done += len(batch)
            bar.update(len(batch))
            if deadline and CLOCK.now() > deadline:
                break
    if done < total:
        say(f"The budget left time to back-translate {done:,} of the {total:,} sentences.")
        with replacing(targets) as file:
            file.writelines(f"{line}\n".encode() for line in islice(read_lines(targets), done))


def _line_count(path: Path) -> int:
    with path.open("rb") as file:
        return sum(line.endswith(b"\n") for line in file)
