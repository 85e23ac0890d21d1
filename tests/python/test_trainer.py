"""The trainer and its checkpoints."""

import numpy as np
import pytest

import opdock as od
from opdock import nn

OPTIMIZERS = [
    ("sgd", {"lr": 0.1}),
    ("sgd", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.01, "nesterov": True}),
    ("adamw", {"lr": 0.01}),
]
each_optimizer = pytest.mark.parametrize(("optimizer", "settings"), OPTIMIZERS)

X = np.random.default_rng(0).normal(size=(32, 12)).astype("f4")
LABELS = X[:, :3].argmax(1)


def mlp(seed=0, hybridized=False, hidden=40):
    od.seed(seed)
    net = nn.Sequential(nn.Dense(hidden), nn.ReLU(), nn.Dropout(0.25), nn.Dense(3))
    return net.hybridize(hybridized)


def backward(net):
    with od.record():
        loss = od.cross_entropy(net(od.array(X)), LABELS)
    loss.backward()
    return float(loss)


def train(net, trainer, steps):
    losses = []
    for _ in range(steps):
        losses.append(backward(net))
        trainer.step()
    return losses


def bits(net):
    return {name: value.numpy().tobytes() for name, value in net.parameters().items()}


@each_optimizer
def test_it_learns_with_parameters_that_were_deferred(optimizer, settings, hybridized):
    net = mlp(hybridized=hybridized)
    trainer = od.Trainer(net, optimizer, **settings)
    losses = train(net, trainer, 60)
    assert losses[-1] < losses[0] / 2
    assert trainer.steps == 60


@each_optimizer
def test_a_step_allocates_and_copies_nothing(optimizer, settings, hybridized):
    net = mlp(hybridized=hybridized)
    trainer = od.Trainer(net, optimizer, **settings)
    train(net, trainer, 2)
    traces = od.counters()["traces"]
    for rate in (0.01, 0.02):
        backward(net)
        trainer.lr = rate
        before = od.counters()
        trainer.step()
        risen = {name: count - before[name] for name, count in od.counters().items()}
        assert [risen[name] for name in ("allocations", "bytes_copied", "dispatches")] == [0, 0, 0]
        assert risen["calls.simd"] == 4
    assert od.counters()["traces"] == traces


def test_dropout_draws_the_same_numbers_eagerly_and_hybridized():
    runs = []
    for hybridized in (False, True):
        net = mlp(hybridized=hybridized)
        runs.append(train(net, od.Trainer(net, "sgd", lr=0.1), 10))
    np.testing.assert_allclose(*runs, rtol=1e-5)


def test_a_handle_to_a_parameter_keeps_its_values():
    net = mlp()
    trainer = od.Trainer(net, "sgd", lr=0.1)
    backward(net)
    held = net.parameters()["0.weight"]
    values, gradient = held.numpy(), held.grad.numpy()
    trainer.step()
    np.testing.assert_array_equal(held.numpy(), values)
    np.testing.assert_allclose(net[0].weight.numpy(), values - 0.1 * gradient, atol=1e-7)
    train(net, trainer, 1)


class Tied(od.Block):
    def __init__(self):
        super().__init__()
        self.first = nn.Dense(12, in_features=12, bias=False)
        self.second = nn.Dense(12, in_features=12, bias=False)
        self.second.weight = self.first.weight
        self.third = self.first.weight
        self.again = self.first

    def forward(self, x):
        return self.again(self.second(self.first(x)) @ self.third)


def test_tied_parameters_are_updated_once_and_stay_tied(hybridized, tmp_path):
    net = Tied().hybridize(hybridized)
    trainer = od.Trainer(net, "sgd", lr=0.1)
    for step in range(4):
        backward(net)
        expected = net.third.numpy() - 0.1 * net.third.grad.numpy()
        allocations = od.counters()["allocations"]
        trainer.step()
        assert step == 0 or od.counters()["allocations"] == allocations
        np.testing.assert_allclose(net.first.weight.numpy(), expected, atol=1e-7)
        assert len(set(bits(net).values())) == 1
        if step == 1:
            trainer.save(tmp_path / "tied")
            trainer.load(tmp_path / "tied")


def test_two_names_in_one_block_stay_tied():
    net = od.Block()
    net.a = od.ones(2)
    net.b = net.a
    trainer = od.Trainer(net, "sgd", lr=0.25)
    for expected in (0.5, 0):
        with od.record():
            y = net.a + net.b
        y.backward()
        trainer.step()
        assert net.a.tolist() == net.b.tolist() == [expected] * 2


def test_frozen_parameters_stay_and_can_be_thawed(hybridized):
    net = mlp(hybridized=hybridized)
    net.freeze("0")
    trainer = od.Trainer(net, "adamw", lr=0.01, weight_decay=0)
    train(net, trainer, 1)
    before = bits(net)
    train(net, trainer, 2)
    assert [name for name in before if before[name] != bits(net)[name]] == ["3.weight", "3.bias"]
    net.attach_grad("0")
    weight = net[0].weight.numpy()
    train(net, trainer, 1)
    # Its own first step moves an element by the learning rate.
    assert np.abs(net[0].weight.numpy() - weight).max() == pytest.approx(0.01, rel=1e-3)


