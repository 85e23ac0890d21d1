"""How a Python contender is timed, be it a peer or Opdock."""

import timeit
from collections.abc import Callable
from typing import Any

BATCHES = 5
SECONDS_PER_BATCH = 0.005
SECONDS_PER_TURN = 0.1


class Statement:
    """Code that is timed as the body of a loop, for work so short that a call around it shows."""

    def __init__(self, code: str, /, **names: Any) -> None:
        self.code = code
        self.names = names

    def __call__(self) -> Any:
        return eval(self.code, dict(self.names))


class Timer:
    def __init__(self, run: Callable[[], object]) -> None:
        if isinstance(run, Statement):
            self._timer = timeit.Timer(run.code, globals=run.names)
        else:
            self._timer = timeit.Timer(run)
        self._calls = 1

    def mean_of(self, calls: int) -> float:
        return self._timer.timeit(calls) / calls

    def take_turn(self) -> list[float]:
        """The seconds of a call, in each of a few batches."""
        seconds = self._timer.timeit(self._calls)
        if seconds > SECONDS_PER_TURN:
            return [seconds / self._calls]
        # That batch only warmed the caches.
        while seconds < SECONDS_PER_BATCH:
            self._calls *= 2
            seconds = self._timer.timeit(self._calls)
        batches = max(1, min(BATCHES, int(SECONDS_PER_TURN / seconds)))
        return [self.mean_of(self._calls) for _ in range(batches)]
