"""Time a server's /translate with one client and then with many, each sending one sentence at a time.

python scripts/bench/serving.py checkpoints/mine valid.en      # or an exported file

With --beside-heavy, time a short request beside each of the heaviest that the default limits allow.
Those that generate need a language model too: add --model checkpoints/news.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from seq2seq.data.lines import read_lines

SERVE = str(Path(__file__).resolve().parents[1] / "serve.py")

CHINESE = "".join(chr(0x4E00 + 7 * i % 20_000) for i in range(5000))
LETTERS = "\n".join(CHINESE[:2500])  # all different, since a repeated line is translated once
LONG = {"min_tokens": 490, "max_tokens": 490}
HEAVY: dict[str, tuple[str, dict[str, Any]]] = {
    "2,500 lines, 9 alternatives": ("/translate", {"q": LETTERS, "alternatives": 9}),
    "a list of 5,000 texts": (
        "/translate",
        {"q": list(CHINESE), "source": "auto", "alternatives": 9},
    ),
    "the same, as HTML": ("/translate", {"q": list(CHINESE), "format": "html", "alternatives": 9}),
    "5,000 Chinese characters": ("/translate", {"q": CHINESE}),
    "the same, word by word": ("/api/translate", {"text": CHINESE}),
    "the same, as a beam tree": ("/api/beam", {"text": CHINESE, "beam": 12, "length_alpha": 10}),
    "MBR, 64 samples": ("/api/generate", {"decoding": LONG | {"strategy": "mbr", "samples": 64}}),
    "64 samples, explained": ("/api/generate", {"decoding": LONG | {"samples": 64}, "explain": True}),
    "512 candidates a step": (
        "/api/generate",
        {"decoding": LONG | {"beam": 8, "top_k": 64, "degeneration_penalty": 0.2}, "explain": True},
    ),
    "exact search": (
        "/api/generate",
        {"decoding": {"strategy": "exact", "exact_cap": 32_000, "min_tokens": 100, "max_tokens": 490}},
    ),
}


class Client:
    """HTTP by hand on one open connection, since a library's client would take the server's cores."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    async def ask(self, route: str, fields: dict[str, Any] | None = None) -> Any:
        """The answer, or None after an error."""
        body = json.dumps(fields).encode() if fields else b""
        head = f"{'POST' if fields else 'GET'} {route} HTTP/1.1\r\nHost: localhost\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        self.writer.write(head.encode() + body)
        reply = await self.reader.readuntil(b"\r\n\r\n")
        (length,) = re.findall(rb"content-length: (\d+)", reply)
        answer = await self.reader.readexactly(int(length))
        return json.loads(answer) if reply.startswith(b"HTTP/1.1 200") else None


async def connect(port: int) -> Client:
    return Client(*await asyncio.open_connection("127.0.0.1", port))


async def load(
    port: int, clients: int, seconds: float, pair: dict[str, str], versions: dict[str, list[str]]
) -> tuple[float, Counter[str]]:
    """Sentences per second, and how the answers compare with each sentence's known versions."""
    sentences, tally, start = cycle(versions), Counter[str](), time.perf_counter()

    async def keep_asking() -> None:
        client = await connect(port)
        while time.perf_counter() - start < seconds:
            sentence = next(sentences)
            answer = await client.ask("/translate", pair | {"q": sentence})
            if answer is None:
                tally["errors"] += 1
            elif answer["translatedText"] == versions[sentence][0]:
                tally["same"] += 1
            else:  # rounding differs in a batch, and may tip a near tie
                tally["runner-up" if answer["translatedText"] in versions[sentence] else "wrong"] += 1

    await asyncio.gather(*(keep_asking() for _ in range(clients)))
    return tally.total() / (time.perf_counter() - start), tally


async def first_pair(client: Client) -> dict[str, str]:
    language = (await client.ask("/languages"))[0]
    return {"source": language["code"], "target": language["targets"][0]}


async def beside_heavy(port: int, sentences: list[str], seconds: float) -> bool:
    """Keep sending a short request until the heavy ones are answered, or their clients leave at `seconds`."""
    client, sound = await connect(port), True
    pair = await first_pair(client)
    short = pair | {"q": sorted(sentences, key=len)[len(sentences) // 2]}
    cases = {name: [case] for name, case in HEAVY.items()} | {"all at once": list(HEAVY.values())}
    for name, requests in cases.items():
        others, waits, start = [await connect(port) for _ in requests], list[float](), time.perf_counter()
        heavy = [
            asyncio.create_task(other.ask(route, pair | fields if route == "/translate" else fields))
            for other, (route, fields) in zip(others, requests, strict=True)
        ]
        while not waits or (time.perf_counter() - start < seconds and not all(t.done() for t in heavy)):
            await asyncio.sleep(0.1)
            asked = time.perf_counter()
            sound &= await client.ask("/translate", short) is not None
            waits.append(time.perf_counter() - asked)
        fates = {"left" if not t.done() else "answered" if t.result() else "refused" for t in heavy}
        print(
            f"{name:28} {', '.join(sorted(fates))} after {time.perf_counter() - start:.1f} s; {len(waits)} "
            f"short ones waited a median of {statistics.median(waits):.2f} s, at most {max(waits):.2f} s",
            flush=True,
        )
        for task, other in zip(heavy, others, strict=True):
            task.cancel()
            other.writer.close()
    return sound


async def measure(port: int, sentences: list[str], clients: int, seconds: float) -> bool:
    client = await connect(port)
    pair, versions = await first_pair(client), {}
    for sentence in sentences:
        alone = await client.ask("/translate", pair | {"q": sentence, "alternatives": 4})
        versions[sentence] = [alone["translatedText"], *alone["alternatives"]]
    rates, faults = [], 0
    for count in (1, clients):
        rate, tally = await load(port, count, seconds, pair, versions)
        counts = ", ".join(f"{tally[kind]:,} {kind}" for kind in ("same", "runner-up", "wrong", "errors"))
        print(f"{count:3} at once: {rate:7.1f} sentences/s ({counts})")
        rates.append(rate)
        faults += tally["wrong"] + tally["errors"]
    print(f"ratio: {rates[1] / rates[0]:.2f}")
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("translator")
    parser.add_argument("input")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--sentences", type=int, default=300, help="how many of the input's lines to use")
    parser.add_argument("--beside-heavy", action="store_true")
    options, for_server = parser.parse_known_args()
    sentences = list(islice(filter(None, read_lines(options.input, "utf-8")), options.sentences))
    command = [sys.executable, SERVE, "--model", options.translator, "--port", "0", *for_server]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or ():
                print(line, end="", file=sys.stderr)
                if found := re.search(r"http://\S+:(\d+)", line):
                    sound = asyncio.run(
                        beside_heavy(int(found[1]), sentences, options.seconds)
                        if options.beside_heavy
                        else measure(int(found[1]), sentences, options.clients, options.seconds)
                    )
                    sys.exit(0 if sound else "Some answers were errors, or not their own.")
        finally:
            server.terminate()
    sys.exit("The server did not start.")


if __name__ == "__main__":
    main()
