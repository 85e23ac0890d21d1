"""Default settings on shared cores, and on inputs of ever new lengths."""

import json
import statistics
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

from racing.measure import ROUNDS
from racing.probes import MINILM, PEAK, PIPER, Finder, Series, from_folder, take_turns
from racing.row import Bound, Case, Folders, Goal, Row, Target, Turn

WITHOUT_ONEDNN = "without oneDNN"
GUITAR_TCN = partial(from_folder, "OPDOCK_MODELS", "guitar-tcn/model.onnx")


def together(name: str, folders: Folders, model: str, processes: int, busy_loops: int) -> Turn:
    with ExitStack() as stack:
        ours = [
            stack.enter_context(Series("steady", MINILM).start(folders, model))
            for _ in range(processes)
        ]
        if not all(process.stdout and process.stdout.readline() for process in ours):
            return Turn(name, error="its process ended")
        for _ in range(busy_loops):
            loop = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(loop.kill)
        for process in ours:
            print(file=process.stdin, flush=True)
        seconds = [json.loads(process.communicate()[0])["seconds"][0] for process in ours]
    return Turn(name, seconds=[statistics.mean(seconds)])


def on_shared_cores(folders: Folders) -> list[Turn]:
    model = MINILM(folders)
    crowds = {"alone": (1, 0), "two at once": (2, 0), "beside busy loops": (1, 2)}
    return [together(name, folders, model, *crowds[name]) for _ in range(ROUNDS) for name in crowds]


def lengths_case(title: str, work: str, find: Finder) -> Case:
    goal = Goal(
        "a new length",
        [Target(WITHOUT_ONEDNN, 1.1)],
        relative_bounds=[Bound(PEAK, WITHOUT_ONEDNN, 1.1)],
    )
    without = Series(work, find, policy='plugins.disable = ["onednn"]')
    entrants = {"opdock": Series(work, find), WITHOUT_ONEDNN: without}
    return Case(title, {}, [goal], probe=partial(take_turns, entrants))


SHARED_CORES = Case(
    "all-MiniLM-L6-v2, 32 tokens",
    {},
    [
        Goal("two processes", [Target("alone", 2.5)], "two at once", "two processes at once"),
        Goal("busy loops", [Target("alone", 3)], "beside busy loops", "beside two busy loops"),
    ],
    probe=on_shared_cores,
)

ROW = Row(
    "defaults",
    [
        SHARED_CORES,
        lengths_case("guitar-tcn, 22 clips of about a second", "clips", GUITAR_TCN),
        lengths_case("Piper, about 100 phonemes", "sentences", PIPER),
    ],
    only_probes=True,
)
