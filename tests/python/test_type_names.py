"""No two types in one binary share a name. The linker would silently merge their functions."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARIES = [("core", "registry"), ("hosts/cli",), ("hosts/python",)] + [
    (f"plugins/{listing.parent.name}", "plugins/common")
    for listing in sorted(ROOT.glob("plugins/*/CMakeLists.txt"))
]


def linked_types(source):
    """clang-format leaves namespaces, and the types directly in them, unindented."""
    scopes = []
    for line in source.splitlines():
        if opened := re.fullmatch(r"namespace ([\w:]*) ?\{", line):
            scopes.append(opened[1])
        elif line.startswith("}  // namespace"):
            scopes.pop()
        elif defined := re.match(r"(?:class|struct|union) ([\w:]+)(?: final)? (?:\{|: )", line):
            if all(scopes):
                yield "::".join([*scopes, defined[1]])


def test_only_types_outside_unnamed_namespaces_count():
    lines = ["namespace a {", "struct B;", "namespace {", "struct C {};", "}  // namespace"]
    assert list(linked_types("\n".join([*lines, "class D : B {};"]))) == ["a::D"]


@pytest.mark.parametrize("folders", BINARIES, ids=lambda folders: folders[0])
def test_each_is_defined_once(folders):
    places = defaultdict(list)
    for folder in ("abi", *folders):
        for path in (ROOT / folder).rglob("*.[ch]pp"):
            for name in linked_types(path.read_text()):
                places[name].append(str(path.relative_to(ROOT)))
    assert "opdock::Tensor" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
