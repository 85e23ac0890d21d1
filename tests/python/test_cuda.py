"""Whole models, and DLPack, on the emulated CUDA device, whose sanitizer needs its own process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

HERE = Path(__file__).resolve().parent
EMULATION = os.environ.get("OPDOCK_EMULATION")
pytestmark = pytest.mark.skipif(not EMULATION, reason="ctest says where the emulation is")


def emulated(*command, **more):
    preload = os.environ["OPDOCK_EMULATION_PRELOAD"]
    environment = os.environ | {"LD_PRELOAD": preload} | more
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    writer = HERE.parent / "cuda/gpu/networks.py"
    subprocess.run([sys.executable, "-B", writer, folder, "--small"], check=True)
    return folder


@pytest.mark.parametrize("name", ["resnet", "mobilenet", "minilm", "decoder", "voice"])
def test_a_model_stays_on_the_device_at_every_size(name, networks, build):
    plugins = [build / f"lib/opdock/{each}.so" for each in ("reference", "onnx")]
    report = emulated(build / "bin/cuda_models", "check", networks / name, *plugins, EMULATION)
    assert report.count(": agrees") == 7


def test_an_import_tells_the_producer_of_its_stream():
    options = "detect_leaks=0:verify_asan_link_order=0"
    # The sanitizer looks for the C++ runtime as it starts, before Python has loaded it.
    preload = os.environ["OPDOCK_EMULATION_PRELOAD"] + " libstdc++.so.6"
    script = HERE / "late_producer.py"
    printed = emulated(sys.executable, script, ASAN_OPTIONS=options, LD_PRELOAD=preload)
    assert printed == "[1.0, 2.0, 3.0, 4.0]\n"
