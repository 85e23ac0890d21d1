# mypy: disable-error-code="import-not-found"
"""Serves one peer: for each line [row, parameters] that it reads, it takes a turn and replies."""

import importlib
import json
import os
import statistics
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from racing.peers import work

BATCHES = 5
SECONDS_PER_BATCH = 0.005
SECONDS_PER_TURN = 0.1
HOPELESS = 1.5  # a setting this much slower than the peer's best takes no further turn


@dataclass
class Entrant:
    trial: work.Trial  # its `read` keeps alive the buffers that a peer only points to
    timer: timeit.Timer
    calls: int = 1

    def take_turn(self) -> list[float]:
        seconds = self.timer.timeit(self.calls)
        if seconds > SECONDS_PER_TURN:
            return [seconds / self.calls]
        # That batch only warmed the caches.
        while seconds < SECONDS_PER_BATCH:
            self.calls *= 2
            seconds = self.timer.timeit(self.calls)
        batches = max(1, min(BATCHES, int(SECONDS_PER_TURN / seconds)))
        return [each / self.calls for each in self.timer.repeat(batches, self.calls)]


def enter(
    row: Callable[[work.Work], work.Trials], job: work.Work
) -> tuple[list[Entrant], list[Any]]:
    """The settings that give the right answer, and a report on each that does not."""
    entrants = []
    failures = []
    for trial in row(job):
        try:
            got = trial.read(trial.run())
            if got.shape != job.expected.shape or not np.all(
                abs(got - job.expected) <= job.tolerance
            ):
                raise ValueError("wrong result")
            entrants.append(Entrant(trial, timeit.Timer(trial.run)))
        except Exception as error:  # noqa: BLE001 - whatever a peer raises is its result
            failures.append({"setting": trial.setting, "error": str(error).strip().split("\n")[0]})
    return entrants, failures


def main() -> None:
    # Whatever a library prints must not be taken for a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    peer = importlib.import_module(f"racing.peers.{sys.argv[1]}")
    print(json.dumps(peer.VERSION), file=replies)
    entered = ""
    entrants: list[Entrant] = []
    for request in sys.stdin:
        turns: list[Any] = []
        if request != entered:
            entered, entrants = request, []
            row, parameters = json.loads(request)
            given = {k: tuple(v) if isinstance(v, list) else v for k, v in parameters.items()}
            job = getattr(work, row)(**given)
            entrants, turns = enter(getattr(peer, row), job)
        samples = [entrant.take_turn() for entrant in entrants]
        turns += [
            {"setting": e.trial.setting, "seconds": s}
            for e, s in zip(entrants, samples, strict=True)
        ]
        best = min(map(statistics.median, samples), default=0)
        entrants = [e for e, s in zip(entrants, samples, strict=True) if min(s) < HOPELESS * best]
        print(json.dumps(turns), file=replies)


if __name__ == "__main__":
    main()
