"""The check of the tree's structure finds what it is for."""

import runpy
from pathlib import Path

import pytest

FAULTS = runpy.run_path(str(Path(__file__).parents[1] / "structure/circles.py"))["faults"]
SOUND = {
    "core/low/a.hpp": "",
    "core/high/b.cpp": '#include "core/low/a.hpp"',
    "plugins/p/x/a.hpp": '#include "p/y/b.hpp"',
    "hosts/python/opdock/a.py": "from opdock import b",
    "hosts/python/opdock/b.py": "if TYPE_CHECKING:\n from opdock.a import A",
}


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("core/low/a.hpp", '#include "core/high/b.hpp"', "from a higher floor"),
        ("core/loose.cpp", "", "core/loose.cpp is on no floor"),
        ("plugins/p/y/b.hpp", '#include "p/x/c.hpp"', "a circle: p/"),
        ("hosts/python/opdock/b.py", "def f():\n from opdock.a import A", "a circle"),
    ],
)
def test_each_kind_of_fault_is_found(tmp_path, name, text, fault):
    def faults_of(files):
        for path, contents in files.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(contents)
        return list(FAULTS(tmp_path, ["low", "high"]))

    assert faults_of(SOUND) == []
    [found] = faults_of({name: text})
    assert fault in found
