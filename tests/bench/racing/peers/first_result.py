# mypy: disable-error-code="import-not-found"
"""ONNX Runtime's time from loading a model to its first result, and its memory, in a new process.

Usage: FOLDER THREADS. It is the counterpart of the `first result` benchmark in models.cpp.
"""

import json
import re
import sys
import time
from pathlib import Path

from racing.peers import work
from racing.peers.onnxruntime import open_session

LATER_CALLS = 3


def memory(key: str) -> float:
    """In MiB."""
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(folder: str, threads: int) -> None:
    job = work.models(folder, (threads,))
    before = memory("VmRSS")
    start = time.perf_counter()
    session = open_session(job.model, threads)
    feed = {port.name: x for port, x in zip(session.get_inputs(), job.inputs, strict=True)}
    session.run(None, feed)
    seconds = time.perf_counter() - start
    for _ in range(LATER_CALLS):
        session.run(None, feed)
    print(json.dumps({"seconds": [seconds], "counters": {"peak MiB": memory("VmHWM") - before}}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
