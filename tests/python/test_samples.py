"""The Python samples, each in a process of its own."""

from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "samples/python"


@pytest.mark.parametrize("name", ["ring", "identity", "mixed", "broadcast", "stack"])
def test_a_sample_passes_its_own_check(name, run_script):
    assert run_script((SAMPLES / f"{name}.py").read_text())
