import re
import shutil
import subprocess
from pathlib import Path

from racing.row import FASTEST_PEER, Case, Goal, Parameters, Row, Target, with_nearby

CALLS = 1000
INSTRUCTIONS = "instructions from C"


def count_instructions(programs: Path, parameters: Parameters) -> dict[str, float]:
    if shutil.which("valgrind") is None:
        print("Instructions are not counted: install valgrind")
        return {}
    callgrind = ["valgrind", "--tool=callgrind", "--toggle-collect=counted_calls"]
    profile = f"--callgrind-out-file={programs / 'tiny.callgrind'}"
    program = [str(programs / "tiny_instructions"), str(parameters["shape"][0]), str(CALLS)]
    finished = subprocess.run(
        [*callgrind, profile, *program], capture_output=True, text=True, check=False
    )
    collected = re.search(r"Collected : ([1-9]\d*)", finished.stderr)
    if finished.returncode != 0 or collected is None:
        raise RuntimeError(f"callgrind failed:\n{finished.stderr}")
    return {INSTRUCTIONS: int(collected[1]) / CALLS}


ROW = Row(
    "tiny",
    [
        Case(
            f"({shape[0]}) + ({shape[0]})",
            {"shape": shape},
            [Goal("one add", [Target(FASTEST_PEER, 1 / 2)], bounds={INSTRUCTIONS: 700})],
            peers=("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX"),
            nearby=nearby,
        )
        for shape, nearby in with_nearby((16,))
    ],
    probe=count_instructions,
)
