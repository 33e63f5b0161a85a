"""A run's row in TensorBoard's table of hyperparameters."""

import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from seq2seq.files import replacing
from seq2seq.training.folder import RunFolder

_FILE = "events.out.tfevents.0.options"
"""TensorBoard follows only the last file by name, so this one must sort first."""


def write_hyperparameters(folder: RunFolder, **facts: int | str) -> None:
    """They have a file of their own, which a resumed run replaces: TensorBoard heeds only the first set."""
    options, _ = folder.load_record()
    values = {
        name: ", ".join(map(_file_name, value)) if isinstance(value, tuple) else value
        for name, value in options.items()
        if value != ()
    }
    # Runs with one id would share a row.
    summary = hparams_pb(values | facts, trial_id=folder.path.resolve().as_uri())
    with replacing(folder.events / _FILE) as file:
        RecordWriter(file).write(Event(wall_time=time.time(), summary=summary).SerializeToString())


def _file_name(path: str) -> str:
    """A name on disk need not be UTF-8, but an event's text must be."""
    return Path(path).name.encode(errors="replace").decode()
