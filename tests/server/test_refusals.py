"""Bad requests, foreign ones, and those that ask too much."""

import asyncio

import httpx
import pytest

from seq2seq.server.app import create_app
from seq2seq.server.config import ServerConfig

ASKED = {"q": "Ali eats rice.", "source": "en", "target": "ur"}


@pytest.mark.parametrize(
    ("route", "body", "reason"),
    [
        ("/translate", ASKED | {"q": ""}, "q: Field required"),
        ("/translate", ASKED | {"q": [1]}, "valid string"),
        ("/translate", ASKED | {"target": "fr"}, "translates en to ur"),
        ("/translate", ASKED | {"format": "pdf"}, "format"),
        ("/translate", ASKED | {"alternatives": 1000}, "alternatives"),
        ("/translate", ASKED | {"q": "a" * 5001}, "--max-characters"),
        ("/translate", ASKED | {"q": [""] * 5001}, "--max-characters"),
        ("/translate", [ASKED], "object"),
        ("/translate", ASKED | {"glossary": {"rice": "چاول"}}, "no glossary"),
        ("/api/translate", {"text": "a", "glossary": {"rice": "چاول"}}, "glossary"),
        ("/detect", {"q": ["a" * 3000] * 2}, "--max-characters"),
        ("/api/translate", {"text": "a", "model": "writer"}, "no translator named 'writer'"),
        ("/api/beam", {"text": " "}, "empty"),
        ("/api/beam", {"text": "a", "sentence": 1}, "ends with"),
        ("/api/beam", {"text": "a", "beam": 99}, "beam"),
        ("/api/beam", {"text": "a", "length_alpha": 99}, "--length-alpha"),
        ("/api/generate", {"decoding": {"top_p": 2}}, "--top-p must be"),
        ("/api/generate", {"decoding": {"topp": 1}}, "decoding.topp"),
        ("/api/generate", {"decoding": {"strategy": "greedy", "samples": 2}}, "no meaning"),
        ("/api/generate", {"decoding": {"samples": 65}}, "--max-paths"),
        ("/api/generate", {"decoding": {"degeneration_penalty": 0.5, "top_k": 513}}, "Lower --top-k"),
        ("/api/generate", {"decoding": {"max_tokens": 501}}, "--max-tokens"),
        ("/api/generate", {"decoding": {"min_tokens": 9000}}, "--max-tokens"),
        ("/api/generate", {"prompt": "🙂" * 200}, "--max-tokens"),
        ("/api/generate", {"decoding": {"strategy": "exact", "exact_cap": 10**6}}, "--exact-cap"),
        ("/api/generate", {"amateur": "toy"}, "same tokenizer"),
        ("/api/neighbours", {"word": " "}, "empty"),
        ("/api/neighbours", {"word": "no such", "as_token": True}, "no token"),
    ],
)
def test_a_bad_request_is_told_why(client, route, body, reason):
    answer = client.post(route, json=body)
    assert answer.status_code == 400 and reason in answer.json()["error"]


@pytest.mark.parametrize("route", ["/translate", "/api/generate"])
@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data; boundary=x"])
def test_broken_bodies_are_refused(client, route, kind):
    for body in (b"{", b"\xff\xfe", b"[" * 9000, b'{"\\ud800": 1}', b'{"decoding": {"top_p": NaN}}'):
        answer = client.post(route, content=body, headers={"content-type": kind})
        assert answer.status_code == 400 and answer.json()["error"]


@pytest.mark.parametrize("route", ["/translate", "/api/generate"])
def test_a_large_body_is_refused_with_or_without_its_length(client, route):
    for body in (b" " * 70_000, iter([b" " * 7000] * 10)):
        answer = client.post(route, content=body, headers={"content-type": "application/json"})
        assert answer.status_code == 413 and "bytes" in answer.json()["error"]


def test_only_loopback_names_are_answered(client):
    for host in ("localhost", "LOCALHOST:80", "127.0.0.1:9", "[::1]:5000"):
        assert client.get("/", headers={"host": host}).status_code == 200
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "[", ""):
        answer = client.get("/", headers={"host": host})
        assert answer.status_code == 403 and "--allow-host" in answer.json()["error"]


def test_another_sites_form_is_refused(client):
    own = str(client.base_url).rstrip("/")
    assert client.post("/translate", data=ASKED, headers={"origin": own}).status_code == 200
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        answer = client.post("/translate", data=ASKED, headers={"origin": origin})
        assert answer.status_code == 403 and "--allow-origin" in answer.json()["error"]


def test_named_hosts_and_origins_are_let_in(serve, translator):
    site = "https://site.example"
    with serve({"toy": translator}, allow_host=("proxy.example",), allow_origin=(site,)) as client:
        answer = client.post("/translate", data=ASKED, headers={"host": "proxy.example:8", "origin": site})
        assert answer.status_code == 200 and answer.headers["access-control-allow-origin"] == site
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "content-type"}
        assert client.options("/translate", headers=asking | {"origin": site}).status_code == 200
        assert "no language model" in client.post("/api/generate", json={}).json()["error"]


@pytest.mark.parametrize(("names", "status"), [((), 200), (("proxy.example",), 403)])
def test_beyond_loopback_any_name_is_answered_unless_some_are_listed(names, status):
    app = create_app({}, ServerConfig(allow_host=names), on_loopback=False)
    in_memory = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://lab.example")
    assert asyncio.run(in_memory.get("/languages")).status_code == status


@pytest.mark.parametrize(
    ("route", "body"), [("/api/beam", '"model": "writer", "text"'), ("/api/neighbours", '"word"')]
)
def test_half_a_character_is_no_server_error(client, route, body):
    content = f'{{{body}: "rice\\ud800"}}'
    assert client.post(route, content=content, headers={"content-type": "application/json"}).status_code < 500
