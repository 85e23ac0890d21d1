"""README.md and docs/: every example runs, or is cut from a file that does, and links lead on.

A fenced block's language, and the comment on the line before it, say how it is checked:

    python, sh             a page's blocks run in order, in a folder that `workshop` fills
    toml                   it is loaded as a policy
    <!-- PATH -->          it is a run of that file's lines, but for their indentation
    <!-- run -->           tests/kit/user runs it, against the installed package
    <!-- not run: WHY -->  only for sh
    text                   output or a synopsis
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import wave
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx_models
import pytest

import opdock as od

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"(?:^ *<!-- ([^\n]*) -->\n)?^ *(```|~~~)([^\n]*)\n(.*?)^ *\2$", re.S | re.M)


class Example(NamedTuple):
    page: Path
    line: int
    mark: str
    language: str
    code: str


def name_of(thing):
    if isinstance(thing, Example):
        return f"{name_of(thing.page)}:{thing.line}"
    return str(thing.relative_to(ROOT))


def examples_of(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start(2)) + 1
        yield Example(page, line, found[1] or "", found[3], textwrap.dedent(found[4]))


def way_of(example):
    """How it is checked; None if it would not be."""
    if example.mark.startswith(("samples/", "tests/")):
        return "cut"
    if example.mark == "run":
        return "kit" if example.page.name == "plugins.md" else None
    if example.mark.startswith("not run: "):
        return "excused" if example.language == "sh" else None
    return example.language if example.language in ("python", "sh", "toml", "text") else None


EXAMPLES = [example for page in PAGES for example in examples_of(page)]


def checked_as(way):
    return [example for example in EXAMPLES if way_of(example) == way]


def test_no_example_goes_unchecked():
    assert [name_of(example) for example in checked_as(None)] == [], __doc__
    fences = sum(len(re.findall(r"^ *(```|~~~)", page.read_text(), re.M)) for page in PAGES)
    assert fences == 2 * len(EXAMPLES)


@pytest.mark.parametrize("example", checked_as("cut"), ids=name_of)
def test_an_example_is_cut_from_a_file_that_is_built(example):
    source = ROOT / example.mark
    is_kit_project = source.is_relative_to(ROOT / "samples/plugins")
    listed = source.parent if source.name == "CMakeLists.txt" else source
    lists = next(filter(Path.exists, (up / "CMakeLists.txt" for up in listed.parents)))
    if source.suffix == ".py":
        assert any(example.mark in test.read_text() for test in ROOT.glob("tests/python/test_*"))
    else:
        assert is_kit_project or listed.name in lists.read_text()

    def flat(code):
        return "".join(f"\n{line.strip()}" for line in code.splitlines()) + "\n"

    assert flat(example.code) in flat(source.read_text())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # for a backend that this machine lacks
@pytest.mark.parametrize("example", checked_as("toml"), ids=name_of)
def test_a_policy_loads(example, tmp_path):
    (tmp_path / "my-plugins").mkdir()
    (tmp_path / "policy.toml").write_text(example.code)
    try:
        od.configure(tmp_path / "policy.toml")
    finally:
        od.configure()


@pytest.fixture
def workshop(tmp_path, build):
    """A folder with the files that the examples name."""
    np.save(tmp_path / "x.npy", np.ones((1, 1, 256), np.float32))
    for name, frames in ("model", 256), ("effect", "T"):
        graph = f"""{name} (float[1, 1, {frames}] x) => (float[1, 1, U] y)
            <float[1, 1, 2] w = {{1, 1}}> {{ y = Conv(x, w) }}"""
        onnx.save(onnx_models.parse(graph), tmp_path / f"{name}.onnx")
    with wave.open(str(tmp_path / "in.wav"), "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(bytes(512))
    shutil.copy(build / "tests/check/faulty/faulty_sound.so", tmp_path / "my_backend.so")
    return tmp_path


@pytest.mark.parametrize(
    ("language", "page"),
    sorted({(way, example.page) for way in ("python", "sh") for example in checked_as(way)}),
    ids=lambda value: value if isinstance(value, str) else name_of(value),
)
def test_a_pages_examples_run_in_order(language, page, workshop, build):
    script = workshop / "examples"
    script.write_text("\n".join(each.code for each in checked_as(language) if each.page == page))
    environment = os.environ | {
        "PYTHONPATH": str(build.absolute() / "python"),
        "PATH": f"{build.absolute() / 'bin'}:{os.environ['PATH']}",
    }
    runner = [sys.executable] if language == "python" else ["bash", "-euxo", "pipefail"]
    done = subprocess.run(
        [*runner, script], cwd=workshop, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def prose_of(page):
    return FENCE.sub("", page.read_text())


def links_of(page):
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in link]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in links_of(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target).lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link


def test_the_index_has_every_page():
    index, *others = PAGES
    assert set(others) <= {ROOT / link for link in links_of(index)}
