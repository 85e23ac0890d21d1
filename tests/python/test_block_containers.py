"""The tensors and blocks in a block's lists, tuples and dicts are its parameters and children."""

import collections
import copy
import pickle

import pytest

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")
ONE = od.ones(1)
Pair = collections.namedtuple("Pair", "a b")


def leaves(value):
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif isinstance(value, od.Tensor | od.Block):
        yield value


class Sum(od.Block):
    def __init__(self, ws):
        self.ws = ws

    def forward(self, x):
        return sum(w(x) if callable(w) else w * x for w in leaves(self.ws))


def full(value):
    return od.full(1, float(value))


def listed(net):
    return {path: tensor.item() for path, tensor in net.parameters().items()}


def step(net, trainer=None):
    """Takes 1 from each weight."""
    with od.record():
        y = net(ONE)
    y.backward()
    (trainer or od.Trainer(net, "sgd", lr=1)).step()


@pytest.mark.parametrize(
    ("make", "paths"),
    [
        (lambda a, b: [a, b], "ws.0 ws.1"),
        (lambda a, b: (a, None, b), "ws.0 ws.2"),
        (Pair, "ws.0 ws.1"),
        (lambda a, b: {"a": a, "n": 3, "b.c": b}, "ws.a ws.b_c"),
        (lambda a, b: collections.OrderedDict({7: a, "7": b}), "ws.7 ws.7_"),
        (lambda a, b: [{"k": (a,)}, ([], [b])], "ws.0.k.0 ws.1.1.0"),
        (lambda a, b: [a, Sum([b])], "ws.0 ws.1.ws.0"),
    ],
)
def test_they_are_trained_saved_and_copied(make, paths, hybridized, counted, tmp_path):
    given = full(3), full(5)
    net = Sum(make(*given)).hybridize(hybridized)
    assert type(net.ws) is type(make(*given))
    step(net)
    step(net)
    assert listed(net) == dict(zip(paths.split(), [1, 3], strict=True))
    assert net(ONE).item() == 4
    assert counted("traces") == 3 * hybridized  # recorded, its backward, and not recorded
    assert [tensor.item() for tensor in given] == [3, 5]

    net.save_parameters(tmp_path / "net")
    other = Sum(make(full(0), full(0))).hybridize(hybridized)
    assert other(ONE).item() == 0
    other.load_parameters(tmp_path / "net")
    for twin in other, copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        step(twin)
        assert (twin(ONE).item(), net(ONE).item()) == (2, 4)


def test_later_changes_are_followed(hybridized):
    net = Sum([]).hybridize(hybridized)
    trainer = od.Trainer(net, "sgd", lr=1)
    net.ws.append(full(3))
    net.ws += [full(5)]
    step(net, trainer)
    old = net.ws[0]
    net.ws[0] = full(10)
    net.ws.append(Sum({}))
    net.ws[2].ws["k"] = full(20)
    step(net, trainer)
    assert listed(net) == {"ws.0": 9, "ws.1": 3, "ws.2.ws.k": 19} and old.item() == 2
    del net.ws[0]
    assert listed(net) == {"ws.0": 3, "ws.1.ws.k": 19} and net(ONE).item() == 22
    net.ws = None
    assert listed(net) == {}


def test_the_container_stays_the_users_own(hybridized):
    ws = []
    net = Sum(ws).hybridize(hybridized)
    assert net(ONE) == 0
    ws += [full(1)] * 2
    assert listed(net) == {"ws.0": 1, "ws.1": 1} and net.ws is ws
    ws[0][0] = 5
    ws[1] += 1
    assert net(ONE).item() == 7
    net.set_parameter("ws.1", full(4))
    assert od.concat(ws).tolist() == [5, 4]
    with pytest.raises(ValueError, match="change its list"):
        net.set_parameter("ws.1", None)


def test_a_mode_stays_with_its_item():
    net = Sum([full(3), full(5)]).freeze("ws.0")
    net.ws.reverse()
    step(net)
    assert listed(net) == {"ws.0": 4, "ws.1": 3}
    net.ws = [full(7), full(7)]
    step(net)
    assert listed(net) == {"ws.0": 6, "ws.1": 7}


def test_items_and_whole_containers_can_be_tied():
    first = Sum([])
    first.ws.append(full(5))
    first.plain = first.ws[0]
    net = Sum([first, Sum(first.ws), Sum([first.ws[0]]), None])
    for each in copy.deepcopy(net), net:
        step(each)
        assert set(listed(each).values()) == {2} and len(listed(each)) == 4


def test_a_forward_may_write_to_an_item(hybridized, counted):
    class Total(od.Block):
        def __init__(self):
            self.state = {"total": od.zeros(1)}

        def forward(self, x):
            self.state["total"] += x
            return self.state["total"] * 2

    net = Total().hybridize(hybridized)
    assert [net(ONE).item() for _ in range(3)] == [2, 4, 6]
    assert listed(net) == {"state.total": 3} and counted("traces") == hybridized


def test_what_a_forward_puts_away_is_no_parameter_unless_it_makes_the_block():
    class Lazy(od.Block):
        def __init__(self):
            self.outputs = []

        def forward(self, x):
            if not self.outputs:
                self.inner = Sum([full(3)])
            self.outputs.append(self.inner(x))
            return self.outputs[-1]

    net = Lazy()
    step(net)
    assert listed(net) == listed(copy.deepcopy(net)) == {"inner.ws.0": 2}


def test_a_list_may_refer_to_children_to_parents_and_to_itself():
    net = Sum([full(1)])
    net.inner = Sum([full(2)])
    net.order = [("first", net.inner)]
    net.order.append(net.order)
    net.inner.context = {"parent": net, "depth": 1}
    for each in net, copy.deepcopy(net):
        assert listed(each) == {"ws.0": 1, "inner.ws.0": 2}
        assert list(each.children()) == ["inner"]


def test_a_sequential_may_hold_tensors_too():
    net = od.nn.Sequential(od.nn.ReLU())
    net.extras = [full(2)]
    assert (net(ONE).item(), len(net), listed(net)) == (1, 1, {"extras.0": 2})


def test_files_without_any_of_them_still_load(tmp_path):
    old, net = Sum(None), Sum([full(3), full(5)])
    old.scale, net.scale = full(9), full(0)
    old.save_parameters(tmp_path / "parameters")
    od.Trainer(old, "sgd").save(tmp_path / "checkpoint")
    net.load_parameters(tmp_path / "parameters")
    assert listed(net) == {"scale": 9, "ws.0": 3, "ws.1": 5}
    net.scale = full(0)
    od.Trainer(net, "sgd").load(tmp_path / "checkpoint")
    assert listed(net) == {"scale": 9, "ws.0": 3, "ws.1": 5}
    with pytest.raises(ValueError, match="missing: .*ws.1"):
        net.set_parameters({"scale": ONE, "ws.0": ONE})


def test_a_pickle_that_has_them_as_plain_attributes_still_loads():
    net = Sum.__new__(Sum)
    state = {"children": {}, "parameters": {}, "deferred": [], "modes": {}, "hybridized": True}
    net.__setstate__(state | {"attributes": {"ws": (full(3), [full(5)])}})
    step(net)
    assert listed(net) == {"ws.0": 2, "ws.1.0": 4}
