"""Default settings on shared cores, and on inputs of ever new lengths."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from racing.environments import Absent
from racing.measure import ROUNDS
from racing.row import WORK, Case, Folders, Goal, Row, Target, Turn

WITHOUT_ONEDNN = "without oneDNN"
MINILM = ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def from_hub(repository: str, file: str, folders: Folders) -> str:
    fetch = f"from huggingface_hub import *; print(hf_hub_download({repository!r}, {file!r}))"
    try:
        return subprocess.check_output([folders.python, "-c", fetch], text=True).strip()
    except subprocess.CalledProcessError as error:
        raise Absent(f"{repository} could not be downloaded") from error


def guitar_tcn(_: Folders) -> str:
    path = Path(os.environ.get("OPDOCK_MODELS", ""), "guitar-tcn/model.onnx")
    if "OPDOCK_MODELS" not in os.environ or not path.exists():
        raise Absent("OPDOCK_MODELS does not name a folder with guitar-tcn/model.onnx")
    return str(path)


def start(folders: Folders, work: str, model: str, **variables: str) -> "subprocess.Popen[str]":
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | variables
    environment["PYTHONPATH"] += f"{os.pathsep}{folders.build / 'python'}"
    command = [str(folders.python), "-B", "-m", "racing.ours.defaults", work, model]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def together(name: str, folders: Folders, model: str, processes: int, busy_loops: int) -> Turn:
    with ExitStack() as stack:
        ours = [stack.enter_context(start(folders, "steady", model)) for _ in range(processes)]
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
    model = from_hub(*MINILM, folders)
    crowds = {"alone": (1, 0), "two at once": (2, 0), "beside busy loops": (1, 2)}
    return [together(name, folders, model, *crowds[name]) for _ in range(ROUNDS) for name in crowds]


def at_new_lengths(work: str, find: Callable[[Folders], str], folders: Folders) -> list[Turn]:
    model = find(folders)
    policy = WORK / "without_onednn.toml"
    policy.parent.mkdir(parents=True, exist_ok=True)
    policy.write_text('plugins.disable = ["onednn"]\n')

    def turn(name: str, **variables: str) -> Turn:
        process = start(folders, work, model, **variables)
        printed = process.communicate()[0]
        if process.returncode != 0:
            return Turn(name, error=f"exit status {process.returncode}")
        return Turn(name, **json.loads(printed))

    turns = []
    for _ in range(ROUNDS):
        turns += [turn("opdock"), turn(WITHOUT_ONEDNN, OPDOCK_POLICY=str(policy))]
    return turns


def lengths_case(title: str, work: str, find: Callable[[Folders], str]) -> Case:
    goal = Goal("a new length", [Target(WITHOUT_ONEDNN, 1.1, counters=("peak MiB",))])
    return Case(title, {}, [goal], probe=partial(at_new_lengths, work, find))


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
        lengths_case("guitar-tcn, 22 clips of about a second", "clips", guitar_tcn),
        lengths_case("Piper, about 100 phonemes", "sentences", partial(from_hub, *PIPER)),
    ],
    only_probes=True,
)
