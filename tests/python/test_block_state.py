"""A hybridized block gives eager's results, whatever happens to the Python state that it holds."""

import collections
import dataclasses
import functools
import gc
import itertools
import logging
import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")
ONE = od.ones(1)


class Holder(od.Block):
    """Adds `read(self)` to its input."""

    def __init__(self, read, **attributes):
        self.read = read
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return x + self.read(self)


def results(net, count=4):
    return [net(ONE).item() - 1 for _ in range(count)]


def run(source):
    """A function of `self` that runs the statements, and gives the last."""
    statements, _, last = source.rpartition("; ")
    scope = {"od": od, "np": np}
    exec(f"def read(self): {statements or 'pass'}; return {last}", scope)
    return scope["read"]


@dataclasses.dataclass
class Config:
    scale: float = 0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 0

    def get(self):
        return self.scale


PLACES = {
    "self.held": lambda: 0,
    "self.held.scale": Config,
    "self.held .scale": Slotted,
    "self.held.inner.scale": lambda: SimpleNamespace(inner=SimpleNamespace(scale=0)),
    "self.held['k']": lambda: {"k": 0},
    "self.held[0]": lambda: [0],
    "self.held[0]['a'][1].scale": lambda: ({"a": [None, Config()]},),
    "self.held['new']": collections.Counter,
    "self.held[-1]": lambda: collections.deque([0]),
    "self.held[1]": lambda: bytearray(2),
    "self.held['a'][1]": lambda: {"a": np.zeros(2, np.float32)},
    "self.held.a[1, 0]": lambda: SimpleNamespace(a=np.zeros((3, 4), np.int64)[::2].T),
    "self.held.kind.scale": lambda: SimpleNamespace(kind=type("Settings", (), {"scale": 0})),
    "vars(self)['held']": lambda: 0,
}

WRAPPERS = {
    "itself": lambda block: block,
    "in a Sequential": od.nn.Sequential,
    "in a Python block": lambda block: Holder(lambda self: self.inner(ONE) - 1, inner=block),
    "not a child": lambda block: Holder(lambda self: block(ONE) - 1),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("place", PLACES)
def test_a_change_to_what_a_block_holds_shows(place, wrap, counted):
    block = Holder(run(place), held=PLACES[place]())
    net = wrap(block).hybridize()
    assert results(net) == [0] * 4
    run(f"{place} = 2; None")(block)
    assert results(net) == [2] * 4
    assert counted("traces") == 2


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize("place", PLACES)
def test_a_forward_that_changes_what_it_holds_runs_eagerly(place, wrap, counted):
    net = wrap(Holder(run(f"{place} += 1; {place}"), held=PLACES[place]())).hybridize()
    with pytest.warns(RuntimeWarning, match="its forward changes") as caught:
        assert results(net, 6) == [1, 2, 3, 4, 5, 6]
    assert (len(caught), counted("traces")) == (1, 2)


@pytest.mark.parametrize(
    ("source", "make"),
    [
        ("self.held.append(0); len(self.held)", list),
        ("self.held.add(len(self.held)); len(self.held)", set),
        ("next(self.held)", itertools.count),
        ("next(self.held)", lambda: iter(range(9))),
        ("next(self.held)", lambda: (n * n for n in range(9))),
        ("self.held.random()", lambda: random.Random(0)),
        ("self.held.random()", lambda: np.random.default_rng(0)),
        ("self.held.rand()", lambda: np.random.RandomState(0)),
        ("self.held()", lambda: functools.partial(list.pop, [1, 2, 3, 4, 5])),
        ("self.held.t += 1; self.held.t", lambda: SimpleNamespace(t=od.zeros(1))),
        ("self.held.n = self.held.n + 1; self.held.n", lambda: Holder(None, n=0)),
    ],
)
def test_any_kind_of_state_gives_eagers_results(source, make):
    expected = results(Holder(run(source), held=make()), 5)
    with pytest.warns(RuntimeWarning, match="runs eagerly"):
        assert results(Holder(run(source), held=make()).hybridize(), 5) == expected


def test_class_attributes_slots_and_bound_methods_are_watched():
    class Net(od.Block):
        __slots__ = ("slot",)
        shared = 0

        def forward(self, x):
            return x + self.shared + self.slot[0] + self.get() + self.config.scale

    class Defaults:
        scale = 0

    net, slotted = Net().hybridize(), Slotted()
    net.slot, net.get, net.config = [0], slotted.get, Defaults()
    seen = results(net, 1)
    for target, name in (Net, "shared"), (slotted, "scale"), (Defaults, "scale"):
        setattr(target, name, 1)
        seen += results(net, 1)
    net.slot[0] = 1
    seen += results(net, 1)
    net.slot = [2]
    assert seen + results(net, 1) == [0, 1, 2, 3, 4, 5]


def test_a_function_may_close_over_what_the_block_holds():
    config = Config()
    net = Holder(lambda self: config.scale, config=config).hybridize()
    assert results(net, 1) == [0]
    net.config.scale = 2
    assert results(net, 1) == [2]


def test_a_tensor_or_a_whole_array_in_an_object_is_watched():
    held = SimpleNamespace(tensor=od.zeros(1), array=np.zeros(1, np.float32))
    net = Holder(lambda self: self.held.tensor + self.held.array, held=held).hybridize()
    seen = results(net, 2)
    held.tensor[0] = 1
    seen += results(net, 1)
    held.array += 1
    out = np.zeros(1, np.float32)
    net.call_into(out, ONE)
    assert [*seen, out[0] - 1] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "source",
    [
        "self.cache.setdefault('k', 2)",
        "self.cache.setdefault('k', od.full(1, 2.0))",
        "self.shape = (1000 + len(self.cache), 0.5); 2",
        "self.late = getattr(self, 'late', None) or od.nn.ReLU(); self.late(ONE * 2)",
        "self.log.debug('called'); 2",
    ],
)
def test_a_forward_that_only_fills_a_cache_ends_up_planned(source, counted):
    read = run(source.replace("ONE", "od.ones(1)"))
    runs = []
    net = Holder(
        lambda self: (runs.append(0), read(self))[1], cache={}, log=logging.getLogger(__name__)
    ).hybridize()
    assert results(net, 6) == [2] * 6
    assert counted("traces") == len(runs) <= 2 and net.parameters() == {}


