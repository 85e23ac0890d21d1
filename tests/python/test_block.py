import collections
import copy
import gc
import pickle
import traceback
import warnings
import weakref

import numpy as np
import pytest

import opdock as od


class Lambda(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Scale(od.Block):
    def __init__(self, factor):
        super().__init__()
        self.factor = od.array(factor)

    def forward(self, x):
        return x * self.factor


class Outer(od.Block):
    def __init__(self, inner):
        self.inner = inner

    def forward(self, x):
        return self.inner(x) + 1


def values(tensor):
    return tensor.numpy().tolist()


def test_mixed_arguments_take_one_trace_each(hybridized, counted):
    def add(a, b):
        return a[0] + a[1] if b is None else a + b

    net = Lambda(add).hybridize(hybridized)
    x, y = od.array([1.0]), od.array([2.0])
    for _ in range(3):
        assert [values(net(*a)) for a in [(x, 5.0), (x, y), ([x, y], None)]] == [[6], [3], [3]]
    assert counted("traces") == 3 * hybridized


def test_nested_arguments_and_results_keep_their_types(hybridized):
    net = Lambda(lambda *args, **kwargs: (args, kwargs)).hybridize(hybridized)
    (nested, text), named = net([1, (2.5, None, True), {"x": od.array([1])}], "é", k=np.int32(3))
    assert nested[:2] == [1, (2.5, None, True)] and nested[1][2] is True
    assert (values(nested[2]["x"]), text, named) == ([1], "é", {"k": 3})


def test_a_call_without_tensors_works(hybridized):
    assert Lambda(lambda a, b: b or a * 2).hybridize(hybridized)(4, None) == 8


Pair = collections.namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    "odd", [len, 2**80, "a\0b", {1: 2}, Pair(1, 2), np.array(["text"]), 1j], ids=repr
)
def test_an_argument_of_another_type_makes_the_call_eager_with_one_warning(odd):
    seen = []
    net = Lambda(lambda x, other: (seen.append(other[0]), x + 1)[1]).hybridize()
    with pytest.warns(RuntimeWarning, match="Lambda runs eagerly") as caught:
        assert [values(net(od.array([i]), [odd])) for i in range(2)] == [[1], [2]]
    assert len(caught) == 1 and seen[0] is odd


def test_a_result_of_another_type_comes_back_whole():
    net = Lambda(lambda x: Pair(x + 1, "b")).hybridize()
    with pytest.warns(RuntimeWarning, match="its result"):
        results = [net(od.array([i])) for i in range(2)]
    assert [(values(pair.a), pair.b) for pair in results] == [([1], "b"), ([2], "b")]


def test_a_list_that_contains_itself_is_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(ValueError, match="nested"):
        Lambda(len)(cycle)


def test_arguments_are_values(hybridized):
    def overwrite(x):
        x[0] = 9
        x += 1
        return x

    x = od.array([1, 2])
    assert values(Lambda(overwrite).hybridize(hybridized)(x)) == [10, 3]
    assert values(x) == [1, 2]


def test_a_result_does_not_follow_the_array_that_it_came_from(hybridized):
    array = np.ones(3, np.float32)
    result = Lambda(lambda x: x[1:]).hybridize(hybridized)(array)
    array[:] = 7
    assert values(result) == [1, 1]


def test_a_numpy_constant_in_forward_is_traced():
    net = Lambda(lambda x: x + np.arange(6, dtype=np.float32)[::2]).hybridize()
    with warnings.catch_warnings(action="error"):
        assert [values(net(od.array([i] * 3, "float32"))) for i in (0, 1)] == [[0, 2, 4], [1, 3, 5]]


def test_setting_or_writing_a_parameter_needs_no_trace(hybridized, counted):
    net = Outer(Scale([2.0])).hybridize(hybridized)
    x = od.array([1.0])
    assert values(net(x)) == [3]
    net.inner.factor = np.array([3], np.float32)
    assert values(net(x)) == [4]
    net.inner.factor[0] = 4
    assert values(net(x)) == [5]
    for parameter in net.parameters().values():
        parameter += 1
    assert values(net(x)) == [6]
    assert counted("traces") == hybridized


