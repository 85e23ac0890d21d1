"""How a Python contender is timed, be it a peer or Opdock."""

import gc
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

BATCHES = 5
SECONDS_PER_BATCH = 0.005
SECONDS_PER_TURN = 0.1
SINGLE_CALLS = 1000
MOST_SECONDS_OF_SINGLE_CALLS = 0.7


class Statement:
    """Code that is timed as the body of a loop, for work so short that a call around it shows."""

    def __init__(self, code: str, /, **names: Any) -> None:
        self.code = code
        self.names = names

    def __call__(self) -> Any:
        return eval(self.code, dict(self.names))


@dataclass
class Singly:
    """Work whose calls are timed one by one, because the slowest matter."""

    call: Callable[[], Any]

    def __call__(self) -> Any:
        return self.call()

    def times(self) -> list[float]:
        call, clock = self.call, time.perf_counter
        warm = clock() + SECONDS_PER_BATCH
        while clock() < warm:
            call()
        seconds: list[float] = []
        end = warm + MOST_SECONDS_OF_SINGLE_CALLS
        gc.disable()  # as timeit does
        try:
            while len(seconds) < SINGLE_CALLS and (start := clock()) < end:
                call()
                seconds.append(clock() - start)
        finally:
            gc.enable()
        return seconds or [timeit.timeit(call, number=1)]


class Timer:
    def __init__(self, run: Callable[[], object]) -> None:
        self._run = run
        if isinstance(run, Statement):
            self._timer = timeit.Timer(run.code, globals=run.names)
        else:
            self._timer = timeit.Timer(run)
        self._calls = 1

    def mean_of(self, calls: int) -> float:
        return self._timer.timeit(calls) / calls

    def take_turn(self) -> list[float]:
        """The seconds of a call, in each of a few batches."""
        if isinstance(self._run, Singly):
            return self._run.times()
        seconds = self._timer.timeit(self._calls)
        if seconds > SECONDS_PER_TURN:
            return [seconds / self._calls]
        # That batch only warmed the caches.
        while seconds < SECONDS_PER_BATCH:
            self._calls *= 2
            seconds = self._timer.timeit(self._calls)
        batches = max(1, min(BATCHES, int(SECONDS_PER_TURN / seconds)))
        return [self.mean_of(self._calls) for _ in range(batches)]
