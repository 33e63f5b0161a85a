"""The one thread that runs the models. Translations that wait for it together go through as one batch."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from starlette.exceptions import HTTPException

from seq2seq.decoding.config import DecodingConfig
from seq2seq.inference.translator import Sentence, Translator

T = TypeVar("T")

MODEL_THREAD = ThreadPoolExecutor(1, thread_name_prefix="model")
"""Load the models here too. Each thread that computes gets its own OpenMP team, and once the teams outnumber
the cores they sleep between operations, which halves the speed."""

_BATCH_CHARACTERS = 20_000
_LULL, _MOST_LULLS = 0.002, 10  # seconds, and how many of them a batch may wait


@dataclass(frozen=True)
class _Order:
    translator: Translator
    config: DecodingConfig
    lines: list[str]
    answer: "asyncio.Future[list[list[Sentence]]]"


class Worker:
    def __init__(self, max_waiting: int) -> None:
        self._places = self._max_waiting = max_waiting
        self._orders: list[_Order] = []
        self._serving: asyncio.Task[None] | None = None
        self._last_batch = 1

    async def run(self, job: Callable[[], T]) -> T:
        with self._place():
            return await asyncio.wrap_future(MODEL_THREAD.submit(job))

    async def sentences(
        self, translator: Translator, config: DecodingConfig, lines: list[str]
    ) -> list[list[Sentence]]:
        """`Translator.sentences`, for a method that draws nothing: seeds would depend on the batch."""
        with self._place():
            order = _Order(translator, config, lines, asyncio.get_running_loop().create_future())
            self._orders.append(order)
            if not self._serving or self._serving.done():
                self._serving = asyncio.create_task(self._serve())
            return await order.answer

    @contextmanager
    def _place(self) -> Iterator[None]:
        if not self._places:
            raise HTTPException(
                429, f"{self._max_waiting:,} requests are waiting already. Try again shortly."
            )
        self._places -= 1
        try:
            yield
        finally:
            self._places += 1

    async def _serve(self) -> None:
        while self._orders:
            await self._linger()
            batch = self._next_batch()
            self._last_batch = len(batch)
            await self._answer(batch)

    async def _linger(self) -> None:
        """Clients that were answered together come back together, so wait while they arrive.

        Otherwise they settle into two half-size batches that take turns. A lone client never waits.
        """
        for _ in range(_MOST_LULLS if self._last_batch > 1 else 0):
            waiting = len(self._orders)
            await asyncio.sleep(_LULL)
            if len(self._orders) == waiting:
                return

    def _next_batch(self) -> list[_Order]:
        """The oldest order, and those that can share its search."""
        first, characters = self._orders[0], 0
        batch: list[_Order] = []
        rest: list[_Order] = []
        for order in self._orders:
            alike = order.translator is first.translator and order.config == first.config
            if alike and characters < _BATCH_CHARACTERS:
                batch.append(order)
                characters += sum(map(len, order.lines))
            else:
                rest.append(order)
        self._orders = rest
        return batch

    async def _answer(self, batch: list[_Order]) -> None:
        first, lines = batch[0], [line for order in batch for line in order.lines]
        job = MODEL_THREAD.submit(first.translator.sentences, lines, first.config)
        try:
            found = iter(await asyncio.wrap_future(job))
        except Exception as error:
            if len(batch) > 1:  # one request's fault must not fail the others
                for order in batch:
                    await self._answer([order])
            elif not first.answer.cancelled():
                first.answer.set_exception(error)
            return
        for order in batch:
            own = list(islice(found, len(order.lines)))
            if not order.answer.cancelled():
                order.answer.set_result(own)