def test_a_step_without_gradients_is_an_error():
    net = mlp()
    trainer = od.Trainer(net, "sgd")
    train(net, trainer, 1)
    with pytest.raises(ValueError, match=r"no parameter of .* has a gradient"):
        trainer.step()
    assert trainer.steps == 1


def test_16_bit_parameters_have_float32_moments(tmp_path):
    net = od.Block()
    net.weight = od.ones(5, dtype="float16")
    trainer = od.Trainer(net, "adamw", lr=0.25, weight_decay=0)
    net.weight.grad = od.full(5, 1e-4, dtype="float16")
    trainer.step()
    np.testing.assert_allclose(net.weight.numpy(), np.full(5, 0.75, "f2"))
    trainer.save(tmp_path / "half")
    assert od.load_tensors(tmp_path / "half")["variance/weight"].dtype == od.float32


def test_wrong_settings_are_named_and_change_nothing():
    net = mlp()
    with pytest.raises(ValueError, match='no setting "momentun"; did you mean "momentum"'):
        od.Trainer(net, "sgd", momentun=0.9)
    with pytest.raises(ValueError, match='no optimizer "adamww"; did you mean "adamw"'):
        od.Trainer(net, "adamww")
    with pytest.raises(ValueError, match="nesterov needs a momentum"):
        od.Trainer(net, "sgd", nesterov=True)
    trainer = od.Trainer(net, "adamw", lr=0.5)
    with pytest.raises(ValueError, match=r"beta2 is 1.0+, but must be at least 0 and less than 1"):
        trainer.configure(lr=0.1, beta2=1)
    with pytest.raises(ValueError, match="lr is nan, but must be finite"):
        trainer.lr = float("nan")
    with pytest.raises(TypeError, match="lr: expected a float"):
        trainer.lr = "fast"
    with pytest.raises(AttributeError):
        trainer.learning_rate = 0.1
    assert trainer.lr == 0.5


@each_optimizer
def test_a_checkpoint_resumes_to_the_same_bits(optimizer, settings, hybridized, tmp_path):
    net = mlp(hybridized=hybridized)
    trainer = od.Trainer(net, optimizer, **settings)
    train(net, trainer, 3)
    trainer.lr /= 3
    trainer.save(tmp_path / "checkpoint", {"note": "first", "epoch": od.array(7)})
    losses = train(net, trainer, 4)

    fresh = mlp(seed=1, hybridized=hybridized)
    resumed = od.Trainer(fresh, optimizer)
    extra = resumed.load(tmp_path / "checkpoint")
    assert (extra["note"], int(extra["epoch"]), len(extra)) == ("first", 7, 2)
    assert (resumed.steps, resumed.settings) == (3, trainer.settings)
    assert train(fresh, resumed, 4) == losses
    assert bits(fresh) == bits(net)
    assert [file.name for file in tmp_path.iterdir()] == ["checkpoint"]


def edited(change):
    def damage(path):
        entries = od.load_tensors(path)
        change(entries)
        od.save_tensors(path, entries)

    return damage


def saved_by(net, optimizer):
    def damage(path):
        net(od.array(X))
        od.Trainer(net, optimizer).save(path)

    return damage


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "but .* follow the header"),
        (edited(lambda file: file.pop("opdock.checkpoint")), "not a trainer's checkpoint"),
        (edited(lambda file: file.update({"opdock.checkpoint": "2"})), "has version 2"),
        (edited(lambda file: file.update({"opdock.trainer": "{}"})), '"optimizer"'),
        (edited(lambda file: file.pop("mean/3.bias")), '"mean/3.bias"'),
        (edited(lambda file: file.update({"mean/3.bias": od.zeros(4)})), "does not fit its param"),
        (edited(lambda file: file.update({"parameter/4.bias": od.zeros(4)})), "extra: 4.bias"),
        (saved_by(mlp(), "sgd"), "its optimizer is sgd, but this trainer's is adamw"),
        (saved_by(mlp(hidden=41), "adamw"), r"misshapen: 0.weight is float32 \(41, 12\)"),
    ],
)
def test_a_bad_checkpoint_is_named_and_changes_nothing(damage, cause, tmp_path):
    path = tmp_path / "checkpoint"
    other = mlp(seed=1)
    trainer = od.Trainer(other, "adamw", lr=0.5)
    train(other, trainer, 1)
    trainer.save(path)
    damage(path)
    runs = []
    for loads in (False, True):
        net = mlp()
        trainer = od.Trainer(net, "adamw")
        train(net, trainer, 2)
        if loads:
            with pytest.raises(Exception, match=f"(?s)checkpoint.*{cause}"):
                trainer.load(path)
        runs.append((train(net, trainer, 2), bits(net), trainer.steps))
    assert runs[0] == runs[1]


def test_a_step_that_runs_out_of_memory_can_be_completed(policy):
    net = od.Block()
    net.small, net.large = od.ones(4), od.ones(1 << 22)
    net.small.grad, net.large.grad = od.ones(4), od.ones(1 << 22)
    trainer = od.Trainer(net, "sgd", lr=0.5, momentum=0.9)
    policy(f"memory.limit_megabytes = {(od.counters()['bytes_in_use'] >> 20) + 2}")
    with pytest.raises(MemoryError):
        trainer.step()
    policy("")
    trainer.step()
    assert (net.small[0].item(), net.large[0].item(), trainer.steps) == (0.5, 0.5, 1)
