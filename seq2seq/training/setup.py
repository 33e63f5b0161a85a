"""From an intent to a trainer that is ready for its next step, whether the run is new or resumed."""

from contextlib import ExitStack
from dataclasses import asdict

import torch

from seq2seq.checkpoint import ModelInfo, SavedModel, damaged
from seq2seq.data.batching import Batches
from seq2seq.data.dataset import PreparedCorpus, prepare
from seq2seq.data.tokenizer import Tokenizer
from seq2seq.errors import require, say
from seq2seq.files import user_path
from seq2seq.kernels.device import choose_device, using_threads
from seq2seq.training import parents, recipe, resuming
from seq2seq.training.config import Options, RunConfig, layered
from seq2seq.training.first_weights import start_from_counts, start_from_language_model
from seq2seq.training.intent import Intent
from seq2seq.training.learner import Learner
from seq2seq.training.loop import Trainer
from seq2seq.training.schedule import Progress
from seq2seq.training.team import Team
from seq2seq.training.validation import Validator


class Setup:
    """Only the leader reads or writes run folders, so the other machines of a team need not see them."""

    def __init__(self, intent: Intent, team: Team, earlier_stage: SavedModel | None = None) -> None:
        """A run goes on from an `earlier_stage`, at the full rate unless that began with --init-from."""
        self.intent, self.folder, self.team = intent, intent.folder, team
        self.resumes = team.by_leader(lambda: intent.resumes)
        self.parent = earlier_stage or team.by_leader(self._model_to_start_from)
        self.saved, self.saved_data = team.by_leader(self.folder.load_record) if self.resumes else ({}, {})
        tokenizer = team.by_leader(self._tokenizer_to_reuse)
        options = layered(intent.preset.options, self._inherited(tokenizer), intent.given)
        self.config = RunConfig.of(options)
        self.device = choose_device(team.own_device(self.config.training.device))
        require(
            not (self.config.corpus.both_directions and tokenizer) or (tokenizer and tokenizer.is_two_way),
            "The reused vocabulary writes one language, and --both-directions and --monolingual need both. "
            "Reuse a model that was trained with --both-directions, or start afresh.",
        )
        self.corpus: PreparedCorpus = prepare(self.config.corpus, self.config.vocabulary, tokenizer)
        if not (self.resumes or self.config.corpus.trust_corpus):
            parents.refuse_other_language(self.corpus)
        from_translator = bool(self.parent and self.parent.info.kind == "translator")
        require(
            self.corpus.train.source or not from_translator,
            "--init-from names a translator, but this corpus is for a language model.",
        )
        fine_tunes = from_translator and bool(intent.launch.init_from)
        with self._on_device():
            self.config = recipe.resolved(options, self.corpus.train, self.device, fine_tunes)

    def trainer(self, stack: ExitStack, started: float) -> Trainer:
        """The folder stays locked until the stack closes."""
        team, config, data = self.team, self.config, resuming.describe_data(self.corpus, self.team.size)
        require(len(set(team.gathered(self.corpus.fingerprint))) == 1, "Give every machine the same corpus.")
        if self.resumes:
            resuming.refuse_changed_data(data, self.saved_data, str(self.folder.path))
        team.by_leader(lambda: self._claim_folder(stack))
        stack.enter_context(self._on_device())
        stack.enter_context(using_threads(config.training.threads))

        model = self._model()
        model.network.to(self.device).train()
        tokens = (config.training.batch_tokens or 1) * config.training.accumulate * team.size
        cutting = tokens, config.model.window, config.model.carry_state
        learner = Learner(model.network, Batches(self.corpus.train, *cutting), config.training, team)
        real = Batches(self.corpus.real, *cutting) if self.corpus.report.synthetic.used else None
        validator = Validator(model, self.corpus, config.training.precision)
        trainer = Trainer(learner, validator, self.folder, self._progress(learner, model), started, real)
        if not self.resumes:
            team.by_leader(lambda: model.tokenizer.save(self.folder.path))
            team.by_leader(lambda: model.info.save(self.folder.path))
        elif trainer.progress.best and not team.by_leader(self.folder.has_whole_weights):
            trainer.replace_lost_weights()
        trainer.save_checkpoint()  # before the record, so that a run with a record can always resume
        team.by_leader(lambda: self.folder.save_record(config.options(), data))
        return trainer

    def _on_device(self) -> torch.cuda.device:
        """Makes the run's GPU, if it has one, the current one for a block."""
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)

    def _claim_folder(self, stack: ExitStack) -> None:
        stack.enter_context(self.folder.locked())
        require(
            self.intent.resumes == self.resumes, f"A run has just begun in {self.folder.path}. Try again."
        )
        if not self.resumes:
            self.intent.claim_folder()
        if self.intent.launch.resume and not self.folder.can_resume:
            say(f"{self.folder.path} has nothing to resume yet, so the run starts from its beginning.")

    def _model_to_start_from(self) -> SavedModel | None:
        name = self.intent.launch.init_from
        return SavedModel.load(user_path(name)) if name and not self.resumes else None

    def _tokenizer_to_reuse(self) -> Tokenizer | None:
        if self.parent:
            return self.parent.tokenizer
        lender = self.folder.path if self.resumes else self.intent.launch.tokenizer_from
        return Tokenizer.load(user_path(lender)) if lender else None

    def _inherited(self, tokenizer: Tokenizer | None) -> Options:
        """The options that a resumed run, a parent model or a reused tokenizer has settled."""
        given = self.intent.given
        if self.resumes:
            whose = f"The run in {self.folder.path} cannot change"
            saved = self.saved | asdict(self._saved_info().model)  # the info is what gets migrated
            resuming.refuse_changed_options(given, saved, resuming.FIXED_OPTIONS, whose)
            return saved
        settled = self._settled_by(self.parent) if self.parent else {}
        if tokenizer:
            settled |= {"vocabulary": tokenizer.kind, "vocabulary_size": tokenizer.size}
        resuming.refuse_changed_options(given, settled, list(settled), "What is reused cannot change")
        # Unless told otherwise, a two-way model is fine-tuned both ways, or it would forget one.
        is_two_way = self.parent and self.parent.info.both_directions and "synthetic_source" not in given
        return settled | ({"both_directions": True} if is_two_way and "text" not in given else {})

    def _settled_by(self, parent: SavedModel) -> Options:
        given = self.intent.given
        translates = bool(given.get("source") or given.get("pairs"))
        if parent.info.kind != "translator" and given.get("dataset"):  # only reading it tells what it holds
            config = RunConfig.of(given)
            translates = prepare(config.corpus, config.vocabulary, parent.tokenizer).train.source is not None
        if parent.info.kind != "translator" and translates:
            parents.refuse_own_vocabulary(parent.tokenizer, str(self.intent.launch.init_from))
        return parents.settled_by(parent.info, translates)

    def _saved_info(self) -> ModelInfo:
        return self.team.by_leader(lambda: ModelInfo.load(self.folder.path))

    def _model(self) -> SavedModel:
        if self.resumes:
            return SavedModel.untrained(self._saved_info(), self.corpus.tokenizer)
        both = self.config.corpus.both_directions
        info = recipe.model_info(
            self.config.model, self.corpus.real, self.corpus.tokenizer, self.intent.preset.note, both
        )
        if self.parent and self.parent.info.kind == info.kind:
            return parents.continued(self.parent, info)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config.training.seed)
            model = SavedModel.untrained(info, self.corpus.tokenizer)
            if reach := self.config.training.init_range:
                for parameter in model.network.parameters():
                    torch.nn.init.uniform_(parameter, -reach, reach)
            else:
                start_from_counts(model.network, self.corpus.real, both)
            if self.parent:
                start_from_language_model(model.network, self.parent.network, self.corpus.real)
        return model

    def _progress(self, learner: Learner, model: SavedModel) -> Progress:
        progress = Progress(parent_is_best=bool(self.parent and self.parent.info.kind == model.info.kind))
        if self.resumes:
            tensors, facts = self.team.by_leader(self.folder.load_checkpoint)
            try:
                learner.restore(tensors)
                progress = Progress(**facts)
            except (RuntimeError, LookupError, TypeError, ValueError):
                raise damaged(self.folder.path) from None
        training, tokens = self.config.training, learner.batches.tokens
        resuming.apply_budget(progress, training, tokens, timed="minutes" in self.intent.given)
        if progress.plateau_step and training.patience != self.saved["patience"]:
            progress.forget_plateau()
        return progress
