"""What a user gets from pip: an sdist becomes a wheel, which goes into a clean environment."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import venv
from pathlib import Path

import nanobind
import numpy as np
import pytest

SOURCE = Path(__file__).resolve().parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
WHEEL = (*PIP, "wheel", "--no-build-isolation", "--no-deps", "--no-index")
INHERITED = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "OPDOCK_PLUGIN_PATH", "OPDOCK_POLICY")


def attempt(*command, cwd="/", stdout=subprocess.PIPE, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in INHERITED}
    return subprocess.run(
        command,
        cwd=cwd,
        env=environment | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def run(*command, **options):
    finished = attempt(*command, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout.strip()


def unpack(sdist, folder):
    with tarfile.open(sdist) as archive:
        archive.extractall(folder)
    return folder / sdist.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    hook = "import sys, scikit_build_core.build as backend; backend.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", hook, folder, cwd=SOURCE)
    (made,) = folder.iterdir()
    return made


@pytest.fixture(scope="module")
def wheel(sdist, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    tree = unpack(sdist, folder)
    variables = {}
    # ccache knows the files in a checkout by their relative paths, so nanobind's must keep theirs.
    bindings = Path(nanobind.__file__).resolve().parent
    if bindings.is_relative_to(SOURCE):
        copy = shutil.copytree(bindings, tree / bindings.relative_to(SOURCE))
        variables["PYTHONPATH"] = str(copy.parent)
    run(*WHEEL, "--wheel-dir", folder, tree, **variables)
    shutil.rmtree(tree)
    (made,) = folder.glob("*.whl")
    return made


class Installation:
    def __init__(self, folder, wheel):
        venv.create(folder, symlinks=True)
        self.python = folder / "bin/python"
        self.command = folder / "bin/opdock"
        run(*PIP, "--python", self.python, "install", "--no-compile", wheel)
        self.package = Path(self.evaluate("od.__file__")).parent
        assert self.package.is_relative_to(folder)

    def evaluate(self, expression, **options):
        return run(self.python, "-c", f"import opdock as od; print({expression})", **options)


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    return Installation(tmp_path_factory.mktemp("venv"), wheel)


@pytest.fixture
def mnist(models):
    return models / "mnist"


def assert_reads_the_digit(folder, mnist):
    scores, expected = (np.load(f / "Plus214_Output_0.npy") for f in (folder, mnist / "expected"))
    np.testing.assert_allclose(scores, expected, atol=1e-4 * np.abs(expected).max(), strict=True)


def test_python_runs_a_model(installed, mnist, tmp_path):
    script = """if True:
        import sys, numpy as np, opdock as od
        np.save("Plus214_Output_0.npy", od.load(sys.argv[1])(np.load(sys.argv[2])).numpy())"""
    files = (mnist / "model.onnx", mnist / "inputs/Input3.npy")
    run(installed.python, "-c", script, *files, cwd=tmp_path)
    assert_reads_the_digit(tmp_path, mnist)


def test_the_command_runs_a_model(installed, mnist, tmp_path):
    picture = f"--input=Input3={mnist}/inputs/Input3.npy"
    run(installed.command, "run", mnist / "model.onnx", picture, "--output-dir", tmp_path)
    assert_reads_the_digit(tmp_path, mnist)


def test_the_command_keeps_its_exit_status_and_signals(installed):
    assert attempt(installed.python, "-m", "opdock", "no-such-subcommand").returncode == 2
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as unread:
        assert attempt(installed.command, "plugins", stdout=unread).returncode == -signal.SIGPIPE


def test_there_is_one_version(installed, wheel):
    version = re.search(r"project\(opdock VERSION (\S+)", (SOURCE / "CMakeLists.txt").read_text())[
        1
    ]
    assert wheel.name.startswith(f"opdock-{version}-")
    assert installed.evaluate("od.__version__") == version
    assert version in run(installed.command, "--version").split()


def test_every_plugin_loads_from_the_package(installed, build):
    names = {path.name for path in build.glob("lib/opdock/*.so")}
    assert "reference.so" in names
    mapped = installed.evaluate("od.plugins() and open('/proc/self/maps').read()")
    listed = run(installed.command, "plugins")
    for name in names:
        assert str(installed.package / "lib/opdock" / name) in mapped
        assert str(installed.package / "lib/opdock" / name) in listed


def test_nothing_leads_back_to_the_tree_that_built_it(installed, wheel):
    files = [path for path in installed.package.rglob("*") if path.is_file()]
    # Only where a path starts, since a checkout in /opdock is also the end of include/opdock.
    source = rb"((?<![\w}])|(?<=-[IL]))" + re.escape(bytes(SOURCE) + b"/")
    trees = re.compile(re.escape(bytes(wheel.parent)) + b"|" + source)
    assert [path for path in files if trees.search(path.read_bytes())] == []
    assert [path.name for path in (installed.package / "bin").iterdir()] == ["opdock"]


def test_type_checkers_see_the_types(installed, tmp_path):
    (tmp_path / "user.py").write_text("import opdock as od\nreveal_type(od.array([1]).ndim)\n")
    mypy = (sys.executable, "-m", "mypy", "--python-executable", installed.python)
    assert re.search(r'type is "(builtins\.)?int"', run(*mypy, "user.py", cwd=tmp_path))


def test_a_plugin_builds_against_the_package(installed, tmp_path):
    found = f"-Dopdock_DIR={installed.evaluate('od.get_cmake_dir()')}"
    run("cmake", "-S", SOURCE / "samples/plugins/tiny", "-B", tmp_path, found)
    run("cmake", "--build", tmp_path)
    run(installed.command, "check", tmp_path / "tiny.so")
    loaded = installed.evaluate("od.load_plugin('./tiny.so'), od.plugins()", cwd=tmp_path)
    assert "tiny.so" in loaded


def test_a_c_host_builds_against_the_package(installed, tmp_path):
    lib = installed.package / "lib"
    flags = (f"-I{installed.evaluate('od.get_include()')}", f"-L{lib}", f"-Wl,-rpath,{lib}")
    run("cc", SOURCE / "samples/block.c", "-o", tmp_path / "host", *flags, "-lopdock")
    run(tmp_path / "host")


def test_a_missing_library_fails_the_build_with_advice(sdist, tmp_path):
    missing = "CMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON"
    tree = unpack(sdist, tmp_path)
    failed = attempt(
        *WHEEL, tree, cwd=tmp_path, SKBUILD_CMAKE_DEFINE=missing, OPDOCK_REQUIRE_ALL="ON"
    )
    assert failed.returncode != 0
    assert "The openmp plugin needs" in failed.stderr
    assert "cmake/install-deps python" in failed.stderr
