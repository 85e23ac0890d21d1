"""Takes one turn, and prints it as JSON.

Usage: ROW PARAMETERS NAME..., with the parameters as JSON. Names that the row's function does not
have are passed over; they are its C++ program's.
"""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict
from itertools import chain, zip_longest

import opdock as od
from racing.ours import benchmarks
from racing.peers import work
from racing.peers.timing import Timer
from racing.row import THREADS, Turn

ALTERNATIONS = 3


def runs(name: str, prepare: Callable[[], benchmarks.Benchmark]) -> Iterator[Turn]:
    """Yields between short runs, so that a row's benchmarks can alternate."""
    try:
        benchmark = prepare()
        timer = Timer(benchmark.run)
        if benchmark.steps:
            turn = Turn(name, "", [timer.mean_of(benchmark.steps)], benchmark.counters())
            del benchmark, timer  # or its memory would count towards the next one's peak
            yield turn
            return
        for _ in range(ALTERNATIONS):
            yield Turn(name, "", timer.take_turn(), benchmark.counters())
    except Exception as error:  # noqa: BLE001 - the table shows it
        yield Turn(name, error=work.first_line(error))


def main(row: str, parameters: str, *names: str) -> None:
    od.set_threads(THREADS)
    offered = getattr(benchmarks, row)(work.of(row, json.loads(parameters)))
    chosen = [runs(name, prepare) for name, prepare in offered.items() if name in names]
    turns = filter(None, chain.from_iterable(zip_longest(*chosen)))
    print(json.dumps([asdict(turn) for turn in turns]))


if __name__ == "__main__":
    main(*sys.argv[1:])