def test_a_replaced_parameter_no_longer_writes_through():
    net = Scale([2.0])
    old = net.factor
    net.factor = od.array([5.0])
    old += 1
    assert (values(old), values(net.factor)) == ([3], [5])


def test_changing_a_grandchild_or_its_attribute_traces_again():
    net = Outer(Outer(Scale([2.0]))).hybridize()
    x = od.array([1.0])
    assert values(net(x)) == [4]
    net.inner.inner = Lambda(lambda x: x * 10)
    assert values(net(x)) == [12]
    net.inner.inner.function = lambda x: x * 20
    assert values(net(x)) == [22]


def test_attributes_become_parameters_and_children():
    net = Scale([1.0])
    net.layers = [Scale([2.0]), Scale([3.0])]
    net.heads = {"keys": Scale([4.0])}
    net.layers.append(Scale([5.0]))
    assert list(net.parameters()) == [
        "factor",
        *(f"layers.{i}.factor" for i in range(3)),
        "heads.keys.factor",
    ]
    assert net.child("layers.1") is net.layers[1] and list(net.heads.keys()) == ["keys"]
    with pytest.raises(TypeError, match="factor: this parameter takes a tensor"):
        net.factor = "text"
    with pytest.raises(ValueError, match="contain itself"):
        net.layers.append(net)
    del net.layers
    net.factor = None
    assert list(net.parameters()) == ["heads.keys.factor"] and not hasattr(net, "layers")


def test_a_buffer_is_saved_but_never_trained(hybridized, tmp_path):
    class Masked(od.Block):
        def __init__(self):
            self.weight = od.ones(2)
            self.register_buffer("mask", np.array([1, 0], np.float32))
            self.register_buffer("shift", None)

        def forward(self, x):
            return x * self.weight * self.mask + self.shift

    net = copy.deepcopy(Masked()).hybridize(hybridized).attach_grad()
    net.shift = od.zeros(2)
    net.mask = od.array([1.0, 2.0])
    with od.record():
        y = net(od.ones(2))
    y.backward()
    od.Trainer(net, "sgd", lr=1).step()
    net.save_parameters(tmp_path / "net")
    saved = {name: values(tensor) for name, tensor in od.load_tensors(tmp_path / "net").items()}
    assert saved == {"weight": [0, -1], "mask": [1, 2], "shift": [0, 0]}


def test_a_deferred_parameter_takes_its_shape_from_the_input(hybridized, counted):
    class Gain(od.Block):
        def __init__(self):
            self.defer_parameter("gain", (None,), "float32")

        def forward(self, x):
            return x * self.parameter("gain", lambda: [2.0] * x.shape[-1])

    net = copy.deepcopy(Gain().hybridize(hybridized))
    assert values(net(od.array([1.0, 2.0]))) == values(net(od.array([1.0, 2.0]))) == [2, 4]
    assert net.gain.shape == (2,) and counted("traces") == hybridized


def test_parameters_are_saved_and_loaded(tmp_path):
    path = tmp_path / "né t.safetensors"
    Outer(Scale([7.0])).save_parameters(path)
    net = Outer(Scale([0.0]))
    net.load_parameters(path)
    assert values(net.inner.factor) == [7]
    with pytest.raises(ValueError, match="inner.factor"):
        Scale([0.0]).load_parameters(path)
    with pytest.raises(FileNotFoundError):
        net.load_parameters(tmp_path / "missing")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_independent(clone, counted):
    net = Outer(od.blocks.nn.Dense(out_features=2)).hybridize()
    x = od.array([[1.0, 2.0, 3.0]])
    expected = values(net(x))
    twin = clone(net)
    net.inner.weight *= 0
    assert values(twin(x)) == expected != values(net(x))
    assert counted("traces") == 2


