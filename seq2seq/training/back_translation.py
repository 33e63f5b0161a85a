"""--monolingual: the stages that come before the final run (Sennrich et al. 2016, Caswell et al. 2019).

1. A two-way model is trained on the real pairs, as an ordinary run in a folder inside this one.
2. It translates the monolingual text into the source language.
3. The final run starts from it, so that no training is lost, and adds the synthetic pairs.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields, replace

from seq2seq.checkpoint import SavedModel, damaged
from seq2seq.data.monolingual import MonolingualText
from seq2seq.errors import require, say
from seq2seq.files import user_path
from seq2seq.inference.loading import load
from seq2seq.inference.translator import Translator
from seq2seq.kernels.device import using_threads
from seq2seq.training.config import BUDGETS, LaunchConfig, Options, RunConfig, layered
from seq2seq.training.folder import PLAN_FILE
from seq2seq.training.intent import Intent
from seq2seq.training.interruptions import CLOCK
from seq2seq.training.parents import one_way
from seq2seq.training.presets import Preset
from seq2seq.training.setup import Setup
from seq2seq.training.synthesis import SyntheticPairs
from seq2seq.training.team import Team

_FIRST_SHARE = 0.4  # of the budget
_MOST_TRANSLATING_SHARE = 0.25  # of the minutes that are then left
_LEAST_MINUTES = 0.01


@dataclass
class BatchPlan:
    """What a resumed command needs to know, beside the options."""

    preset_options: Options
    note: str
    lenders: Options = field(default_factory=dict)
    """The first stage's init_from or tokenizer_from."""
    stage: int = 1
    seconds: float = 0.0
    """What earlier commands have spent of the budget."""


