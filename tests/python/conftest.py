import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import opdock as od


@pytest.fixture(params=[False, True], ids=["eager", "hybridized"])
def hybridized(request):
    return request.param


@pytest.fixture
def policy():
    """Sets a policy from its text, for one test."""
    yield lambda text: od.configure(text=textwrap.dedent(text))
    od.configure()


@pytest.fixture
def counted():
    """Gives a function that tells how far a counter has risen since the test began."""
    start = od.counters()
    return lambda name: od.counters()[name] - start.get(name, 0)


@pytest.fixture
def models():
    if "OPDOCK_MODELS" not in os.environ:
        pytest.skip("OPDOCK_MODELS is not set")
    return Path(os.environ["OPDOCK_MODELS"])


@pytest.fixture
def build():
    """The build tree that the package lies in."""
    return Path(od.__file__).parents[2]


@pytest.fixture
def run_script(tmp_path):
    """Runs a program in a new interpreter, which must succeed in silence on standard error."""

    def run(source):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.fixture
def measure_memory(run_script, monkeypatch):
    """`run_script`, where AddressSanitizer does not hold on to what is freed."""
    monkeypatch.setenv("ASAN_OPTIONS", os.getenv("ASAN_OPTIONS", "") + ":quarantine_size_mb=0")
    return run_script
