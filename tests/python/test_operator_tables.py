"""The manual's lists of operators are those of the code."""

import runpy
from pathlib import Path

import onnx
import pytest
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

import opdock as od

ROOT = Path(__file__).parents[2]


def test_the_table_of_backends_is_current():
    script = runpy.run_path(str(ROOT / "docs/operator_table.py"))
    try:
        page = script["render"]()
    except LookupError as error:
        pytest.skip(str(error))
    assert script["PAGE"].read_text() == page, "run docs/operator_table.py"


def is_known(schema, path):
    """Whether loading gets past the operator's name. The node itself need not make sense."""
    node = helper.make_node(schema.name, ["x"], ["y"], domain=schema.domain)
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(
        helper.make_model(helper.make_graph([node], "g", [x], [y]), opset_imports=opsets), path
    )
    try:
        od.load(path)
    except Exception as error:
        return "unsupported operators" not in str(error)
    return True


@pytest.mark.parametrize(("domain", "heading"), [("", "Family"), ("com.microsoft", "Written by")])
def test_the_onnx_page_lists_the_operators_that_load(tmp_path, domain, heading):
    everything = get_all_operator_schema() if domain else onnx.defs.get_all_schemas()
    schemas = [schema for schema in everything if schema.domain == domain]
    known = sorted({schema.name for schema in schemas if is_known(schema, tmp_path / "m.onnx")})
    section = (ROOT / "docs/onnx.md").read_text().split(f"| {heading} |")[1].split("\n\n")[0]
    listed = [name for row in section.splitlines()[2:] for name in row.split("|")[2].split(",")]
    assert sorted(name.strip() for name in listed) == known
