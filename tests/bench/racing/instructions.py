"""Counts the instructions of one call from C, with callgrind."""

import re
import shutil
import subprocess
import tempfile

from racing.row import Folders, Turn

CALLS = 1000


def count_instructions(counters: dict[str, list[str]], folders: Folders) -> list[Turn]:
    """Each counter has the KIND and SIZE that instructions.c takes."""
    if shutil.which("valgrind") is None:
        print("Instructions are not counted: install valgrind")
        return []
    counts = {name: per_call(folders, arguments) for name, arguments in counters.items()}
    return [Turn("opdock", counters=counts)]


def per_call(folders: Folders, arguments: list[str]) -> float:
    with tempfile.NamedTemporaryFile() as profile:
        options = ["--toggle-collect=counted_*", f"--callgrind-out-file={profile.name}"]
        program = [str(folders.programs / "instructions"), *arguments, str(CALLS)]
        command = ["valgrind", "--tool=callgrind", *options, *program]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
    collected = re.search(r"Collected : ([1-9]\d*)", finished.stderr)
    if finished.returncode != 0 or collected is None:
        raise RuntimeError(f"callgrind failed:\n{finished.stderr}")
    return int(collected[1]) / CALLS
