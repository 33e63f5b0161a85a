import threading
from contextlib import contextmanager

import httpx
import pytest

import seq2seq
from seq2seq.server.app import Listener
from seq2seq.server.config import ServerConfig


@contextmanager
def serving(models, **options):
    """A client of a real server, on a free loopback port."""
    listener = Listener(ServerConfig(**{"port": 0} | options))
    server = listener.server(models)
    thread = threading.Thread(target=server.run, args=([listener.socket],))
    thread.start()
    try:
        with httpx.Client(base_url=listener.url, trust_env=False, timeout=60) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="session")
def serve():
    return serving


@pytest.fixture(scope="session")
def translator(translator_folder):
    return seq2seq.load(translator_folder)


@pytest.fixture(scope="session")
def writer(writer_folder):
    return seq2seq.load(writer_folder)


@pytest.fixture(scope="session")
def two_way(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    seq2seq.train(**toy, both_directions=True, steps=300, learning_rate=0.01, dropout=0.0, out=folder)
    return seq2seq.load(folder)


@pytest.fixture(scope="module")
def client(translator, writer, writer_folder):
    with serving({"toy": translator, "writer": writer, "twin": seq2seq.load(writer_folder)}) as client:
        yield client
