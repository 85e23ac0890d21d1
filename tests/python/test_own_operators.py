"""Operators that users define, in Python and in ONNX files, and plugins as packages."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

import opdock as od

X = np.linspace(-2, 2, 12, dtype="f4").reshape(3, 4)


def swish(x, beta=1.0):
    """A smooth relu."""
    return x * od.sigmoid(beta * x)


def cube(x, *, gain: float = 1):
    return gain * x**3


def extremes(x, axis=-1):
    return x.min(axis), x.argmax(axis)


od.define_operator("mine.swish", decomposition=swish)
od.define_operator(
    "mine.cube",
    kernel=cube,
    infer=lambda x, gain: x,
    gradient=lambda upstream, x, gain: upstream * 3 * gain * x * x,
)
od.define_operator(
    "com.mine.Extremes",
    kernel=extremes,
    infer=lambda x, axis: [(np.delete(x.shape, axis).tolist(), t) for t in (x.dtype, "int64")],
)
od.define_operator("mine.positives", kernel=lambda x: x[x > 0], infer=lambda x: ((None,), x.dtype))
od.define_operator("mine.straight", decomposition=lambda x: od.round(x), gradient=lambda up, x: up)


class Net(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x + 0.5)


@pytest.mark.parametrize(
    ("function", "value", "slope"),
    [
        (
            lambda x: od.ops.mine.swish(x, beta=2),
            lambda x: x / (1 + np.exp(-2 * x)),
            lambda x: (1 + np.exp(-2 * x) * (1 + 2 * x)) / (1 + np.exp(-2 * x)) ** 2,
        ),
        (lambda x: od.ops.mine.cube(x, gain=0.5), lambda x: x**3 / 2, lambda x: 1.5 * x**2),
        (lambda x: od.ops.mine.straight(x), np.round, np.ones_like),
    ],
    ids=["decomposition", "kernel", "decomposition with a rule"],
)
def test_values_and_gradients_at_any_size(function, value, slope, hybridized):
    net = Net(function).hybridize(hybridized)
    for data in X, X[:2], X.T, X[:0]:
        np.testing.assert_allclose(net(od.array(data)), value(data + 0.5), rtol=1e-5)
        x = od.array(data)
        x.attach_grad()
        with od.record():
            y = net(x)
        y.backward()
        np.testing.assert_allclose(x.grad, slope(data + 0.5), rtol=1e-4, atol=1e-6)


def test_a_kernel_is_planned_and_may_give_several_results_or_decide_a_size(counted):
    net = Net(lambda x: (*od.ops.com.mine.Extremes(x, axis=0), od.ops.mine.positives(x) * 2))
    net.hybridize()
    for data in X, -X, X * 3:
        least, where, positives = net(od.array(data))
        np.testing.assert_array_equal(least, (data + 0.5).min(0))
        np.testing.assert_array_equal(where, data.argmax(0))
        np.testing.assert_array_equal(positives, (data + 0.5)[data > -0.5] * 2)
    assert counted("traces") == 1


def test_threads_share_a_kernel():
    net = Net(od.ops.mine.cube).hybridize()
    sizes = [1000 * n for n in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: float(net(od.ones(n)).sum()), sizes)) == [
            3.375 * n for n in sizes
        ]


def test_the_schema_comes_from_the_signature():
    assert (
        od.ops.mine.swish.__doc__ == "mine.swish(*operands, beta=1.0, out=None)\n\nA smooth relu."
    )
    with pytest.raises(ValueError, match='did you mean "beta"'):
        od.ops.mine.swish(X, beat=2)
    hypot = od.define_operator("mine.hypot", kernel=np.hypot, infer=lambda a, b: a)
    assert float(hypot(od.array(3.0), od.array(4.0))) == 5


def test_mistakes_are_named_and_exceptions_pass_through():
    with pytest.raises(ValueError, match="namespace"):
        od.define_operator("swish", decomposition=swish)
    with pytest.raises(ValueError, match="defined already"):
        od.define_operator("mine.swish", decomposition=swish)
    with pytest.raises(TypeError, match="infer="):
        od.define_operator("mine.bare", kernel=cube)
    short = od.define_operator("mine.short", kernel=lambda x: x[:1], infer=lambda x: x.shape)
    with pytest.raises(ValueError, match=r"has shape \(1, 4\), but infer gave \(3, 4\)"):
        short(X)
    broken = od.define_operator("mine.broken", kernel=lambda x: {}["key"], infer=lambda x: x)
    for function in broken, Net(broken).hybridize():
        with pytest.raises(KeyError):
            function(od.array(X))


def model_with(nodes, outputs="float[N, 4] y"):
    header = '<ir_version: 10, opset_import: ["": 21, "mine": 1, "com.mine": 1]>'
    text = f"{header} g (float[N, 4] x) => ({outputs}) {{ {nodes} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def test_an_onnx_node_runs_the_operator_of_its_domain_and_type():
    nodes = "t = mine.cube<gain = 2.0>(x)  y, i = com.mine.Extremes<axis = 1>(t)"
    least, where = od.load(model_with(nodes, "float[N] y, int64[N] i"), format="onnx")(X)
    np.testing.assert_allclose(least, (2 * X**3).min(1), rtol=1e-6)
    np.testing.assert_array_equal(where, [3, 3, 3])
    with pytest.raises(NotImplementedError, match=r"mine\.Cube"):
        od.load(model_with("y = mine.Cube(x)"), format="onnx")
    with pytest.raises(ValueError, match='node that gives "y".*unknown attribute "gian"'):
        od.load(model_with("y = mine.cube<gian = 2.0>(x)"), format="onnx")(X)


def test_an_export_keeps_the_operators_and_defines_those_that_decompose(tmp_path):
    ops, path = od.ops.mine, tmp_path / "net.onnx"
    net = Net(lambda x: ops.swish(ops.swish(ops.swish(x), beta=3)))
    net.export(path, X)
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node if node.domain == "mine"] == ["swish"] * 3
    session = onnxruntime.InferenceSession(path)
    for data in X, X[:2]:
        np.testing.assert_allclose(
            session.run(None, {"input": data})[0], net(od.array(data)), atol=1e-6
        )

    net = Net(lambda x: od.ops.com.mine.Extremes(ops.cube(x, gain=-1), axis=0)[0])
    net.export(path, X)
    assert (onnx.load(path).graph.node[-1].domain, len(onnx.load(path).functions)) == (
        "com.mine",
        0,
    )
    np.testing.assert_allclose(od.load(path)(X), net(od.array(X)))


def test_packages_announce_plugins_by_their_entry_points(tmp_path, build):
    package = tmp_path / "acme_plugin"
    package.mkdir()
    shutil.copy(build / "test-plugins/acme.so", package)
    (package / "__init__.py").write_text(
        "import opdock\nopdock.define_operator('acme.twice', decomposition=lambda x: x + x)"
    )
    info = tmp_path / "acme_plugin-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opdock.plugins]\nacme = acme_plugin\nlost = nowhere:x")
    (tmp_path / "p.toml").write_text("plugins.require = ['acme']")

    def run(*arguments):
        path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
        environment = {**os.environ, "PYTHONPATH": path, "OPDOCK_POLICY": str(tmp_path / "p.toml")}
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert 'the plugin package "lost" (nowhere:x) is skipped' in done.stderr
        return done.stdout

    use = (
        "import opdock as od; print(float(od.ops.acme.twice(od.ops.acme.rms_norm([2.], [3.]))[0]))"
    )
    assert (
        round(float(run("-c", use)), 3)
        == round(float(run("-c", f"import acme_plugin; {use}")), 3)
        == 6
    )
    listed = json.loads(run("-m", "opdock", "plugins", "--json"))["plugins"]
    assert str(package / "acme.so") in [plugin["path"] for plugin in listed]
