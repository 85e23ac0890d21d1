"""A full disk or a kill while saving leaves the old file whole, whoever writes it."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

import opdock as od

OLD = b"the old file"
ROOM = 40  # bytes that a file may grow to

WRITERS = {
    "tensors": "od.save_tensors(path, {'x': x})",
    "parameters": "net.save_parameters(path)",
    "checkpoint": "od.Trainer(net, 'adamw').save(path)",
    "stream state": "net.stream(x, time_axis=2).save(path)",
    "export": "net.export(path, x)",
    "profile": "with od.profile(path): net(x)",
}

SCRIPT = """
import signal, sys
import opdock as od
signal.signal(signal.SIGXFSZ, signal.{action})
path, x, net = sys.argv[1], od.ones((1, 1, 8)), od.nn.Conv1d(2, 3)
net(x)
{writer}
"""


@pytest.fixture(params=["SIG_IGN", "SIG_DFL"], ids=["full", "killed"])
def action(request):
    """A write past the limit fails if its signal is ignored, and otherwise ends the process."""
    return request.param


def assert_interrupted(command, action, files):
    def confine():
        signal.signal(signal.SIGXFSZ, getattr(signal, action))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, ROOM))

    for file in files:
        file.write_bytes(OLD)
    before = sorted(files[0].parent.iterdir())
    done = subprocess.run(command, preexec_fn=confine, capture_output=True, text=True, timeout=60)
    assert [file.read_bytes() for file in files] == [OLD] * len(files)
    if action == "SIG_DFL":
        assert done.returncode == -signal.SIGXFSZ, done.stderr
    else:
        assert done.returncode == 1
        assert f"cannot write {files[0]}: File too large" in done.stderr
        assert sorted(files[0].parent.iterdir()) == before


@pytest.mark.parametrize("writer", WRITERS)
def test_the_library(tmp_path, writer, action):
    path = tmp_path / "file.onnx"
    script = SCRIPT.format(action=action, writer=WRITERS[writer])
    assert_interrupted([sys.executable, "-B", "-c", script, path], action, [path])


class Pair(od.Block):
    def forward(self, x):
        return od.relu(x), od.exp(x)


@pytest.fixture
def command(tmp_path, build):
    """Gives the words that run a subcommand on a model with two outputs."""
    x = np.ones((1, 4), np.float32)
    np.save(tmp_path / "x.npy", x)
    Pair().export(tmp_path / "m.onnx", x)
    (port,) = od.load(tmp_path / "m.onnx").inputs
    start = [tmp_path / "m.onnx", "--input", f"{port.name}={tmp_path / 'x.npy'}"]
    return lambda name, *rest: [build / "bin/opdock", name, *start, *rest]


def outputs_in(folder):
    return [folder / f"{port.name}.npy" for port in od.load(folder / "m.onnx").outputs]


@pytest.mark.parametrize("words", [["run"], ["stream", "--time-axis", "1", "--frames", "2"]])
def test_the_commands_outputs(tmp_path, command, words, action):
    assert_interrupted(command(*words, "--output-dir", tmp_path), action, outputs_in(tmp_path))


@pytest.mark.parametrize(
    "words", [["tune", "--seconds", "0", "--output"], ["bench", "--seconds", "0", "--trace"]]
)
def test_the_commands_other_files(tmp_path, command, words, action):
    assert_interrupted(command(*words, tmp_path / "file"), action, [tmp_path / "file"])


KILLER = """
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
int renameat(int, const char*, int, const char*);
int rename(const char* from, const char* to) {
  static int count;
  if (count++ == atoi(getenv("RENAMES"))) raise(SIGKILL);
  return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
"""


def test_a_kill_among_several_outputs_leaves_each_old_or_new(tmp_path, command):
    killer = tmp_path / "killer.so"
    compile_it = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", killer]
    subprocess.run(compile_it, input=KILLER, text=True, check=True)
    files = outputs_in(tmp_path)
    for renames in range(3):
        for file in files:
            file.write_bytes(OLD)
        environment = os.environ | {"LD_PRELOAD": killer, "RENAMES": str(renames)}
        done = subprocess.run(command("run", "--output-dir", tmp_path), env=environment)
        assert done.returncode == (-signal.SIGKILL if renames < 2 else 0)
        assert all(np.load(file).shape == (1, 4) for file in files[:renames])
        assert all(file.read_bytes() == OLD for file in files[renames:])
