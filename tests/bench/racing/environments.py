"""Installs the peers. One that cannot be installed is absent from the race, with the reason."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

NO_MICROMAMBA = (
    "micromamba is missing. Install it (see https://mamba.readthedocs.io), put it on the PATH "
    "and run the race again"
)
# Two OpenMP threads that start on one core spin against each other for milliseconds.
BIND_THREADS = {"OMP_PROC_BIND": "true"}


class Absent(Exception):
    """Why a peer cannot take part."""


def run(*command: str | Path) -> None:
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    if finished.returncode != 0:
        print(finished.stdout + finished.stderr, file=sys.stderr)
        raise Absent("it could not be installed")


def from_conda_forge(prefix: Path, packages: list[str]) -> None:
    if shutil.which("micromamba") is None:
        raise Absent(NO_MICROMAMBA)
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *packages)


def from_pypi(prefix: Path, packages: list[str]) -> None:
    if not (prefix / "bin/pip").exists():
        run(sys.executable, "-m", "venv", prefix)
    pip = (prefix / "bin/python", "-m", "pip")
    run(*pip, "install", *packages)
    # OpenVINO reports its use over the network if this package is there.
    run(*pip, "uninstall", "--yes", "openvino-telemetry")


@dataclass(frozen=True)
class Peer:
    module: str  # in racing.peers
    environment: str
    install: Callable[[Path, list[str]], None]
    packages: list[str]
    variables: dict[str, str] = field(default_factory=dict)

    def python(self, folder: Path) -> Path:
        """The interpreter that has this peer, which is first installed if need be."""
        prefix = folder / self.environment
        stamp = prefix / f"{self.module}.installed"
        wanted = " ".join(self.packages)
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {wanted}", flush=True)
            self.install(prefix, self.packages)
            stamp.write_text(wanted)
        return prefix / "bin/python"


PEERS = {
    # PyPI's torch comes with several GB of GPU libraries.
    "PyTorch": Peer(
        "pytorch",
        "torch",
        from_conda_forge,
        ["pytorch-cpu", "numpy"],
        {**BIND_THREADS, "TORCHINDUCTOR_COMPILE_THREADS": "1"},
    ),
    "ONNX Runtime": Peer(
        "onnxruntime",
        "pypi",
        from_pypi,
        ["onnxruntime", "onnx", "huggingface_hub", "onnx_ir", "sympy", "tokenizers<1"],
        {"ORT_DISABLE_TELEMETRY": "1"},
    ),
    "OpenVINO": Peer("openvino", "pypi", from_pypi, ["openvino", "onnx"]),
    # pip compiles it for this CPU, which makes it faster than any package of it.
    "llama.cpp": Peer(
        "llama",
        "llama",
        from_pypi,
        ["llama-cpp-python", "gguf", "safetensors", "ml_dtypes", "huggingface_hub"],
    ),
    "tract": Peer("tract", "pypi", from_pypi, ["tract", "onnx"]),
    "NumPy": Peer("numpy", "pypi", from_pypi, ["numpy"]),
    "JAX": Peer("jax", "pypi", from_pypi, ["jax"], {"JAX_PLATFORMS": "cpu"}),
    "MXNet": Peer("mxnet", "mxnet", from_pypi, ["mxnet==1.9.1", "numpy<1.24"]),
}
