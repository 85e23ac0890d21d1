"""Puts the licences of all that an unpacked wheel holds in its dist-info folder, the argument."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

# Debian's packages whose headers are compiled in.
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


def package_of(library: Path) -> str:
    """It fails for a library that is not Debian's, whose licence is not known."""
    name = re.sub(r"-[0-9a-f]{8}(?=[-.])", "", library.name)  # auditwheel's mark
    return subprocess.check_output(("dpkg-query", "--search", f"*/{name}"), text=True).split(":")[0]


def source_of(package: str) -> str:
    query = ("dpkg-query", "--show", "--showformat=${source:Package} ${source:Version}\n", package)
    return subprocess.check_output(query, text=True).splitlines()[0]


def main(information: Path) -> None:
    folder = information / "licenses"
    folder.mkdir(exist_ok=True)
    libraries = map(package_of, information.parent.glob("*.libs/*"))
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