def test_an_exception_in_forward_keeps_its_type_and_traceback(hybridized):
    class Own(Exception):
        pass

    def fail(x):
        raise Own("mine")

    sequence = od.blocks.nn.Sequential()
    sequence.set_child("0", Lambda(fail))
    with pytest.raises(Own, match="mine") as caught:
        Outer(sequence).hybridize(hybridized)(od.array([1]))
    frames = [frame.name for frame in traceback.extract_tb(caught.value.__traceback__)]
    assert frames[-3:] == ["forward", "forward", "fail"]
    assert caught.value.__notes__ == ["in block Outer.inner.0"]


def test_endless_recursion_is_an_error():
    net = Lambda(lambda x: net(x))
    with pytest.raises((ValueError, RecursionError), match="nested|recursion"):
        net(1)


def test_hooks_see_and_replace():
    net, seen = Scale([2.0]), []
    with net.add_hook(
        before=lambda block, args, kwargs: seen.append((block, values(kwargs["x"]))),
        after=lambda block, args, kwargs, result: result + 1,
    ):
        assert values(net(x=od.array([3.0]))) == [7]
    assert values(net(od.array([3.0]))) == [6]
    assert seen == [(net, [3])]


def test_a_cycle_through_children_and_hooks_is_collected(hybridized):
    Scale(np.ones(1 << 16, np.float32)).hybridize(hybridized)(od.array([1.0]))  # scratch stays
    gc.collect()
    before = od.counters()["bytes_in_use"]
    net = od.blocks.nn.Sequential()
    net.set_child("0", Scale(np.ones(1 << 16, np.float32)))
    net.child("0").parent = lambda net=net: net
    net.add_hook(after=lambda *unused, net=net: None)
    net.hybridize(hybridized)(od.array([1.0]))
    gone = weakref.ref(net)
    del net
    gc.collect()
    assert gone() is None and od.counters()["bytes_in_use"] == before


def test_results_go_into_arrays(hybridized):
    out = np.zeros((2, 2), np.float32)
    Scale([2.0]).hybridize(hybridized).call_into(out[:, 0], od.array([1.0, 2.0]))
    assert out.tolist() == [[2, 0], [4, 0]]


def test_a_block_describes_itself():
    net = Outer(od.blocks.nn.Dense(out_features=2))
    assert repr(net) == "Outer(\n  inner: PluginBlock('nn.Dense', out_features=2)\n)"
    assert "float32 (1, 2)" in net.summary(od.array([[1.0]]))


def test_a_plugins_forward_cannot_be_replaced():
    with pytest.raises(TypeError, match="cannot replace"):
        type("Mine", (od.PluginBlock,), {"forward": lambda self, x: x})


def test_a_model_runs_on_numpy_arrays(models):
    model = od.load(models / "mnist/model.onnx")
    assert model.inputs == [("Input3", od.float32, (1, 1, 28, 28))]
    x = np.load(models / "mnist/inputs/Input3.npy")
    expected = np.load(models / "mnist/expected/Plus214_Output_0.npy")
    for result in (model(x), model(Input3=x), pickle.loads(pickle.dumps(model))(x)):
        np.testing.assert_allclose(result, expected, atol=1e-4 * abs(expected).max())
    with pytest.raises(ValueError, match='did you mean "Input3"'):
        model(Input=x)
    with pytest.raises(TypeError, match="float64"):
        model(x.astype(np.float64))


def test_forward_is_found_as_any_method_is():
    class Static(od.Block):
        @staticmethod
        def forward(x):
            return x + 1

    class Plain(od.Block):
        def forward(self, x):
            return x + 2

    patched = Plain()
    patched.forward = lambda x: x + 3
    assert [block(0) for block in (Static(), Plain(), patched)] == [1, 2, 3]


def test_a_weight_that_does_not_fit_is_an_error(hybridized):
    class Product(od.Block):
        def forward(self, a, b):
            return a @ b

    with pytest.raises(ValueError, match="the axes to multiply"):
        Product().hybridize(hybridized)(od.ones((2, 3)), od.ones((4, 5)))
