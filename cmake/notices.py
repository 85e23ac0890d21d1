"""Puts the licences of all that an unpacked wheel holds in its dist-info folder, the argument."""

import json
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

# Debian's packages whose headers are compiled in. auditwheel lists those of the libraries.
HEADERS = (
    "libboost1.81-dev",
    "libcli11-dev",
    "libhwy-dev",
    "libprotozero-dev",
    "libstb-dev",
    "libtomlplusplus-dev",
    "nlohmann-json3-dev",
)
COMMON = Path("/usr/share/common-licenses")


def source_of(package: str) -> str:
    query = ("dpkg-query", "--show", "--showformat=${source:Package} ${source:Version}\n", package)
    return subprocess.check_output(query, text=True).splitlines()[0]


def main(information: Path) -> None:
    folder = information / "licenses"
    folder.mkdir(exist_ok=True)
    bill = json.loads((information / "sboms/auditwheel.cdx.json").read_text(encoding="utf-8"))
    libraries = [part["name"] for part in bill["components"] if part["purl"].startswith("pkg:deb/")]
    inside = list(information.parent.glob("*.libs/*"))
    if len(libraries) != len(inside):
        sys.exit(f"Only {libraries} of these are Debian's, with a known licence: {inside}")

    lines = ["This wheel holds code of these packages. `apt-get source` gives each one's source.\n"]
    for package in sorted({*libraries, *HEADERS}):
        notice = Path("/usr/share/doc", package, "copyright").read_bytes()
        (folder / f"{package}.txt").write_bytes(notice)
        for name in re.findall(rb"common-licenses/([\w.+-]*\w)", notice):
            if (COMMON / name.decode()).is_file():
                shutil.copy(COMMON / name.decode(), folder)
        lines.append(f"{package}: {source_of(package)}")
    for file in metadata.files("nanobind") or []:
        if file.name == "LICENSE":
            shutil.copy(str(file.locate()), folder / f"nanobind-{file.parent.name}.txt")
    (folder / "README.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
