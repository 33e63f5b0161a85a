"""LibreTranslate's routes, and the batching behind them."""

import asyncio
import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest
from libretranslatepy import LibreTranslateAPI
from starlette.exceptions import HTTPException

from seq2seq.errors import UserError, require
from seq2seq.inference.translator import joined
from seq2seq.server.layout import Layout
from seq2seq.server.worker import Worker

ENGLISH, URDU = "The king eats fish.", "بادشاہ مچھلی کھاتا ہے۔"
ASKED = {"q": ENGLISH, "source": "en", "target": "ur"}


def translated(client, **changes):
    return client.post("/translate", json=ASKED | changes).raise_for_status().json()


def test_a_real_client_works(client, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    libre = LibreTranslateAPI(str(client.base_url), api_key="ignored")
    assert libre.translate(ENGLISH, "en", "ur") == libre.translate(ENGLISH, "auto", "ur") == URDU
    assert libre.detect(ENGLISH) == [{"language": "en", "confidence": 100.0}]
    assert libre.languages() == [
        {"code": "en", "name": "English", "targets": ["ur"]},
        {"code": "ur", "name": "Urdu", "targets": []},
    ]
    with pytest.raises(HTTPError, match="400"):
        libre.translate(ENGLISH, "en", "fr")


def test_every_way_of_sending_is_read(client):
    multipart = {name: (None, value) for name, value in ASKED.items()}
    for how in ({"json": ASKED | {"format": None}}, {"data": ASKED}, {"params": ASKED}, {"files": multipart}):
        assert client.post("/translate", **how).json() == {"translatedText": URDU}


def test_a_list_gets_lists(client, toy_pairs):
    source, target = toy_pairs[0]
    answer = translated(client, q=[ENGLISH, "", source], source="auto", alternatives=2)
    assert answer["translatedText"] == [URDU, "", target]
    assert [own["language"] for own in answer["detectedLanguage"]] == ["en"] * 3
    assert [len(own) for own in answer["alternatives"]] == [2, 0, 2] and URDU not in answer["alternatives"][0]


def test_lines_and_markup_keep_their_places(client):
    assert translated(client, q=f"  {ENGLISH}\r\n\n{ENGLISH} ")["translatedText"] == f"  {URDU}\r\n\n{URDU} "
    page = '<p title="a > b">{0}</p> <code>{1}</code><!-- {1} --><br>&nbsp;'
    answer = translated(client, q=page.format(ENGLISH, ENGLISH), format="html")
    assert answer["translatedText"] == page.format(URDU, ENGLISH)


def test_escaped_markup_stays_escaped():
    layout = Layout("<b>&lt;img src=x&gt; &amp; co</b>", is_html=True)
    assert layout.texts == ["<img src=x> & co"]
    assert layout.filled(layout.texts) == "<b>&lt;img src=x&gt; &amp; co</b>"


def test_a_two_way_model_goes_both_ways(serve, two_way):
    with serve({"both": two_way}) as client:
        assert [own["targets"] for own in client.get("/languages").json()] == [["ur"], ["en"]]
        assert translated(client)["translatedText"] == URDU
        back = translated(client, q=URDU, source="auto", target="en")
        assert back == {"translatedText": ENGLISH, "detectedLanguage": {"language": "ur", "confidence": 100}}
        assert translated(client, source="auto", target="en")["translatedText"] == ENGLISH
        assert client.post("/detect", json={"q": "نیا لفظ"}).json() == [{"language": "ur", "confidence": 0}]


def test_a_model_without_language_names_answers_to_any(serve, translator):
    nameless = copy.copy(translator)
    nameless.tokenizer = copy.copy(translator.tokenizer)
    nameless.tokenizer.source_lang = nameless.tokenizer.target_lang = None
    with serve({"nameless": nameless}) as client:
        assert translated(client, source="xx", target="yy")["translatedText"] == URDU
        assert translated(client, source="auto", target="und")["translatedText"] == URDU


def test_concurrent_clients_each_get_their_own_answer(client, translator, toy_pairs):
    sources = [source for source, _ in toy_pairs]
    with ThreadPoolExecutor(16) as pool:
        answers = pool.map(
            lambda i: translated(client, q=sources[i], alternatives=i % 2), range(len(sources))
        )
    assert [answer["translatedText"] for answer in answers] == translator.translate(sources)


def test_waiting_requests_share_a_batch_and_not_a_fault(translator, toy_pairs):
    spy, batches = copy.copy(translator), []

    def sentences(lines, config):
        batches.append(len(lines))
        require("bad" not in lines, "A bad line.")
        return translator.sentences(lines, config)

    async def together(lines):
        worker = Worker(10)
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


def test_an_escaped_space_beside_a_tag_stays():
    layout = Layout("one&nbsp;<b>two</b>&#32;three", is_html=True)
    assert layout.filled(layout.texts) == "one\xa0<b>two</b> three"


def test_unclosed_code_and_comments_run_to_the_end():
    for rest in ("<!-- b", "<script>b"):
        assert Layout(f"<pre-view>a{rest}", is_html=True).texts == ["a"]


def test_an_endless_character_reference_is_no_error(client):
    assert translated(client, q=f"&#{'9' * 4400};", format="html")["translatedText"] == "\ufffd"
