"""Rewrites the last table of operators.md. Run it with the built package on PYTHONPATH."""

from collections import defaultdict
from pathlib import Path

import opdock as od

PAGE = Path(__file__).with_name("operators.md")
START = "<!-- table: written by docs/operator_table.py -->\n"
END = "<!-- end of table -->\n"

# The others register kernels only when they find a GPU, or other ranks.
BACKENDS = ("simd", "onednn", "reference")


def render_table() -> str:
    """The standard operators, grouped by the backends that have kernels for them."""
    loaded = {plugin["name"] for plugin in od.plugins() if plugin["status"] == "loaded"}
    if missing := [name for name in BACKENDS if name not in loaded]:
        raise LookupError(f"the table needs the plugins {', '.join(missing)}")
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for op in od.operators():
        if "." not in op["name"]:
            ways = [f"`{name}`" for name in BACKENDS if name in op["backends"]]
            ways += ["its decomposition"] if op["decomposes"] else []
            groups[", ".join(ways) or "nothing: it is a view"].append(op["name"])
    rows = [f"| {ways} | `{'` `'.join(sorted(ops))}` |\n" for ways, ops in sorted(groups.items())]
    return "| Runs on | Operators |\n|---|---|\n" + "".join(rows)


def render() -> str:
    """The page, with that table."""
    before, _, rest = PAGE.read_text().partition(START)
    return before + START + render_table() + END + rest.partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(render())
