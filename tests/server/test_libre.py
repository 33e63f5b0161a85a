"""LibreTranslate's routes."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from urllib.error import HTTPError

import pytest
from libretranslatepy import LibreTranslateAPI

from seq2seq.documents.document import untagged
from seq2seq.inference.translator import Translator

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
    page = '<p data-rule="a > b">{0}</p> <code>{1}</code><!-- {1} --><br>&nbsp;'
    answer = translated(client, q=page.format(ENGLISH, ENGLISH), format="html")
    assert answer["translatedText"] == page.format(URDU, ENGLISH)


def test_a_sentence_stays_whole_across_inline_tags_and_escaped_markup_stays_escaped(client, monkeypatch):
    real, seen = Translator.sentences, []
    monkeypatch.setattr(Translator, "sentences", lambda *given: seen.extend(given[1]) or real(*given))
    page = "<p>The king <b>eats</b> fish.</p><p>&lt;img src=x&gt; Ali &amp; the boy</p><!-- unclosed"
    answer = translated(client, q=page, format="html")["translatedText"]
    assert untagged(seen[0]) == ENGLISH and re.match("<p>[^<]*<b>[^<]+</b>[^<]*</p>", answer)
    assert "<img" not in answer and answer.endswith("<!-- unclosed")


def test_a_model_without_placeholders_is_not_shown_the_tags(serve, translator):
    plain = copy.copy(translator)
    plain.info = replace(translator.info, verbatim=False)
    with serve({"plain": plain}) as client:
        answer = translated(client, q="The king <b>eats</b> fish.", format="html")["translatedText"]
    assert re.fullmatch("[^<]+<b>[^<]+</b>[^<]+", answer) and re.sub("</?b>", "", answer) == URDU


def test_a_two_way_model_goes_both_ways(serve, two_way):
    with serve({"both": two_way}) as client:
        assert [own["targets"] for own in client.get("/languages").json()] == [["ur"], ["en"]]
        assert translated(client)["translatedText"] == URDU
        back = translated(client, q=URDU, source="auto", target="en")
        assert back == {"translatedText": ENGLISH, "detectedLanguage": {"language": "ur", "confidence": 100}}
        assert translated(client, source="auto", target="en")["translatedText"] == ENGLISH
        assert client.post("/detect", json={"q": "نیا لفظ"}).json() == [{"language": "ur", "confidence": 0}]


@pytest.mark.parametrize("source", ["en", "auto"])
def test_text_in_the_targets_script_comes_back_unchanged(serve, translator, two_way, source):
    own = "يہ  Google کا نیا لفظ ہے"  # normalising would change its first letter and its spaces
    for model in (translator, two_way):
        with serve({"model": model}) as client:
            assert translated(client, q=own, source=source)["translatedText"] == own
            assert translated(client, q=own, source="ur")["translatedText"] == own
            mixed = translated(client, q=[f"{URDU}\n{ENGLISH}\n{URDU}", own], source=source, alternatives=1)
            assert (
                mixed["translatedText"] == [f"{URDU}\n{URDU}\n{URDU}", own] and not mixed["alternatives"][1]
            )
            page = translated(client, q=f"<p>{own} &#33;</p>{ENGLISH}", source=source, format="html")
            assert page["translatedText"] == f"<p>{own} &#33;</p>{URDU}"
            assert client.post("/api/translate", json={"text": own, "target": "ur"}).json()["text"] == own


def test_a_list_is_detected_as_a_whole(client):
    assert client.post("/detect", json={"q": ["fish", "zzz"]}).json() == [
        {"language": "en", "confidence": 50}
    ]
    assert client.post("/detect", json={"q": [URDU, ""]}).json() == [{"language": "ur", "confidence": 100}]


def test_health_and_settings(serve, translator):
    with serve({"toy": translator}, max_characters=77) as client:
        assert client.get("/health").json() == {"status": "ok"}
        settings = client.get("/frontend/settings").json()
    assert settings["charLimit"] == 77 and settings["keyRequired"] is settings["filesTranslation"] is False
    assert settings["language"]["target"] == {"code": "ur", "name": "Urdu"}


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


def test_an_endless_character_reference_is_no_error(client):
    reference = f"&#{'9' * 4400};"
    assert translated(client, q=reference, format="html")["translatedText"] == reference
