"""What the benchmarks share."""

import time
from collections.abc import Callable, Mapping


def best_seconds(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each job's shortest time. The jobs take turns, so that a noisy spell does not fall on one alone."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            best[name] = min(best[name], time.perf_counter() - start)
    return best
