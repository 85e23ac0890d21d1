# mypy: disable-error-code="import-not-found"
"""Work that needs a process of its own. Each prints its turn as JSON.

Usage: `steady MODEL`, which says that it is ready and then waits for a line; or `clips MODEL` or
`sentences MODEL`, whose calls each have a new length.
"""

import json
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import opdock as od

SECONDS = 2
TOKENS = 32
CLIPS = 22
SENTENCES = 12
random = np.random.default_rng(0)


def peak_mebibytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def steady(model: od.Block) -> float:
    """The mean time of a text encoder's call."""
    tokens = random.integers(1000, 30000, (1, TOKENS))
    inputs = [od.array(x) for x in (tokens, np.ones_like(tokens), np.zeros_like(tokens))]
    model(*inputs)
    print("ready", flush=True)
    input()
    start, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < SECONDS:
        model(*inputs)
        calls += 1
    return seconds / calls


def whole_series(model: od.Block, calls: Iterator[tuple[object, ...]]) -> float:
    prepared = list(calls)
    start = time.perf_counter()
    for inputs in prepared:
        model(*inputs)
    return time.perf_counter() - start


def clips(model: od.Block) -> float:
    lengths = 44100 + 97 * random.permutation(CLIPS)
    return whole_series(model, ((random.random((1, 1, n), np.float32) - 0.5,) for n in lengths))


def sentences(model: od.Block) -> float:
    """The mean time of a Piper voice, without its noise, on about 100 phonemes."""
    scales = np.array([0, 1, 0], np.float32)
    lengths = 100 - SENTENCES // 2 + random.permutation(SENTENCES)
    calls = ((random.integers(1, 60, (1, n)), np.array([n]), scales) for n in lengths)
    return whole_series(model, calls) / SENTENCES


WORK: dict[str, Callable[[od.Block], float]] = {f.__name__: f for f in (steady, clips, sentences)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # that a voice runs eagerly
    taken = WORK[sys.argv[1]](od.load(sys.argv[2]))
    print(json.dumps({"seconds": [taken], "counters": {"peak MiB": peak_mebibytes()}}))
