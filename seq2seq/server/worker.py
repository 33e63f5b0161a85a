"""The one thread that runs the models. Jobs take turns on it, and waiting translations share a batch."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any, TypeVar

import torch
from greenlet import getcurrent, greenlet
from starlette.exceptions import HTTPException

from seq2seq.decoding.config import DecodingConfig
from seq2seq.inference.base import ON_PAUSE, TextModel, pause
from seq2seq.inference.translator import Sentence, Translator

T = TypeVar("T")

MODEL_THREAD = ThreadPoolExecutor(1, thread_name_prefix="model")
"""Load the models here too. Each thread that computes gets its own OpenMP team, and once the teams outnumber
the cores they sleep between operations, which halves the speed. So jobs are greenlets, not threads."""

_TURN = 0.02  # seconds
_OLDEST_EVERY = 10  # turns
_SHORT_TOKENS, _BATCH_TOKENS, _LINES_AT_ONCE = 96, 2048, 400
_POLL, _MOST_POLLS = 0.002, 10  # seconds, and how many times a batch may wait that long


class _Job:
    """A call that runs in turns. A turn ends at the first `pause()` after its time is up."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call, self.answer = call, Future[Any]()
        self.spent = self._began = 0.0
        self._greenlet: greenlet | None = None

    def take_turn(self) -> bool:
        """Run for a turn, or unwind if the answer is no longer wanted. Returns whether the job is over."""
        if self._greenlet is None:
            self._greenlet = greenlet(self._run)  # here, since it belongs to the thread that makes it
        self._began = time.perf_counter()
        if self.answer.cancelled():
            self._greenlet.throw()
        else:
            self._greenlet.switch()
        self.spent += time.perf_counter() - self._began
        return self._greenlet.dead

    def _run(self) -> None:
        ON_PAUSE.set(self._pause)
        try:
            settle = partial(self.answer.set_result, self.call())
        except Exception as error:
            settle = partial(self.answer.set_exception, error)
        if self.answer.set_running_or_notify_cancel():
            settle()

    def _pause(self) -> None:
        if self.answer.cancelled() or time.perf_counter() - self._began > _TURN:
            scheduler = getcurrent().parent
            assert scheduler is not None
            scheduler.switch()


def _pause_at_each_step(models: Iterable[TextModel]) -> None:
    """Call `pause()` at each embedding look-up, which begins every decoder step and every encoding."""
    for model in models:
        for member in model.members:
            for network in {member.network, model.decoding_network(member)}:
                network.embedding.register_forward_pre_hook(lambda *_: pause())


@dataclass(frozen=True)
class _Request:
    translator: Translator
    config: DecodingConfig
    lines: list[str]
    tokens: int
    answer: "asyncio.Future[list[list[Sentence]]]"


@dataclass
class _Queue:
    """Translation requests of like size, which are translated one batch after another."""

    requests: list[_Request] = field(default_factory=list)
    task: "asyncio.Task[None] | None" = None


