"""The tape, attached tensors and parameters, and the planned backward."""

import copy
import gc
import threading
import warnings

import numpy as np
import pytest

import opdock as od


class Lambda(od.Block):
    def __init__(self, function, **parameters):
        self.function = function
        for name, value in parameters.items():
            setattr(self, name, value)

    def forward(self, *args):
        return self.function(self, *args)


def attached(values, mode="replace"):
    x = od.array(values, dtype="float32")
    x.attach_grad(mode)
    return x


def grew(name, work):
    before = od.counters()[name]
    work()
    return od.counters()[name] - before


def test_each_backward_replaces_or_accumulates():
    x, total = attached([1, 2]), attached([1, 2], "accumulate")
    assert x.grad is None
    for _ in range(3):
        with od.record():
            y = x * x + total * 2
        y.backward()
    assert x.grad.tolist() == [2, 4]
    assert total.grad.tolist() == [6, 6]
    total.grad = None
    assert total.grad is None


def test_only_recorded_calls_are_tracked():
    x = attached([1.0])
    assert not (x * 2).is_tracked and not x.reshape(1).is_tracked
    with od.record():
        assert od.is_recording() and od.is_training()
        assert (x * 2).is_tracked and not (x > 0).is_tracked and not x.detach().is_tracked
        with od.pause():
            assert not (x * 2).is_tracked and od.is_training()
    assert not od.is_recording() and not od.is_training()
    assert x.detach().storage_id == x.storage_id


def test_grad_computes_just_what_is_asked():
    a, b, unused = attached([2.0]), attached([3.0]), attached([1.0, 1.0])
    with od.record():
        middle = a * b
        y = middle * middle
    of_middle, of_a, of_unused = od.grad(y, [middle, a, unused], keep_record=True)
    assert (of_middle.item(), of_a.item(), of_unused.tolist()) == (12, 36, [0, 0])
    assert od.grad(y, b, np.array([2], np.float32)).item() == 48
    assert a.grad is None and b.grad is None


def test_grad_sees_that_one_result_follows_from_another(hybridized):
    def features_and_score(self, x):
        features = od.relu(x * 2)
        return features, od.sum(features * features), x + 1

    block, x = Lambda(features_and_score).hybridize(hybridized), attached([1, -1, 3])
    with od.record():
        features, score, apart = block(x)
        loss = score + od.sum(features)
    (of_score,) = od.grad(score, [features], keep_record=True)
    assert of_score.tolist() == [4, 0, 12]
    found = od.grad(loss, [features, x, apart, score])
    assert [each.tolist() for each in found] == [[5, 1, 13], [10, 0, 26], [0, 0, 0], 1]


def test_a_gradient_that_passes_through_is_shared(hybridized):
    net = Lambda(lambda self, a, b: a + b).hybridize(hybridized)
    a, b, dy = attached(np.zeros((64, 10))), attached([0.0]), od.ones((64, 10))
    with od.record():
        y = net(a, b)
    assert grew("bytes_copied", lambda: y.backward(dy)) == 0
    assert a.grad.storage_id == dy.storage_id
    assert b.grad.tolist() == [640]


def test_a_gradient_has_its_tensors_layout_and_dtype(hybridized):
    x = od.ones((2, 16, 3, 3), dtype="float16").to(layout="nChw8c")
    x.attach_grad()
    with od.record():
        y = Lambda(lambda self, x: x.to(layout="nhwc") * od.ones(1)).hybridize(hybridized)(x)
    y.backward(np.full((2, 16, 3, 3), 2, np.float32))
    assert (x.grad.layout, x.grad.dtype) == ("nChw8c", od.float16)
    assert (x.grad.numpy() == 2).all()


