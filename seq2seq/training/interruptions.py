"""What breaks into a run from outside: signals that ask it to stop, and pauses that its budget is spared."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_BEAT, _SHORTEST_PAUSE = 0.1, 1.0  # seconds


class Stopped(KeyboardInterrupt):
    """A signal has ended the run."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


def raise_stopped(number: int, _frame: object) -> NoReturn:
    """The train command's signal handler."""
    raise Stopped(number)


def stop_signals() -> list[int]:
    """Ctrl-C, SIGTERM, and the SIGHUP of a closed terminal unless nohup has turned that off."""
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect the stop signals in a list, so that they can take effect between two updates.

    A second Ctrl-C raises at once, except in the train command, which always saves.
    """
    caught: list[int] = []

    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in caught and earlier[number] is not raise_stopped:
            raise Stopped(number)
        caught.append(number)

    numbers = stop_signals() if threading.current_thread() is threading.main_thread() else []
    # None stands for a handler that was set outside Python, and could not be put back.
    earlier = {number: handler for number in numbers if (handler := signal.getsignal(number)) is not None}
    try:
        for number in earlier:
            signal.signal(number, note)
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def pass_on(number: int) -> NoReturn:
    """Give a deferred signal to the program's own handler, and raise if that returns."""
    signal.raise_signal(number)
    raise Stopped(number)


class Clock:
    """`time.monotonic`, less the time for which the process was stopped or the machine slept.

    SIGSTOP and sleep give no notice, so a pause is a gap between readings in which no CPU time was used.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paused = 0.0
        self._idle = time.perf_counter() - time.process_time()

    def now(self) -> float:
        with self._lock:
            before, self._idle = self._idle, time.perf_counter() - time.process_time()
            if self._idle - before > _SHORTEST_PAUSE:
                self._paused += self._idle - before
            return time.monotonic() - self._paused

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Keep reading the clock, so that a wait for a download or a device is not taken for a pause."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(_BEAT):
                self.now()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            done.set()


CLOCK = Clock()
