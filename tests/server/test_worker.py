"""Requests share the model's thread: in batches, in turns, and only while their clients wait."""

import asyncio
import copy
import http.client
import json
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import fastchrf
import pytest
from starlette.exceptions import HTTPException

from seq2seq.errors import UserError, require
from seq2seq.inference.translator import joined
from seq2seq.model.seq2seq import BoundNetwork
from seq2seq.server import worker as worker_module
from seq2seq.server.worker import MODEL_THREAD, Worker
from seq2seq.stepper import pause

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"
PAIR = {"source": "en", "target": "ur"}
PAGE = "".join(f"Ali eats rice {n}.\n" for n in range(100))  # a repeated line would be translated once
HEAVY = [
    ("/translate", PAIR | {"q": PAGE}),
    ("/translate", PAIR | {"q": PAGE, "alternatives": 9}),
    ("/translate", PAIR | {"q": "上海" * 200}),
    (f"/translate?{urlencode(PAIR | {'q': PAGE})}", None),
    ("/translate", PAIR | {"q": PAGE.replace("\n", "<hr>"), "format": "html"}),
    ("/api/translate", {"text": PAGE}),
    ("/api/beam", {"text": PAGE}),
    ("/api/beam", {"text": "The", "model": "writer"}),
    ("/api/generate", {"decoding": {"strategy": "mbr", "samples": 64}}),
    ("/api/generate", {"decoding": {"strategy": "exact"}}),
    ("/api/generate", {"amateur": "twin", "explain": True}),
]


class Endless:
    """Has each search that begins take its first step over and over, until it is dropped or let go."""

    def __init__(self, monkeypatch):
        self.catching = self.holding = True
        self.began, self.ended = threading.Semaphore(0), threading.Semaphore(0)
        real = BoundNetwork.step

        def step(*arguments):
            if self.catching:
                self.catching = False
                self.began.release()
                try:
                    while self.holding:
                        pause()
                        real(*arguments)
                finally:
                    self.ended.release()
            return real(*arguments)

        monkeypatch.setattr(BoundNetwork, "step", step)

    @contextmanager
    def request(self, client, route, body):
        """The connection of a request whose search has begun."""
        self.catching = True
        with closing(
            http.client.HTTPConnection(client.base_url.host, client.base_url.port, timeout=60)
        ) as own:
            sent = (json.dumps(body), {"content-type": "application/json"}) if body else ()
            own.request("POST", route, *sent)
            assert self.began.acquire(timeout=60)
            yield own


@pytest.fixture
def endless(monkeypatch):
    endless = Endless(monkeypatch)
    yield endless
    endless.holding = False


def assert_short_requests_are_answered(client):
    assert client.post("/translate", json=PAIR | {"q": ENGLISH}).json() == {"translatedText": URDU}
    assert client.post("/api/generate", json={"decoding": {"max_tokens": 3}}).status_code == 200


@pytest.mark.parametrize(("route", "body"), HEAVY, ids=range(len(HEAVY)))
def test_a_long_request_holds_up_no_short_one_and_ends_with_its_client(client, endless, route, body):
    with endless.request(client, route, body):
        assert_short_requests_are_answered(client)
        assert not endless.ended.acquire(blocking=False)
    assert endless.ended.acquire(timeout=60)
    MODEL_THREAD.submit(int).result(60)  # the thread is free


def test_long_requests_that_took_turns_get_what_they_would_alone(client, endless, monkeypatch):
    monkeypatch.setattr(worker_module, "_TURN", 0)
    drawing = "/api/generate", {"decoding": {"samples": 4, "seed": 1, "min_tokens": 30}, "explain": True}
    requests = [HEAVY[1], HEAVY[7], drawing]
    with (
        endless.request(client, *requests[0]) as first,
        endless.request(client, *requests[1]) as second,
        endless.request(client, *requests[2]) as third,
    ):
        assert_short_requests_are_answered(client)
        endless.holding = False
        answers = [json.load(own.getresponse()) for own in (first, second, third)]
    assert answers == [client.post(route, json=body).json() for route, body in requests]