def test_a_cache_may_have_an_entry_for_each_shape(counted):
    class Positions(od.Block):
        def __init__(self):
            self.tables = {}

        def forward(self, x):
            return x + self.tables.setdefault(len(x), od.arange(len(x)))

    net = Positions().hybridize()
    for _ in range(3):
        before = counted("traces")
        assert [net(od.ones(n)).sum().item() for n in (1, 2, 3)] == [1, 3, 6]
    assert counted("traces") == before


def test_a_mode_that_counts_does_not_cost_the_other_its_plan(counted):
    def read(self):
        if od.is_training():
            self.steps += 1
        return 2

    net = Holder(read, steps=0).hybridize()
    with pytest.warns(RuntimeWarning, match="its forward changes"):
        for _ in range(10):
            with od.training():
                net(ONE)
            net(ONE)
    assert net.steps == 10 and counted("traces") <= 4


def test_what_forward_does_not_use_may_change_or_be_large(counted):
    net = Holder(lambda self: 2, history=[], data={"x": np.zeros(1 << 21)}).hybridize()
    for _ in range(3):
        net.history.append(results(net))
    assert counted("traces") == 1


def test_too_much_to_check_runs_eagerly():
    net = Holder(lambda self: self.data["x"][0], data={"x": np.zeros(1 << 21)}).hybridize()
    with pytest.warns(RuntimeWarning, match='"data" holds too much'):
        assert results(net) == [0] * 4
    net.data["x"][0] = 2
    assert results(net) == [2] * 4


def test_state_that_keeps_changing_runs_eagerly_until_it_settles(counted):
    runs = []
    net = Holder(lambda self: (runs.append(0), self.config.scale)[1], config=Config()).hybridize()
    with pytest.warns(RuntimeWarning, match="keeps changing"):
        for net.config.scale in range(200):
            assert results(net, 1) == [net.config.scale]
    assert counted("traces") < 40
    results(net, 1100)
    runs.clear()
    assert results(net) == [199] * 4 and not runs


def test_a_hybridized_child_sees_what_was_changed_earlier_in_the_call():
    def count(self):
        self.config.scale += 1
        return 0

    config = Config()
    reader = Holder(lambda self: self.config.scale, config=config).hybridize()
    assert results(od.nn.Sequential(Holder(count, config=config), reader)) == [1, 2, 3, 4]
    with reader.add_hook(before=lambda block, args, kwargs: count(block)):
        assert results(reader) == [5, 6, 7, 8]
    parent = Holder(run("self.inner.n += 1; self.inner(od.zeros(1))"))
    parent.inner = Holder(lambda self: self.n, n=0).hybridize()
    assert results(parent) == [1, 2, 3, 4]


def test_invalidate_is_for_what_a_block_does_not_hold():
    outside = [0]
    inner = Holder(lambda self: outside[0])
    net = od.nn.Sequential(inner).hybridize()
    assert results(net, 1) == [0]
    outside[0] = 2
    inner.invalidate()
    assert results(net, 1) == [2]


def test_a_trace_of_one_call_may_change_its_block():
    net = Holder(run("self.n += 1; 2"), n=0)
    for _ in range(3):
        assert [node["op"] for node in net.trace(ONE)["nodes"]] == ["add"]


def test_watching_keeps_no_block_alive():
    plain = Holder(lambda self: self.config.scale, config=Config()).hybridize()
    cyclic = Holder(lambda self: len(vars(self.config)), config=Config()).hybridize()
    cyclic.config.owner = cyclic
    assert results(plain, 1) + results(cyclic, 1) == [0, 2]
    gone = weakref.ref(plain), weakref.ref(cyclic)
    del plain, cyclic
    assert gone[0]() is None
    gc.collect()
    assert gone[1]() is None