def test_mistakes_are_named():
    x = attached([1, 2, 3])
    with pytest.raises(ValueError, match=r"backward: output 0, float32 \(3\).* has no record"):
        (x * 2).backward()
    with od.record():
        y = x * x
    with pytest.raises(ValueError, match=r"upstream gradient 0 has shape \(2\), but must have \(3"):
        y.backward(od.ones(2))
    with pytest.raises(ValueError, match="grad: input 0.* is not tracked"):
        od.grad(y, od.ones(3))
    y.backward()
    with pytest.raises(ValueError, match="freed what multiply saved"):
        y.backward()
    with pytest.raises(TypeError, match="only floats have gradients"):
        od.arange(3).attach_grad()
    with pytest.raises(ValueError, match="mode 'add'"):
        x.attach_grad("add")
    with od.record(), pytest.raises(ValueError, match="cannot be recorded"):
        od.exp(x, out=np.zeros(3, np.float32))


def test_later_writes_do_not_reach_what_was_saved(hybridized):
    net = Lambda(lambda self, w, x: w * x).hybridize(hybridized)
    w, own, outside = attached([1.0]), od.array([3.0]), np.array([5.0], np.float32)
    with od.record():
        y = net(w, own) + net(w, od.from_dlpack(outside))
    own += 1
    outside += 1
    y.backward()
    assert w.grad.item() == 8


def test_updates_are_recorded(hybridized):
    def forward(self, x):
        y = x * 2
        y += x
        y *= y
        y[0] = x[1]
        y[y > 50] = 0
        return y

    x = attached([1, 2, 3])
    with od.record():
        y = Lambda(forward).hybridize(hybridized)(x)
    y.backward()
    assert x.grad.tolist() == [0, 37, 0]


def test_an_update_outside_a_record_stays_attached():
    w = attached([4.0, 4.0])
    storage = w.storage_id
    for _ in range(2):
        with od.record():
            loss = w * w
        loss.backward()
        w -= 0.25 * w.grad
    assert w.tolist() == [1, 1] and w.storage_id == storage
    w[w > 0] = 3
    other = +w
    w += 1
    with od.record():
        y = w * 2 + other * 5
    y.backward()
    assert (w.grad.tolist(), other.grad.tolist()) == ([2, 2], [5, 5])


def test_a_tape_of_a_million_steps_is_run_and_freed():
    x = attached([1.0])
    one = od.ones(1)
    with od.record():
        y = x
        for _ in range(1_000_000):
            y = y + one
    y.backward()
    assert x.grad.item() == 1
    del y


def test_a_tape_goes_with_its_tensors(hybridized):
    net = Lambda(lambda self, x: od.exp(od.exp(x)).sum()).hybridize(hybridized)
    x = attached(np.zeros(1 << 16))

    def record():
        with od.record():
            return net(x)

    record()
    gc.collect()
    start = od.counters()["bytes_in_use"]
    y = record()
    assert od.counters()["bytes_in_use"] >= start + 2 * x.nbytes
    del y
    assert od.counters()["bytes_in_use"] == start


def test_threads_accumulate_into_one_gradient(hybridized):
    net = Lambda(lambda self, x: self.w * x, w=od.ones(1 << 16)).hybridize(hybridized)
    net.attach_grad(mode="accumulate")

    def work():
        for _ in range(50):
            with od.record():
                y = net(od.ones(1))
            y.backward()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (net.w.grad.numpy() == 200).all()


def test_parameters_are_attached_until_frozen(hybridized):
    net = Lambda(lambda self, x: self.a * self.b * x, a=od.array([2.0]), b=od.array([3.0]))
    net.hybridize(hybridized)

    def step():
        with od.record():
            y = net(od.array([5.0]))
        y.backward()

    step()
    assert (net.a.grad.item(), net.b.grad.item()) == (15, 10)
    net.freeze("b")
    net.b = od.array([4.0])
    step()
    assert net.a.grad.item() == 20 and net.b.grad is None
    assert not copy.deepcopy(net).b.is_tracked
    net.attach_grad("a", "never").attach_grad()
    step()
    assert net.a.grad is None and net.b.grad.item() == 10
    net.a.attach_grad()
    step()
    assert net.a.grad.item() == 20
    with pytest.raises(ValueError, match='no parameter "c"'):
        net.freeze("c")


