"""The manual's lists of operators are those of the code."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_table_of_backends_is_current():
    script = runpy.run_path(str(ROOT / "docs/operator_table.py"))
    try:
        page = script["render"]()
    except LookupError as error:
        pytest.skip(str(error))
    assert script["PAGE"].read_text() == page, "run docs/operator_table.py"


def test_the_onnx_page_lists_the_operators_that_load():
    table = (ROOT / "plugins/onnx/ops/table.cpp").read_text()
    mapped = re.findall(r'^ +\{"(\w+)",', table, re.MULTILINE)
    section = (ROOT / "docs/onnx.md").read_text().split("| Family |")[1].split("\n\n")[0]
    listed = [name for row in section.splitlines()[2:] for name in row.split("|")[2].split(",")]
    assert sorted(name.strip() for name in listed) == mapped
