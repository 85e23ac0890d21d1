"""The training sample, on the real data and on a little of it."""

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdock as od

SAMPLE = Path(__file__).resolve().parents[2] / "samples/python/fashion_mnist.py"
DATA = Path("/usr/share/datasets/fashion-mnist")


def run(*arguments, launcher=(), status=0):
    done = subprocess.run(
        [*launcher, sys.executable, SAMPLE, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1"},  # other tests run beside it
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def accuracy(output):
    (percent,) = re.findall(r"test accuracy: ([\d.]+)%", output)
    return float(percent)


@pytest.fixture(scope="module")
def data():
    if not DATA.exists():
        pytest.skip("Debian's dataset-fashion-mnist is missing")
    return DATA


@pytest.fixture(scope="module")
def little(data, tmp_path_factory):
    """Eight batches of the test set, which is also the training set here."""
    folder = tmp_path_factory.mktemp("little")
    for name, shape in ("images-idx3", (1024, 28, 28)), ("labels-idx1", (1024,)):
        with gzip.open(data / f"t10k-{name}-ubyte.gz") as whole:
            start = whole.read(4 + 4 * len(shape) + np.prod(shape))
        cut = gzip.compress(start[:4] + shape[0].to_bytes(4) + start[8:], 1)
        for part in "train", "t10k":
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(cut)
    return folder


def test_the_mlp_reaches_its_accuracy(data):
    assert accuracy(run("mlp")) >= 87


def test_the_convolutional_network_learns_and_resumes_to_the_same_bits(little, tmp_path):
    def train(name, *more):
        return run("conv", "--data", little, "--checkpoint", tmp_path / name, *more)

    assert accuracy(train("whole")) > 60
    assert "step 11 of 24" in train("halves", "--stop-at", 11)
    train("halves")
    whole, halves = (od.load_tensors(tmp_path / name) for name in ("whole", "halves"))
    np.testing.assert_equal(*({k: np.asarray(v) for k, v in d.items()} for d in (whole, halves)))


def test_two_ranks_share_each_batch(little, tmp_path):
    if not shutil.which("mpirun") or "mpi" not in [plugin["name"] for plugin in od.plugins()]:
        pytest.skip("Open MPI is missing")
    launcher = ["mpirun", "-n", "2", "--oversubscribe", "--bind-to", "none", "--timeout", "100"]
    launcher += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    launcher += ["--mca", "btl_vader_single_copy_mechanism", "none"]
    launcher += ["--mca", "oob_tcp_if_include", "lo", "--mca", "mpi_yield_when_idle", "1"]
    launcher += ["--allow-run-as-root"] if os.geteuid() == 0 else []
    arguments = "--data", little, "--checkpoint", tmp_path / "saved"
    assert "step 11 of 24" in run(*arguments, "--stop-at", 11, launcher=launcher)
    assert accuracy(run(*arguments, launcher=launcher)) > 60


def test_it_says_how_to_get_the_data(tmp_path):
    assert "apt-get install dataset-fashion-mnist" in run("--data", tmp_path, status=1)