def test_tied_parameters_share_a_gradient(hybridized):
    net = Lambda(lambda self, x: self.a * x + self.b * 10, a=od.ones(1)).hybridize(hybridized)
    net.b = net.a
    net.set_parameters({"a": [2.0], "b": [2.0]})
    with od.record():
        y = net(od.ones(1))
    y.backward()
    assert net.a.grad.item() == net.b.grad.item() == 11


def test_a_head_that_the_loss_leaves_out_gets_no_gradient(hybridized):
    class Heads(od.Block):
        def __init__(self):
            self.used, self.unused = od.array([1.0]), od.array([2.0])

        def forward(self, x):
            return x * self.used, x * self.unused

    net = Heads().hybridize(hybridized)
    for _ in range(2):
        with od.record():
            first, _second = net(od.array([3.0]))
        first.backward()
        assert net.used.grad.tolist() == [3] and net.unused.grad is None


def test_training_traces_forward_and_backward_once():
    net = Lambda(lambda self, x: od.tanh(x * self.w).sum(), w=od.array([0.5, -0.5]))
    twin = copy.deepcopy(net)
    net.hybridize()

    def train(block):
        for _ in range(5):
            with od.record():
                loss = block(od.array([1.0, 2.0]))
            loss.backward()
            block.w -= 0.1 * block.w.grad

    assert grew("traces", lambda: train(net)) == 2
    train(twin)
    np.testing.assert_allclose(net.w.numpy(), twin.w.numpy(), rtol=1e-6)
    np.testing.assert_allclose(net(od.ones(2)).numpy(), twin(od.ones(2)).numpy(), rtol=1e-6)


def test_what_needs_gradients_is_part_of_the_signature():
    net = Lambda(lambda self, a, b: (a * b, a.detach() + 1, a, b)).hybridize()
    for wants_a, wants_b in [(True, False), (False, True), (True, True), (False, False)]:
        a = attached([2.0], "replace" if wants_a else "none")
        b = attached([3.0], "replace" if wants_b else "none")
        with od.record():
            results = net(a, b)
        assert [y.is_tracked for y in results] == [wants_a or wants_b, False, wants_a, wants_b]
        if wants_a or wants_b:
            od.backward([y for y in results if y.is_tracked])
        assert (a.grad and a.grad.item()) == (4 if wants_a else None)
        assert (b.grad and b.grad.item()) == (3 if wants_b else None)


@pytest.mark.parametrize("cause", ["reads", "keeps", "neither an argument", "starts a record"])
def test_an_abandoned_trace_leaves_a_whole_tape(cause):
    captured, kept = attached([7.0]), []

    def forward(self, x):
        with od.record() if cause == "starts a record" else warnings.catch_warnings():
            y = od.exp(x * 0) * x * self.w
            if cause == "reads":
                y.item()
            if cause == "keeps":
                kept.append(y)
            return y * y * (captured if cause == "neither an argument" else 7)

    net = Lambda(forward, w=od.array([3.0])).hybridize()
    with pytest.warns(RuntimeWarning, match=cause):
        for _ in range(2):
            x = attached([2.0])
            with od.pause() if cause == "starts a record" else od.record():
                y = net(x)
            y.backward()
            assert (x.grad.item(), net.w.grad.item()) == (252, 168)


def test_a_forward_that_sets_its_parameters_is_planned():
    def forward(self, x):
        self.calls += 1
        self.total = self.total + x
        return self.total * self.calls

    net = Lambda(forward, calls=od.array([0]), total=od.zeros(1)).freeze().hybridize()
    results = []
    assert grew("traces", lambda: results.extend(net(od.ones(1)).item() for _ in range(4))) == 1
    assert results == [1, 4, 9, 16]
    assert net.calls.item() == 4