class BackTranslation:
    @staticmethod
    def is_wanted(intent: Intent) -> bool:
        return bool(intent.given.get("monolingual")) or (intent.launch.resume and intent.folder.holds_plan)

    def __init__(self, intent: Intent, team: Team, started: float) -> None:
        self.intent, self.team, self.folder = intent, team, intent.folder
        self.first_folder = self.folder.first_stage
        self.pairs = SyntheticPairs(self.folder.path)
        launch_names = {option.name for option in fields(LaunchConfig)}
        self.given = {name: value for name, value in intent.given.items() if name not in launch_names}
        self.resumes = intent.launch.resume and self.folder.holds_plan
        require(
            self.resumes or not intent.resumes,
            f"The run in {self.folder.path} began without --monolingual. Start a new run to add it.",
        )
        require(
            team.size == 1,
            "--monolingual runs in one process. Give the pairs that it makes to a run of several, "
            "with --synthetic-source and --synthetic-target.",
        )
        self.saved, self.plan = self._saved_plan() if self.resumes else ({}, self._new_plan())
        self.options = layered(self.saved, self.given)
        self.config = RunConfig.of(layered(self.plan.preset_options, self.options))
        self.has_new_minutes = self.options.get("minutes") != self.saved.get("minutes")
        if self.has_new_minutes:
            self.plan.seconds = 0.0  # new minutes count from this command's start
        self.started, self.origin = started, started - self.plan.seconds

    def final_run(self, train: Callable[[Setup, float], object]) -> tuple[Setup, float] | None:
        """Take the first two stages, or what is left of them. Returns the last, and when its clock began."""
        if self.intent.resumes:
            return Setup(replace(self.intent, given=self._given_to_resumed_run()), self.team), self.started
        first = Setup(self._first_intent(), self.team)
        say(f"{first.corpus.report}\n{self.plan.note}".strip())
        text = None if self.resumes else MonolingualText(self.config.corpus, first.corpus)
        if self.intent.launch.dry_run:
            if text:
                sum(1 for _ in text.sentences())  # for the counts
                say(str(text))
            return None
        with self.folder.locked():
            if text:
                self._begin(text)
            if self.plan.stage == 1:
                say("Stage 1 of 3: a model for both directions, on the real pairs")
                try:
                    train(first, CLOCK.now())
                    self.plan.stage = 2
                finally:
                    self._save_plan()
            if self.plan.stage == 2:
                say(f"Stage 2 of 3: back-translating into {self.pairs.source}")
                self._translate()
        say("Stage 3 of 3: the final model, on the real and the synthetic pairs")
        started, parent = CLOCK.now(), SavedModel.load(self.first_folder.path)
        if not self.plan.lenders:  # a borrowed vocabulary writes more than these pairs use
            parent = one_way(parent, first.corpus.real)
        return Setup(self._final_intent(), self.team, earlier_stage=parent), started

    def _new_plan(self) -> BatchPlan:
        lenders = {name: getattr(self.intent.launch, name) for name in ("init_from", "tokenizer_from")}
        lenders = {name: os.path.realpath(user_path(path)) for name, path in lenders.items() if path}
        return BatchPlan(self.intent.preset.options, self.intent.preset.note, lenders)

    def _saved_plan(self) -> tuple[Options, BatchPlan]:
        options, facts = self.folder.load_record(PLAN_FILE)
        names: tuple[str, ...] = options.get("monolingual", ())
        require(
            tuple(map(os.path.realpath, self.given.get("monolingual") or names)) == names,
            f"The run in {self.folder.path} began with --monolingual {' '.join(names)}. "
            "Leave that option out, or start a new run.",
        )
        try:
            return options, BatchPlan(**facts)
        except TypeError:
            raise damaged(self.folder.path / PLAN_FILE) from None

    def _save_plan(self) -> None:
        self.plan.seconds = CLOCK.now() - self.origin
        self.folder.save_record(self.options, asdict(self.plan), PLAN_FILE)

    def _begin(self, text: MonolingualText) -> None:
        self.intent.claim_folder()
        self.pairs.begin(text.sentences())
        say(str(text))
        self._save_plan()

    def _translate(self) -> None:
        training = self.config.training
        model = load(self.first_folder.path, device=training.device)
        assert isinstance(model, Translator)
        left = self._minutes_left()
        deadline = left and CLOCK.now() + 60 * left * _MOST_TRANSLATING_SHARE
        try:
            with using_threads(training.threads):
                self.pairs.translate(model.directions[1], deadline, self._save_plan)
        except KeyboardInterrupt:
            with suppress(OSError):  # the terminal may be gone
                say(f"What is translated is saved. Go on with --resume --out {self.folder.out}")
            raise
        self.plan.stage = 3
        self._save_plan()

    def _minutes_left(self) -> float | None:
        minutes = self.config.training.minutes
        return minutes and max(_LEAST_MINUTES, minutes - (CLOCK.now() - self.origin) / 60)

    def _first_intent(self) -> Intent:
        """Steps and epochs count the final run's, as its log does. Minutes count the whole command's."""
        training, ratio = self.config.training, _FIRST_SHARE / (1 - _FIRST_SHARE)
        budget: Options = {
            "minutes": (left := self._minutes_left()) and left * _FIRST_SHARE,
            "epochs": training.epochs and training.epochs * ratio / 2,  # its epochs hold each pair twice
            "steps": training.steps and max(1, round(training.steps * ratio)),
        }
        extras = dict.fromkeys(("monolingual", "synthetic_source", "synthetic_target"), ())
        given = self.options | extras | {"both_directions": True}
        launch = LaunchConfig(resume=self.resumes, **self.plan.lenders)
        given = layered(given, {name: budget[name] for name in BUDGETS if budget[name]})
        if self.resumes and self.first_folder.holds_run:
            given.pop("vocabulary_size", None)  # the vocabulary is made, and may be smaller than was asked
            if not self.has_new_minutes:
                given.pop("minutes", None)
        return Intent(given, Preset({}, self.plan.preset_options, self.plan.note), launch, self.first_folder)

    def _final_intent(self) -> Intent:
        corpus = self.config.corpus
        given = self.options | {
            "both_directions": False,
            "synthetic_source": (*corpus.synthetic_source, str(self.pairs.source)),
            "synthetic_target": (*corpus.synthetic_target, str(self.pairs.target)),
        }
        given.pop("vocabulary_size", None)
        if minutes := self._minutes_left():
            given["minutes"] = minutes
        preset = Preset({}, self.plan.preset_options, self.plan.note)
        launch = LaunchConfig(resume=True, init_from=self.plan.lenders.get("init_from"))
        return Intent(given, preset, launch, self.folder)

    def _given_to_resumed_run(self) -> Options:
        """When the first command is repeated, the final run keeps what it made of these options."""
        derived = ["vocabulary_size", "synthetic_source", "synthetic_target"]
        if not (self.has_new_minutes or self.folder.load_checkpoint()[1].get("finished")):
            derived.append("minutes")
        return {name: value for name, value in self.given.items() if name not in derived}
