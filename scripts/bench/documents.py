"""CPU time to translate the same sentences as plain lines and as each kind of document, model loading apart.

python scripts/bench/documents.py MODEL SENTENCES.txt
"""

import csv
import sys
import tempfile
import time
from pathlib import Path

import openpyxl
import polib

from seq2seq.cli.main import run


def emphasised(lines: list[str], form: str) -> list[str]:
    """The lines, with a link or the like around the second word of every third."""
    split = [line.split() for line in lines]
    for words in split[::3]:
        words[1] = form.format(words[1])
    return [" ".join(words) for words in split]


def write_documents(lines: list[str], folder: Path) -> None:
    time_codes = "00:00:01,000 --> 00:00:02,000"
    texts = {
        "txt": "\n".join(lines),
        "html": "\n".join(f"<p>{line}</p>" for line in emphasised(lines, "<a href=/a>{}</a>")),
        "md": "\n\n".join(emphasised(lines, "[{}](/a)")),
        "srt": "\n".join(f"{number}\n{time_codes}\n{line}\n" for number, line in enumerate(lines, 1)),
        "po": "\n".join(str(polib.POEntry(msgid=line)) for line in lines),
    }
    for suffix, text in texts.items():
        (folder / f"in.{suffix}").write_text(text, "utf-8")
    rows, book = [("id", "text"), *enumerate(lines)], openpyxl.Workbook()
    with (folder / "in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    for row in rows:
        book.active.append(row)
    book.save(folder / "in.xlsx")


def seconds(model: str, *arguments: str) -> float:
    """The least of three runs."""
    times = []
    for _ in range(3):
        start = time.process_time()
        run("translate", ["--model", model, "--threads", "1", *arguments])
        times.append(time.process_time() - start)
    return min(times)


def main(model: str, sentences: str) -> None:
    lines = [line for line in dict.fromkeys(Path(sentences).read_text("utf-8").splitlines()) if " " in line]
    with tempfile.TemporaryDirectory() as folder:
        loading = seconds(model, "Hello", "--output", f"{folder}/out")
        for count in (100, 1000):
            write_documents(lines[: count * (len(lines) // count) : len(lines) // count], Path(folder))
            for suffix in ("txt", "html", "md", "srt", "po", "csv", "xlsx"):
                flags = ["--input", f"{folder}/in.{suffix}", "--output", f"{folder}/out.{suffix}"]
                flags += ["--column", "text"] * (suffix in ("csv", "xlsx"))
                print(f"{count:5} sentences  {suffix:5} {seconds(model, *flags) - loading:.2f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
