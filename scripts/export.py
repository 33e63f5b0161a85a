"""`seq2seq export`, from a checkout."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from seq2seq.cli.main import run

if __name__ == "__main__":
    run("export")
