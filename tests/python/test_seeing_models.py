"""`opdock info`, the summary of `explain`, profiles by node, sounds for `run`, fallbacks."""

import json
import subprocess
import wave

import numpy as np
import onnx
import onnx_models
import pytest

import opdock as od

LAYERS = 30
BRANCHING = """g (float[N, 4] x, bool again) => (float[N, 4] y) {
    y = If(again) <then_branch = a () => (float[N, 4] t) { t = Exp(x) },
                   else_branch = b () => (float[N, 4] e) { e = Neg(x) }> }"""


@pytest.fixture
def opdock(build, tmp_path):
    def run(subcommand, source, *words, status=0):
        onnx.save(onnx_models.parse(source), tmp_path / "m.onnx")
        line = [build / "bin/opdock", subcommand, "m.onnx", *words]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout) if "--json" in words else done.stdout + done.stderr

    return run


def decoder():
    def ports(name, steps):
        return ", ".join(f"float[batch, {steps}, 4] {name}_{i}_key" for i in range(LAYERS))

    nodes = "\n".join(
        f"[join{i}] present_{i}_key = Concat<axis = 1>(past_{i}_key, h)" for i in range(LAYERS)
    )
    return f"""g (float[batch, fresh, 4] x, {ports("past", "known")})
    => ({ports("present", "both")})
        <float[4] gain = {{1, 2, 3, 4}}> {{ [scale] h = Mul(x, gain)\n{nodes} }}"""


def test_info_gives_many_ports_in_a_few_lines(opdock):
    printed = opdock("info", decoder())
    assert len(printed.splitlines()) < 10
    for words in (
        "past_{0..29}_key: float32 (batch, known, 4)",
        "30 Concat, 1 Mul",
        "float32: 4 elements in 1 tensor, 16 B",
    ):
        assert words in printed
    report = opdock("info", decoder(), "--json")
    assert len(report["inputs"]) == 1 + LAYERS
    assert report["inputs"][0]["axes"] == ["batch", "fresh", None]
    assert report["passed"]


def test_info_shows_all_that_is_unsupported_in_a_model_that_does_not_load(opdock, tmp_path):
    source = """g (float[3, 3] x) => (float y) {
        a = Det(x)  b = Relu(a)  c = local.Blur(b)  y = local.Blur(c) }"""
    lines = opdock("info", source, status=1).splitlines()
    (unsupported,) = (line for line in lines if line.startswith("UNSUPPORTED"))
    assert "2 local.Blur" in unsupported
    assert "1 Det" in unsupported
    operators = od.describe_model(tmp_path / "m.onnx")["operators"]
    assert [each["name"] for each in operators if each["supported"]] == ["Relu"]


def test_explain_fits_a_screen_unless_all_is_asked_for(opdock):
    sizes = ["--dim", "batch=2", "--dim", "fresh=3", "--dim", "known=500"]
    summary = opdock("explain", decoder(), *sizes)
    assert len(summary.splitlines()) <= 24
    for topic in "backends", "precisions", "reorders", "fallbacks", "dearest":
        assert f"\n{topic} " in summary
    assert "join29" in opdock("explain", decoder(), "--all", *sizes).removeprefix(summary)
    missing = opdock("explain", decoder(), status=1)
    assert all(name in missing for name in ("batch", "fresh", "known"))


def test_a_profile_groups_by_node(opdock, tmp_path):
    source = """g (float[8, 8] x) => (float[8, 8] y) {
        [first] a = MatMul(x, x)  [second] y = MatMul(a, x) }"""
    printed = opdock("bench", source, "--by-node", "--seconds", "0")
    assert "\nfirst " in printed
    assert "\nsecond " in printed
    model = od.load(tmp_path / "m.onnx")
    x = od.ones((8, 8))
    with od.profile() as report:
        model(x)
    assert {node["label"] for node in report["nodes"]} == {"first", "second"}
    assert sum(node["total_ns"] for node in report["nodes"]) == report["total_ns"]


def test_bench_says_what_it_made_up_to_steer_a_branch(opdock, tmp_path):
    usual = ["--dim", "N=2", "--seconds", "0"]
    assert "again = false, which steers a branch" in opdock("bench", BRANCHING, *usual)
    np.save(tmp_path / "again.npy", np.array(True))
    assert (
        opdock("bench", BRANCHING, *usual, "--input", "again=again.npy", "--json")["made_up"] == []
    )


@pytest.mark.parametrize("channels", [1, 2])
def test_run_takes_and_gives_sounds(opdock, tmp_path, channels):
    samples = np.random.default_rng(0).integers(-9999, 9999, (2000, channels), np.int16)
    with wave.open(str(tmp_path / "in.wav"), "wb") as sound:
        sound.setparams((channels, 2, 8000, 0, "NONE", ""))
        sound.writeframes(samples.tobytes())
    source = """g (float[1, 1, T] x, int64 sr) => (float[1, 1, T] y, int64 rate) {
        y = Neg(x)  rate = Identity(sr) }"""
    usual = ["--input", "x=in.wav", "--output-dir", "out", "--json"]
    y, rate = opdock("run", source, *usual)["outputs"]
    np.testing.assert_array_equal(
        np.load(tmp_path / y["file"]).reshape(channels, -1), samples.T / -32768
    )
    assert (np.load(tmp_path / rate["file"]) == 8000).all()
    assert (tmp_path / y["sound"]).stat().st_size > 4 * samples.size
    y, rate = opdock("run", source, *usual, "--rate", "16000")["outputs"]
    assert y["shape"][-1] == 4000
    assert (np.load(tmp_path / rate["file"]) == 16000).all()


class Sorter(od.Block):
    def forward(self, x):
        return od.argsort(od.exp(x))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_fallback_that_takes_most_of_the_time_warns_once():
    block = Sorter().hybridize()
    block(od.ones(100))
    large = od.ones((1000, 1000))
    with pytest.warns(RuntimeWarning, match="Sorter spends about .* in fallbacks.* argsort"):
        block(large)
    block(large)
