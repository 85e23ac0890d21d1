"""Builds Opdock, installs its peers, races them, and writes the table and the chart."""

import argparse
import os
import platform
import re
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from racing import chart, results, table
from racing.contenders import PeerProcess
from racing.environments import Absent
from racing.measure import run_case
from racing.row import ROOT, THREADS, WORK, Folders, Row
from racing.rows import ROWS

RESULTS = ROOT / "tests/bench/results"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/race", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    add("--build", type=Path, default=WORK / "tree", help="the CMake build folder to use")
    add("--peers", type=Path, default=WORK / "peers", help="where the peers are installed")
    add("--quick", action="store_true", help="leave out the nearby shapes, and only print")
    arguments = parser.parse_args()
    for name in arguments.rows:
        if name not in ROWS:
            parser.error(f"there is no row {name}; the rows are {', '.join(ROWS)}")
    return arguments


def build(folder: Path, peers: Path) -> Folders:
    cache = folder / "CMakeCache.txt"
    configured = cache.read_text() if (folder / "build.ninja").exists() else ""
    chosen = re.search(r"^Python_EXECUTABLE:\w+=(.+)$", configured, re.MULTILINE)
    python = Path(chosen[1]) if chosen else ROOT / "build/venv/bin/python"
    if not chosen:
        subprocess.run([ROOT / "cmake/python-env"], check=True)
        fresh = ["--preset", "default", "-DOPDOCK_BUILD_BENCHMARKS=ON", "-DOPDOCK_BUILD_TESTS=OFF"]
        options = ["-B", str(folder), f"-DPython_EXECUTABLE={python}"]
        subprocess.run(["cmake", *([] if configured else fresh), *options], cwd=ROOT, check=True)
    targets = ["--target", "benchmarks", "opdock_python"]
    subprocess.run(["cmake", "--build", str(folder), *targets], check=True)
    return Folders(folder, peers, python)


def describe_hardware() -> str:
    info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = info.get("flags", "").split()
    details = [f"{key} {info[key]}" for key in ("cpu family", "model") if key in info]
    details += ["AVX-512"] if "avx512f" in flags else ["AVX2"] if "avx2" in flags else []
    name = info.get("model name", platform.machine())
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {name}" + (f" ({', '.join(details)})" if details else "")


def run_row(row: Row, folders: Folders, quick: bool) -> results.RowResult:
    cases = [case for case in row.cases if not (quick and case.nearby)]
    peers = {}
    versions = {}
    left_out = []
    lines = []
    with ExitStack() as stack:
        for name in dict.fromkeys(name for case in cases for name in case.peers):
            try:
                peer = PeerProcess(name, folders.peers)
                peers[name] = stack.enter_context(closing(peer))
                versions[name] = peer.version
            except Absent as reason:
                print(f"{name} is absent: {reason}", file=sys.stderr)
                versions[name] = "(absent)"
        print(f"\n### {row.name}\n\n{table.HEAD}", flush=True)
        for case in cases:
            try:
                for line in run_case(row, case, folders, peers):
                    print(table.table_line(line), flush=True)
                    lines.append(line)
            except Absent as reason:
                left_out.append(f"Left out: {case.work}, because {reason}.")
                print(left_out[-1], file=sys.stderr)
    return results.RowResult(row.name, describe_hardware(), versions, left_out, lines)


def publish() -> None:
    kept = [result for name in ROWS if (result := results.load(name, RESULTS))]
    page = ROOT / "docs/benchmarks.md"
    results.write_whole(page, table.with_results(page.read_text(encoding="utf-8"), kept))
    results.write_whole(page.with_suffix(".svg"), chart.draw(kept))
    print(f"\nWrote {', '.join(result.name for result in kept)} to {page} and its chart")


def main() -> int:
    arguments = parse_arguments()
    folders = build(arguments.build.resolve(), arguments.peers.resolve())
    # Every contender inherits the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    failed = False
    for name in arguments.rows or ROWS:
        result = run_row(ROWS[name], folders, arguments.quick)
        failed |= any(line.ours is None for line in result.lines)
        if not arguments.quick:
            results.save(result, RESULTS)
    if not arguments.quick:
        publish()
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"race: {error}")
