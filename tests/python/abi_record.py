"""Describes the C ABI of a folder of headers, and compares two. As a script it prints the pins."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[2] / "abi"
INCLUDES = '#include <stdio.h>\n#include "opdock/opdock.h"\n#include "opdock/world.h"\n'


def cc(headers, source, *options):
    command = [os.environ.get("CC", "cc"), "-std=c11", f"-I{headers}", "-xc", "-", *options]
    return subprocess.run(command, input=INCLUDES + source, capture_output=True, text=True)


def must(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def structs(headers):
    """Each struct's fields, in order. Those of a union inside it are `as.NAME`."""
    code = must(cc(headers, "", "-E", "-P"))
    found = {}
    for name, body in re.findall(r"struct (od_\w+) \{((?:[^{}]|\{[^{}]*\})*)\}", code):
        body = re.sub(
            r"union \{(.*)\} as;", lambda m: re.sub(r"(\w+);", r"as.\1;", m[1]), body, flags=re.S
        )
        fields = (
            re.search(r"\(\*(\w+)\)|([\w.]+)$", line.strip()) for line in body.split(";")[:-1]
        )
        found[name] = [field[1] or field[2] for field in fields]
    return found


def pins(headers):
    """C expressions that hold for these headers, and must for all later ones."""
    asked = []
    for name, fields in structs(headers).items():
        asked.append((f"sizeof({name})", ">=" if fields[0] == "struct_size" else "=="))
        asked += [(f"offsetof({name}, {field})", "==") for field in fields]
    macros = re.findall(r"^#define (OD_\w+) [-(\dI]", must(cc(headers, "", "-E", "-dM")), re.M)
    asked += [(name, ">=" if name == "OD_ABI_VERSION" else "==") for name in sorted(macros)]
    asked += [(f"OD_SAVE_{kind}({i})", "==") for kind in ("INPUT", "OUTPUT") for i in (0, 30)]
    prints = "".join(f'printf("{a} {relation} %lld\\n", (long long){a});' for a, relation in asked)
    with tempfile.TemporaryDirectory() as folder:
        must(cc(headers, f"int main(void) {{ {prints} }}", "-o", f"{folder}/pins"))
        return subprocess.check_output([f"{folder}/pins"], text=True)


def broken_pins(headers, pinned):
    checks = "".join(f'_Static_assert({pin}, "{pin}");\n' for pin in pinned.splitlines())
    done = cc(headers, checks, "-fsyntax-only")
    return done.stderr if done.returncode else ""


def stub(headers, library):
    """Builds a library with the interface of libopdock, and debug information on all its types."""
    source = "".join(f"{name} {name}_type;\n" for name in structs(headers))
    source += """
        #define OD_FUNCTION(result, name, takes) result od_##name takes { __builtin_trap(); }
        #include "opdock/functions.inc"
        const od_api* od_get_api(void) { __builtin_trap(); }"""
    must(cc(headers, source, "-g", "-shared", "-fPIC", "-o", str(library)))
    return library


# Lines of abidiff's report that only count, name a place, or say that something grew.
GROWTH = re.compile(
    r"$|.* summary: |\d+ Changed variables?:|\[C\] 'od_\w+ od_\w+_type' was changed|size of symbol"
    r"|type of variable changed:|(underlying type )?'struct \w+' changed:|details were reported"
    r"|type size changed from|\d+ data member insertions?:"
)


def abidiff(old, new, folder):
    """What abidiff finds changed between two folders of headers, other than appended fields."""
    libraries = stub(old, folder / "old.so"), stub(new, folder / "new.so")
    options = ["--leaf-changes-only", "--no-added-syms", "--no-show-locs", "--harmless"]
    done = subprocess.run(["abidiff", *options, *libraries], capture_output=True, text=True)
    assert done.returncode & 3 == 0, done.stderr  # the other bits are its verdict
    growable = [name for name, fields in structs(old).items() if fields[0] == "struct_size"]
    changes, may_grow, end = [], False, None
    for line in map(str.strip, done.stdout.splitlines()):
        if struct := re.search(r"'struct (\w+)' changed", line):
            may_grow, end = struct[1] in growable, None
        elif size := re.match(r"type size changed from (\d+) to", line):
            end = int(size[1]) if may_grow else None
        offset = re.match(r"'.*', at offset (\d+) ", line)
        if not (GROWTH.match(line) or offset and end is not None and int(offset[1]) >= end):
            changes.append(line)
    return changes


if __name__ == "__main__":
    sys.stdout.write(pins(HEADERS))
