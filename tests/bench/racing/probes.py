"""What the rows share whose turns are processes that run series.py."""

import json
import os
import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from racing.environments import PEERS, Absent
from racing.measure import ROUNDS
from racing.row import WORK, Folders, Turn

ORT = "ONNX Runtime"
PEAK = "peak MiB"
Finder = Callable[[Folders], str]  # gives the path of a model, or raises Absent


def from_hub(repository: str, file: str, folders: Folders) -> str:
    fetch = f"from huggingface_hub import *; print(hf_hub_download({repository!r}, {file!r}))"
    try:
        return subprocess.check_output([folders.python, "-c", fetch], text=True).strip()
    except subprocess.CalledProcessError as error:
        raise Absent(f"{repository} could not be downloaded") from error


def from_folder(variable: str, file: str, _: Folders) -> str:
    path = Path(os.environ.get(variable, ""), file)
    if variable not in os.environ or not path.exists():
        raise Absent(f"{variable} does not name a folder with {file}")
    return str(path)


def written(module: str, peer: str, file: str, folders: Folders, *arguments: str) -> str:
    """A file that a module writes, given its name without the suffix, and its path."""
    path = WORK / "series" / file
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f"draft{path.suffix}")
        python = PEERS[peer].python(folders.peers)
        subprocess.check_call([python, "-B", "-m", module, path.stem, draft, *arguments])
        for each in path.parent.glob("draft.*"):
            each.replace(path.with_suffix(each.suffix))
    return str(path)


def generated(name: str, folders: Folders, source: Finder | None = None) -> str:
    arguments = [source(folders)] if source else []
    return written("racing.peers.variants", ORT, f"{name}.onnx", folders, *arguments)


def smol(folders: Folders) -> str:
    """It also tokenizes the text that series.py gives the model."""
    path = from_folder("OPDOCK_EXPORTS", "smol/model.onnx", folders)
    written("racing.peers.variants", ORT, "story.npy", folders, path)
    return path


MINILM = partial(from_hub, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
PIPER = partial(
    from_hub, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
)


@dataclass(frozen=True)
class Series:
    work: str
    find: Finder
    runtime: str = "opdock"
    policy: str = ""

    def start(self, folders: Folders, model: str) -> "subprocess.Popen[str]":
        # NumPy only makes inputs here, and its idle threads would spin.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        environment["PYTHONPATH"] += f"{os.pathsep}{folders.build / 'python'}"
        if self.policy:
            WORK.mkdir(parents=True, exist_ok=True)
            (WORK / "series.toml").write_text(self.policy)
            environment["OPDOCK_POLICY"] = str(WORK / "series.toml")
        peer = PEERS.get(self.runtime.partition(",")[0])
        python = peer.python(folders.peers) if peer else None
        command = [
            str(python or folders.python),
            "-B",
            "-m",
            "racing.series",
            self.runtime,
            self.work,
            model,
        ]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def take_turns(entrants: Mapping[str, Series], folders: Folders) -> list[Turn]:
    models = {find: find(folders) for find in {series.find for series in entrants.values()}}

    def turn(name: str, series: Series) -> Turn:
        process = series.start(folders, models[series.find])
        printed = process.communicate()[0]
        if process.returncode != 0:
            return Turn(name, error=f"exit status {process.returncode}")
        return Turn(name, **json.loads(printed))

    return [turn(*entrant) for _ in range(ROUNDS) for entrant in entrants.items()]


def against_ort(work: str, find: Finder, **others: Series) -> Callable[[Folders], list[Turn]]:
    entrants = {"opdock": Series(work, find), ORT: Series(work, find, ORT)}
    return partial(take_turns, entrants | {name.replace("_", " "): others[name] for name in others})
