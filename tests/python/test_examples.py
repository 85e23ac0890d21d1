"""The samples, and the Python examples of the manual, each in a process of its own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import opdock as od

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ("ring", "identity", "mixed", "broadcast", "stack")
PAGES = (
    "README.md",
    "docs/python.md",
    "docs/training.md",
    "docs/streams.md",
)


def run(script, folder):
    environment = os.environ | {"PYTHONPATH": str(Path(od.__file__).absolute().parents[1])}
    environment["OMP_WAIT_POLICY"] = "passive"  # spinning threads crawl beside other tests
    finished = subprocess.run(
        [sys.executable, script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_passes_its_own_check(name, tmp_path):
    assert run(ROOT / f"samples/python/{name}.py", tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_examples_run_in_order(page, tmp_path):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert examples
    script = tmp_path / "examples.py"
    script.write_text("\n".join(examples))
    run(script, tmp_path)
