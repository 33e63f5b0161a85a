"""The one thread that runs the models. Jobs take turns on it, and waiting translations share a batch."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count, islice
from typing import Any
from weakref import WeakValueDictionary

from greenlet import getcurrent, greenlet
from starlette.exceptions import HTTPException

from seq2seq.decoding.config import DecodingConfig
from seq2seq.inference.base import TextModel
from seq2seq.inference.translator import Sentence, Translator
from seq2seq.stepper import ON_PAUSE

Translations = dict[object, list[list[Sentence]]]
"""For each request of a batch, the sentences of each of its lines."""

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


class _Batch:
    """Translation requests that share a search."""

    def __init__(self, run: Callable[["_Batch"], Coroutine[Any, Any, Translations]]) -> None:
        self.requests: dict[object, list[str]] = {}
        """The lines of each request that still waits for its answer."""
        self.tokens, self.task = 0, asyncio.create_task(run(self))


class Worker:
    """Runs work on the model's thread. Cancelling a call to `run` or `sentences` stops its work."""

    def __init__(self, max_waiting: int, models: Iterable[TextModel] = ()) -> None:
        self._waiting, self._max_waiting = 0, max_waiting
        self._jobs: list[_Job] = []
        # An entry of these two lasts only while a request uses it.
        self._open_batches = WeakValueDictionary[Hashable, _Batch]()
        self._queues = WeakValueDictionary[Hashable, asyncio.Lock]()
        self._busy_queue: Hashable = None  # the queue that was last seen to batch several requests
        self._models = [model.members[0] for model in models]

    async def run[T](self, call: Callable[[], T]) -> T:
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
            size = (tokens // _SHORT_TOKENS).bit_length()
            kind, request = (translator, config, size), object()
            batch = self._open_batches.get(kind)
            if not batch or not batch.requests or batch.tokens + tokens > _BATCH_TOKENS:
                batch = self._open_batches[kind] = _Batch(partial(self._run_batch, *kind))
            batch.requests[request] = lines
            batch.tokens += tokens
            try:
                return (await asyncio.shield(batch.task))[request]
            except Exception:
                if batch.tokens == tokens:
                    raise
                # The fault may be another request's, so this one tries alone.
                return (await self._submit(partial(_translate, translator, config, {0: lines})))[0]
            finally:
                del batch.requests[request]
                if not batch.requests:
                    batch.task.cancel()

    async def _run_batch(
        self, translator: Translator, config: DecodingConfig, size: int, batch: _Batch
    ) -> Translations:
        """Wait in the queue, while more requests may join the batch, and then translate it."""
        queue = size or (translator, config)
        async with self._queues.setdefault(queue, asyncio.Lock()):
            await asyncio.sleep(0)  # for the requests that come or go at this same moment
            if queue == self._busy_queue:
                await _wait_for_arrivals(batch)
                self._busy_queue = None
            if len(batch.requests) > 1:
                self._busy_queue = queue
            if self._open_batches.get((translator, config, size)) is batch:
                del self._open_batches[translator, config, size]
            return await self._submit(partial(_translate, translator, config, batch.requests.copy()))

    @contextmanager
    def _admitted(self) -> Iterator[None]:
        if self._waiting >= self._max_waiting:
            raise HTTPException(429, f"{self._waiting:,} requests are waiting already. Try again shortly.")
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def _submit[T](self, call: Callable[[], T]) -> "asyncio.Future[T]":
        job = _Job(call)
        self._jobs.append(job)
        MODEL_THREAD.submit(self._schedule)
        return asyncio.wrap_future(job.answer)

    def _schedule(self) -> None:
        """Run the job that has had the least time, and now and then the oldest, so that none starves."""
        with ExitStack() as settings:
            # PyTorch's mode is the thread's, so a job that left it would do so for paused ones too.
            for model in self._models:
                settings.enter_context(model.running())
            for turn in count(1):
                if not self._jobs:
                    return
                job = min(self._jobs, key=lambda job: job.spent) if turn % _OLDEST_EVERY else self._jobs[0]
                if job.take_turn():
                    self._jobs.remove(job)


async def _wait_for_arrivals(batch: _Batch) -> None:
    """Wait while requests keep arriving. A lone client never waits.

    Clients that were answered together come back together, and would settle into two half-size batches.
    """
    for _ in range(_MOST_POLLS):
        waiting = len(batch.requests)
        await asyncio.sleep(_POLL)
        if len(batch.requests) == waiting:
            return


def _translate(
    translator: Translator, config: DecodingConfig, requests: dict[object, list[str]]
) -> Translations:
    """Translate some lines at a time, since the work on text before and after a search has no pauses."""
    lines = [line for own in requests.values() for line in own]
    pieces = (lines[start : start + _LINES_AT_ONCE] for start in range(0, len(lines), _LINES_AT_ONCE))
    found = (line for piece in pieces for line in translator.sentences(piece, config))
    return {request: list(islice(found, len(own))) for request, own in requests.items()}