class Worker:
    """Runs work on the model's thread. Cancelling a call to `run` or `sentences` stops its work."""

    def __init__(self, max_waiting: int, models: Iterable[TextModel] = ()) -> None:
        self._waiting, self._max_waiting = 0, max_waiting
        self._jobs: list[_Job] = []
        self._queues: dict[Hashable, _Queue] = {}
        self._busy_queue: Hashable = None  # the queue that was last seen to batch several requests
        MODEL_THREAD.submit(_pause_at_each_step, models).result()

    async def run(self, call: Callable[[], T]) -> T:
        with self._admitted():
            return await self._submit(call)

    async def sentences(
        self, translator: Translator, config: DecodingConfig, lines: list[str]
    ) -> list[list[Sentence]]:
        """`Translator.sentences`, for a method that draws nothing: seeds would depend on the batch.

        A batch ends with its slowest request, so there is a queue for each doubling of size. That also bounds
        the large batches in memory. Short requests have a queue for each method.
        """
        with self._admitted():
            tokens = sum(len(ids) + 1 for ids in translator.tokenizer.encode_source(lines))
            request = _Request(translator, config, lines, tokens, asyncio.get_running_loop().create_future())
            key = (tokens // _SHORT_TOKENS).bit_length() or (translator, config)
            if key not in self._queues:
                self._queues[key] = _Queue(task=asyncio.create_task(self._drain(key)))
            self._queues[key].requests.append(request)
            return await request.answer

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        if self._waiting >= self._max_waiting:
            raise HTTPException(429, f"{self._waiting:,} requests are waiting already. Try again shortly.")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def _submit(self, call: Callable[[], T]) -> "asyncio.Future[T]":
        job = _Job(call)
        self._jobs.append(job)
        MODEL_THREAD.submit(self._schedule)
        return asyncio.wrap_future(job.answer)

    @torch.inference_mode()  # the mode is the thread's, so a job that left it would do so for paused ones too
    def _schedule(self) -> None:
        """Run the job that has had the least time, and now and then the oldest, so that none starves."""
        for turn in count(1):
            if not self._jobs:
                return
            job = min(self._jobs, key=lambda job: job.spent) if turn % _OLDEST_EVERY else self._jobs[0]
            if job.take_turn():
                self._jobs.remove(job)

    async def _drain(self, key: Hashable) -> None:
        queue = self._queues[key]
        try:
            while queue.requests:
                if key == self._busy_queue:
                    await _wait_for_arrivals(queue)
                    self._busy_queue = None
                if batch := _next_batch(queue):
                    if len(batch) > 1:
                        self._busy_queue = key
                    await self._run_batch(batch)
        finally:
            del self._queues[key]

    async def _run_batch(self, batch: list[_Request]) -> None:
        first, lines = batch[0], [line for request in batch for line in request.lines]
        job = self._submit(partial(_translate, first.translator, lines, first.config))
        all_left = asyncio.gather(*(request.answer for request in batch), return_exceptions=True)
        all_left.add_done_callback(lambda _: job.cancel())
        await asyncio.wait([job])
        if job.cancelled():
            return
        if error := job.exception():
            if len(batch) > 1:  # one request's fault must not fail the others
                for request in batch:
                    await self._run_batch([request])
            elif not first.answer.cancelled():
                first.answer.set_exception(error)
            return
        found = iter(job.result())
        for request in batch:
            own = list(islice(found, len(request.lines)))
            if not request.answer.cancelled():
                request.answer.set_result(own)


async def _wait_for_arrivals(queue: _Queue) -> None:
    """Wait while requests keep arriving. A lone client never waits.

    Clients that were answered together come back together, and would settle into two half-size batches.
    """
    for _ in range(_MOST_POLLS):
        waiting = len(queue.requests)
        await asyncio.sleep(_POLL)
        if len(queue.requests) == waiting:
            return


def _next_batch(queue: _Queue) -> list[_Request]:
    """Take the oldest request that is still wanted, and those that can share its search."""
    wanted = [request for request in queue.requests if not request.answer.cancelled()]
    batch, tokens, queue.requests = wanted[:1], sum(request.tokens for request in wanted[:1]), []
    for request in wanted[1:]:
        alike = request.translator is batch[0].translator and request.config == batch[0].config
        if alike and tokens + request.tokens <= _BATCH_TOKENS:
            batch.append(request)
            tokens += request.tokens
        else:
            queue.requests.append(request)
    return batch


def _translate(translator: Translator, lines: list[str], config: DecodingConfig) -> list[list[Sentence]]:
    """Translate some lines at a time, since the work on text before and after a search has no pauses."""
    pieces = (lines[start : start + _LINES_AT_ONCE] for start in range(0, len(lines), _LINES_AT_ONCE))
    return [line for piece in pieces for line in translator.sentences(piece, config)]
