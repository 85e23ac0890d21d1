"""Policies for several models: a model's own, rules by its file, and the command's checks."""

import copy
import json
import pickle
import re
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import onnx_models
import pytest

import opdock as od

X = np.random.default_rng(0).standard_normal((2, 256), "f4")
WEIGHT = np.random.default_rng(1).standard_normal((256, 256), "f4")
INT8 = "[precision]\nweights = 'int8'\n"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "speech" / "model.onnx"
    path.parent.mkdir()
    onnx.save(onnx_models.one_node("MatMul", X, constants=[WEIGHT]), path)
    return path


@pytest.fixture
def opdock(build):
    return lambda *words: subprocess.run(
        [build / "bin/opdock", *words], capture_output=True, text=True
    )


def is_rounded(block):
    error = np.abs(np.asarray(block(X)) - X @ WEIGHT).max()
    assert error < 1
    return error > 1e-3


def test_a_model_is_loaded_with_a_precision_of_its_own(file, tmp_path):
    (tmp_path / "int8.toml").write_text(INT8)
    rounded, exact = od.load(file, policy=tmp_path / "int8.toml"), od.load(file)
    assert [is_rounded(each) for each in (rounded, exact, rounded)] == [True, False, True]
    assert is_rounded(copy.deepcopy(rounded))
    assert is_rounded(pickle.loads(pickle.dumps(od.load(file, policy_text=INT8))))
    assert is_rounded(od.nn.Sequential(rounded).hybridize())
    assert not is_rounded(rounded.configure())
    with pytest.raises(ValueError, match='did you mean "weights"'):
        od.load(file, policy_text="precision.wieghts = 'int8'")


def test_a_stream_is_under_its_blocks_policy():
    block = od.nn.Dense(256, in_features=256, bias=False)
    exact = block.stream(X, time_axis=0)(X)
    rounded = block.configure(text=INT8).stream(X, time_axis=0)(X)
    assert 1e-5 < float(abs(exact - rounded).max()) < 0.1


@pytest.mark.parametrize(
    ("name", "matches"),
    [("model.onnx", True), ("speech/model", True), ("*/speech/*", True), ("vision/model", False)],
)
def test_a_rule_knows_a_model_by_its_file(file, policy, name, matches):
    policy(f"[[rule]]\nmodel = '{name}'\nlabel = 'it'\nbackend = 'reference'")
    with od.explain() as records:
        od.nn.Sequential(od.load(file)).hybridize()(X)
    assert (records[-1]["backend"] == "reference") == matches


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("dispatch.avoid = ['simd/winograd']", 0, "can do what it says"),
        ("[[rule]]\nbackend = 'npu'\noptional = true", 0, "note: "),
        ("[[rule]]\nbackend = 'smid'", 1, 'p.toml:1: the rule\'s backend "smid" was not found'),
        ("plugins.paths = ['absent']", 1, "does not exist"),
        ("plugins.require = ['npu']", 1, "required"),
        ("dispatch.prefered = []", 1, 'did you mean "prefer"'),
    ],
)
def test_policy_check(opdock, tmp_path, text, status, words):
    (tmp_path / "p.toml").write_text(text)
    done = opdock("policy", "check", tmp_path / "p.toml")
    assert (done.returncode, words in done.stdout + done.stderr) == (status, True), done


def test_the_schema_has_the_keys_that_the_runtime_takes(opdock, policy):
    schema = json.loads(opdock("policy", "schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    tables = {"": schema, "[[rule]]": schema["properties"]["rule"]["items"]}
    tables |= {f"[{name}]": table for name, table in schema["properties"].items() if name != "rule"}
    for heading, table in tables.items():
        with pytest.raises(ValueError, match="expected one of") as refusal:
            policy(f"{heading}\nqqqqqqqqqqqqqqqqqqqq = 1")
        assert set(str(refusal.value).split("one of: ")[1].split(", ")) == set(table["properties"])

    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    for page in pages:
        for example in re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.S | re.M):
            jsonschema.validate(tomllib.loads(example), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"precision": {"weights": "int3"}}, schema)


def test_named_axes_come_from_dim_and_from_one_another(opdock, tmp_path):
    model = onnx_models.parse("""g (float[batch, new] x, float[batch, past] p, float[batch, sum] m)
        => (float[batch, sum] y) { c = Concat<axis = 1>(p, x)  y = Add(c, m) }""")
    model.graph.input[2].type.tensor_type.shape.dim[1].dim_param = "past + new"
    onnx.save(model, tmp_path / "m.onnx")

    def bench(*words):
        return opdock("bench", tmp_path / "m.onnx", "--seconds", "0", "--json", *words)

    report = json.loads(bench("--shape", "x=2x3", "--dim", "past=4", "--threads", "1").stdout)
    assert [port["shape"] for port in report["inputs"]] == [[2, 3], [2, 4], [2, 7]]
    assert report["threads"] == 1
    assert "--dim batch=N --dim new=N --dim past=N" in bench().stderr
    assert "they have batch, new, past" in bench("--dim", "bacth=1").stderr
    assert "but --dim has new=2" in bench("--shape", "x=2x3", "--dim", "new=2").stderr
    assert (
        'unknown device "gpu"'
        in bench("--shape", "x=2x3", "--dim", "past=4", "--device", "gpu").stderr
    )