def test_mbr_compares_its_samples_in_turns(writer, monkeypatch):
    monkeypatch.setattr(worker_module, "_TURN", 0)
    samples = [[10 + i, 11, 12 + i % 7] for i in range(40)]
    texts, real, events = writer.tokenizer.decode(samples), fastchrf.pairwise_chrf, []
    monkeypatch.setattr(fastchrf, "pairwise_chrf", lambda *sides: events.append("chrf") or real(*sides))

    async def both():
        worker, release = Worker(2), threading.Event()
        MODEL_THREAD.submit(release.wait)
        calls = lambda: writer._pairwise_chrf(samples), lambda: events.append("short")
        jobs = asyncio.gather(*map(worker.run, calls))
        await asyncio.sleep(0)
        release.set()
        return (await jobs)[0]

    assert asyncio.run(both()).tolist() == real([texts], [texts])[0]
    assert events[-1] == "chrf"


def test_a_stream_of_short_jobs_does_not_starve_a_long_one(monkeypatch):
    monkeypatch.setattr(worker_module, "_TURN", 0)
    events = []

    def long():
        for _ in range(3):
            pause()
        events.append("long")

    async def crowd():
        worker, release = Worker(101), threading.Event()
        MODEL_THREAD.submit(release.wait)
        jobs = asyncio.gather(*map(worker.run, [long, *[lambda: events.append("short")] * 100]))
        await asyncio.sleep(0)
        release.set()
        await jobs

    asyncio.run(crowd())
    assert events[0] == events[-1] == "short" and "long" in events


def test_a_batch_leaves_out_the_long_and_the_departed_and_outlasts_a_departure(translator):
    spy, batches, began, release = copy.copy(translator), [], threading.Event(), threading.Event()

    def sentences(lines, config):
        batches.append(lines)
        began.set()
        release.wait()
        return translator.sentences(lines, config)

    async def crowd():
        worker, method = Worker(4, [translator]), translator.method()
        early, late, staying, long = (
            asyncio.create_task(worker.sentences(spy, method, [line]))
            for line in ("early", "late", ENGLISH, PAGE)
        )
        await asyncio.sleep(0)
        early.cancel()
        await asyncio.to_thread(began.wait)
        late.cancel()
        await asyncio.sleep(0.01)
        release.set()
        return (await asyncio.gather(staying, long))[0]

    spy.sentences = sentences
    assert joined(asyncio.run(crowd())[0])[0].text == URDU
    assert sorted(batches) == [[PAGE], ["late", ENGLISH]]


def test_many_lines_come_back_in_order(client, toy_pairs, monkeypatch):
    monkeypatch.setattr(worker_module, "_LINES_AT_ONCE", 3)
    sources, targets = map(list, zip(*toy_pairs[:8], strict=True))
    assert client.post("/translate", json=PAIR | {"q": sources}).json()["translatedText"] == targets


def test_waiting_requests_share_a_batch_and_not_a_fault(translator, toy_pairs):
    spy, batches = copy.copy(translator), []

    def sentences(lines, config):
        batches.append(len(lines))
        require("bad" not in lines, "A bad line.")
        return translator.sentences(lines, config)

    async def together(lines):
        worker = Worker(10, [translator])
        orders = (worker.sentences(spy, translator.method(), [line]) for line in lines)
        return await asyncio.gather(*orders, return_exceptions=True)

    spy.sentences = sentences
    sources, targets = zip(*toy_pairs[:8], strict=True)
    assert tuple(joined(line)[0].text for (line,) in asyncio.run(together(sources))) == targets
    assert batches == [8]
    (good,), bad = asyncio.run(together([ENGLISH, "bad"]))
    assert joined(good)[0].text == URDU and isinstance(bad, UserError)


def test_a_full_queue_turns_requests_away_until_it_empties():
    async def crowd():
        worker, release = Worker(1), threading.Event()
        first = asyncio.create_task(worker.run(release.wait))
        await asyncio.sleep(0)
        try:
            with pytest.raises(HTTPException, match="429"):
                await asyncio.wait_for(worker.run(int), 10)
        finally:
            release.set()
        return await first, await worker.run(int)

    assert asyncio.run(crowd()) == (True, 0)
