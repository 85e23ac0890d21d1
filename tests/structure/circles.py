"""Finds includes that climb the core's floors, and circles among folders or Python modules.

Usage: circles.py SOURCE_DIR FLOOR..., with the lowest floor first. It prints what is wrong.
"""

import ast
import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Graph = dict[str, set[str]]


def includes(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Each source, and a header that it includes. Both start with the folder's name."""
    for source in sorted(folder.rglob("*.[ch]pp")):
        for header in re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE):
            if Path(header).parts[0] == folder.name:
                yield source.relative_to(folder.parent), Path(header)


def climbs(core: Path, floors: list[str]) -> Iterator[str]:
    def level(path: Path) -> int | None:
        found = (i for i, floor in enumerate(floors) if path.is_relative_to(f"core/{floor}"))
        return next(found, None)

    for source in sorted(core.rglob("*.[ch]pp")):
        if level(source.relative_to(core.parent)) is None:
            yield f"{source.relative_to(core.parent)} is on no floor"
    for source, header in includes(core):
        if (level(header) or 0) > (level(source) or 0):
            yield f"{source} includes {header}, from a higher floor"


def folder_graph(folder: Path) -> Graph:
    graph: Graph = defaultdict(set)
    for source, header in includes(folder):
        # What stands at the top of a plugin is both its entry and its common ground.
        user, used = (path.parent.parts[:2] for path in (source, header))
        if user != used and len(user) == len(used) == 2:
            graph["/".join(user)].add("/".join(used))
    return graph


def imported(node: ast.AST) -> Iterator[str]:
    """The package's modules that it imports when it runs, inside functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module == "opdock":
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("opdock."):
        yield (node.module or "").removeprefix("opdock.")
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def circle(graph: Graph) -> Iterator[str]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield "a circle: " + " -> ".join(reversed(error.args[1]))


def faults(root: Path, floors: list[str]) -> Iterator[str]:
    yield from climbs(root / "core", floors)
    for plugin in sorted((root / "plugins").glob("*/")):
        yield from circle(folder_graph(plugin))
    modules = (root / "hosts/python/opdock").glob("*.py")
    yield from circle({path.stem: set(imported(ast.parse(path.read_text()))) for path in modules})


if __name__ == "__main__":
    for fault in faults(Path(sys.argv[1]), sys.argv[2:]):
        print(fault)
