"""Serves one peer: for each line [row, parameters] that it reads, it takes a turn and replies."""

import importlib
import json
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from racing.peers import work
from racing.peers.timing import Timer

HOPELESS = 1.5  # a setting this much slower than the peer's best takes no further turn


@dataclass
class Entrant:
    trial: work.Trial  # its `read` keeps alive the buffers that a peer only points to
    timer: Timer


def enter(
    row: Callable[[work.Work], work.Trials], job: work.Work
) -> tuple[list[Entrant], list[Any]]:
    """The settings that give the right answer, and a report on each that does not."""
    entrants = []
    failures = []
    for trial in row(job):
        try:
            job.check(trial.read(trial.run()))
            entrants.append(Entrant(trial, Timer(trial.run)))
        except Exception as error:  # noqa: BLE001 - whatever a peer raises is its result
            failures.append({"setting": trial.setting, "error": work.first_line(error)})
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
            entrants, turns = enter(getattr(peer, row), work.of(row, parameters))
        samples = [entrant.timer.take_turn() for entrant in entrants]
        turns += [
            {"setting": e.trial.setting, "seconds": s}
            for e, s in zip(entrants, samples, strict=True)
        ]
        best = min(map(statistics.median, samples), default=0)
        entrants = [e for e, s in zip(entrants, samples, strict=True) if min(s) < HOPELESS * best]
        print(json.dumps(turns), file=replies)


if __name__ == "__main__":
    main()
