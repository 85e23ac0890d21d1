"""Rewrites operator-table.md from the registry. Run it with the built package on PYTHONPATH."""

from pathlib import Path

import opdock as od

PAGE = Path(__file__).with_name("operator-table.md")

# The others register kernels only when they find a GPU, or other ranks.
BACKENDS = ("simd", "onednn", "reference")

INTRODUCTION = """\
# Operators by backend

`docs/operator_table.py` writes this page from the registry. A mark means that the backend has a
kernel, which may still decline a call for its dtype, layout or attributes. An operator that
decomposes runs as others where no kernel takes it, and one with no mark at all is a view.
[Operators](operators.md) defines them.

The `cuda` and `mpi` plugins have kernels only with a GPU or under `mpirun`. [CUDA](cuda.md) lists
the first's, and `opdock.operators()` gives this table for whatever is loaded.
"""


def render() -> str:
    """The page, for the standard operators."""
    loaded = {plugin["name"] for plugin in od.plugins() if plugin["status"] == "loaded"}
    if missing := [name for name in BACKENDS if name not in loaded]:
        raise LookupError(f"the table needs the plugins {', '.join(missing)}")
    rows = [["Operator", *BACKENDS, "Decomposes"], ["---", *[":-:"] * (len(BACKENDS) + 1)]]
    for op in sorted(od.operators(), key=lambda op: op["name"]):
        if "." not in op["name"]:
            marks = [*(name in op["backends"] for name in BACKENDS), op["decomposes"]]
            rows.append([f"`{op['name']}`", *("x" if mark else "" for mark in marks)])
    return INTRODUCTION + "\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


if __name__ == "__main__":
    PAGE.write_text(render())
