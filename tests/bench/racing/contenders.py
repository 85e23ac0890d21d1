"""The processes that take turns. Only one of them runs at a time."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from racing.environments import BIND_THREADS, PEERS, Absent
from racing.row import THREADS, Folders, Parameters, Turn

REPETITIONS = 3
SECONDS_PER_REPETITION = 0.01

# Without these, a peer's time on large tensors is mostly page faults: they make malloc keep freed
# memory, in huge pages, as Opdock's allocator does.
KEEP_MEMORY = (
    "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x400000000:glibc.malloc.hugetlb=1"
)


def run_program(program: Path, parameters: Parameters, benchmarks: Iterable[str]) -> list[Turn]:
    """Runs some benchmarks of a row's program, in each of their settings."""
    names = list(benchmarks)
    command = [
        str(program),
        f"--benchmark_filter=^({'|'.join(names)})(@|/iterations|/real_time)",
        f"--benchmark_repetitions={REPETITIONS}",
        f"--benchmark_min_time={SECONDS_PER_REPETITION}",
        "--benchmark_format=json",
        *(
            f"{key}={value if isinstance(value, str) else ','.join(map(str, value))}"
            for key, value in parameters.items()
        ),
    ]
    finished = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=False, env=os.environ | BIND_THREADS
    )
    if finished.returncode not in (0, 1):
        return [Turn(name, error=f"exit status {finished.returncode}") for name in names]
    runs = json.loads(finished.stdout)["benchmarks"]
    return [turn_of(run) for run in runs if run["run_type"] == "iteration"]


def run_python(folders: Folders, row: str, parameters: Parameters, names: list[str]) -> list[Turn]:
    """Runs those of `names` that our Python side has, in a new process."""
    environment = os.environ | BIND_THREADS
    environment["PYTHONPATH"] += f"{os.pathsep}{folders.build / 'python'}"
    # An import is timed with its bytecode at hand, as it is once a package is installed.
    environment["PYTHONPYCACHEPREFIX"] = str(folders.build / "bytecode")
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    # NumPy only checks results here, and its idle threads would spin.
    environment["OPENBLAS_NUM_THREADS"] = "1"
    command = [str(folders.python), "-m", "racing.ours", row, json.dumps(parameters), *names]
    finished = subprocess.run(command, stdout=subprocess.PIPE, check=False, env=environment)
    if finished.returncode != 0:
        return [Turn(name, error=f"exit status {finished.returncode}") for name in names]
    return [Turn(**turn) for turn in json.loads(finished.stdout)]


def turn_of(run: dict[str, Any]) -> Turn:
    name, _, setting = re.split("/iterations|/real_time", run["name"])[0].partition("@")
    if run.get("error_occurred"):
        return Turn(name, setting, error=run["error_message"])
    nanoseconds = run.pop("label", "").split() or [run["real_time"]]
    # Counters are the only numbers that follow the unit.
    trailing = list(run)[list(run).index("time_unit") + 1 :]
    counters = {key: run[key] for key in trailing}
    return Turn(name, setting, [float(each) * 1e-9 for each in nanoseconds], counters)


class PeerProcess:
    """A peer's interpreter. It is stopped between its turns, because idle thread pools spin."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        peer = PEERS[name]
        environment = os.environ | {
            "OMP_NUM_THREADS": str(THREADS),
            "GLIBC_TUNABLES": KEEP_MEMORY,
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
            **peer.variables,
        }
        command = [str(peer.python(folder)), "-B", "-m", "racing.peers", peer.module]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.version = str(self._reply())

    def take_turn(self, row: str, parameters: Parameters) -> list[Turn]:
        assert self._process.stdin is not None
        self._process.send_signal(signal.SIGCONT)
        try:
            print(json.dumps([row, parameters]), file=self._process.stdin, flush=True)
            return [Turn(self.name, **turn) for turn in self._reply()]
        except (Absent, BrokenPipeError):
            return [Turn(self.name, error="its process ended")]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _reply(self) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise Absent(f"it ended with status {self._process.wait()}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)
