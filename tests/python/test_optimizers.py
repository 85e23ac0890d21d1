"""The optimizers against PyTorch's."""

import numpy as np
import pytest

import opdock as od

torch = pytest.importorskip("torch")

PEERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


@pytest.mark.parametrize("disabled", ["", '"simd"'], ids=["kernel", "decomposition"])
@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-12), ("f4", 2e-6)])
@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ("sgd", {}),
        ("sgd", {"lr": 0.1, "weight_decay": 0.1}),
        ("sgd", {"lr": 0.1, "momentum": 0.9}),
        ("sgd", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.01, "nesterov": True}),
        ("adam", {}),
        ("adam", {"lr": 0.1, "beta1": 0.5, "beta2": 0.9, "eps": 1e-3, "weight_decay": 0.3}),
        ("adamw", {}),
        ("adamw", {"lr": 0.1, "beta1": 0.5, "beta2": 0.9, "eps": 1e-3, "weight_decay": 0.3}),
    ],
)
def test_steps_match_pytorch(policy, disabled, dtype, error, optimizer, settings):
    policy(f"[plugins]\ndisable = [{disabled}]")
    random = np.random.default_rng(0)
    start = {"large": random.normal(size=(301, 203)), "rare": random.normal(size=3)}
    net = od.Block()
    theirs = {}
    for name, values in start.items():
        setattr(net, name, od.array(values.astype(dtype)))
        theirs[name] = torch.tensor(values.astype(dtype), requires_grad=True)
    trainer = od.Trainer(net, optimizer, **settings)
    settings = dict(settings)
    if "beta1" in settings:
        settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
    peer = PEERS[optimizer](theirs.values(), **settings)

    for step in range(8):
        peer.zero_grad()
        for name in start if step % 3 == 1 else ["large"]:
            gradient = random.normal(size=start[name].shape).astype(dtype)
            getattr(net, name).grad = od.array(gradient)
            theirs[name].grad = torch.tensor(gradient)
        trainer.step()
        peer.step()
        trainer.lr *= 0.9
        peer.param_groups[0]["lr"] *= 0.9
    for name, expected in theirs.items():
        got = getattr(net, name).numpy()
        np.testing.assert_allclose(got, expected.detach().numpy(), rtol=error, atol=error)


def network():
    net = od.Block()
    net.body, net.head = od.nn.Dense(4, in_features=3), od.nn.Dense(2, in_features=4)
    return net


def gradients_of(net, step):
    random = np.random.default_rng(step)
    spread = 3 if step % 2 else 0.01  # only some steps are clipped
    shapes = {name: value.shape for name, value in net.parameters().items()}
    return {name: random.normal(0, spread, shape).astype("f4") for name, shape in shapes.items()}


def take_step(net, trainer):
    for name, gradient in gradients_of(net, trainer.steps).items():
        net.parameter(name).grad = od.array(gradient)
    trainer.step()


SETTINGS = {
    "lr": 0.1,
    "warmup_steps": 3,
    "cosine_steps": 6,
    "clip_norm": 5.0,
    "clip_value": 1.0,
    "groups": {"*.bias": {"weight_decay": 0}, "head": {"lr": 0.02}},
    "min_lr": 0.001,
    "weight_decay": 0.1,
}


@pytest.mark.parametrize("optimizer", PEERS)
def test_groups_clipping_and_schedules_match_pytorch(optimizer):
    net = network()
    theirs = {k: torch.tensor(v.numpy(), requires_grad=True) for k, v in net.parameters().items()}
    trainer = od.Trainer(net, optimizer, **SETTINGS)
    groups = [
        {"params": [theirs["body.weight"]]},
        {"params": [theirs["body.bias"], theirs["head.bias"]], "weight_decay": 0},
        {"params": [theirs["head.weight"]], "lr": 0.02},
    ]
    peer = PEERS[optimizer](groups, lr=0.1, weight_decay=0.1)
    schedules = torch.optim.lr_scheduler
    phases = [schedules.LinearLR(peer, 1 / 3, 1, 2), schedules.CosineAnnealingLR(peer, 6, 0.001)]
    schedule = schedules.SequentialLR(peer, phases, [3])
    for step in range(10):
        assert trainer.next_lr == pytest.approx(schedule.get_last_lr()[0])
        for name, gradient in gradients_of(net, step).items():
            theirs[name].grad = torch.tensor(gradient)
        length = torch.nn.utils.clip_grad_norm_(theirs.values(), 5.0)
        torch.nn.utils.clip_grad_value_(theirs.values(), 1.0)
        peer.step()
        schedule.step()
        take_step(net, trainer)
        assert trainer.gradient_norm == pytest.approx(length.item(), rel=1e-5)
    assert trainer.next_lr == 0.001
    for name, expected in theirs.items():
        np.testing.assert_allclose(net.parameter(name), expected.detach().numpy(), atol=2e-6)


@pytest.mark.parametrize("optimizer", PEERS)
def test_a_checkpoint_keeps_groups_and_schedules(optimizer, tmp_path):
    net, resumed = network(), network()
    trainer = od.Trainer(net, optimizer, **SETTINGS)
    if optimizer == "sgd":
        trainer.configure(groups={"head": {"momentum": 0.9}})
    for _ in range(4):
        take_step(net, trainer)
    trainer.save(tmp_path / "checkpoint")
    other = od.Trainer(resumed, optimizer)
    other.load(tmp_path / "checkpoint")
    assert (other.settings, other.next_lr) == (trainer.settings, trainer.next_lr)
    for _ in range(3):
        take_step(net, trainer)
        take_step(resumed, other)
    for name, expected in net.parameters().items():
        np.testing.assert_array_equal(resumed.parameter(name), expected)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"groups": {"haed.bias": {"lr": 1}}}, 'has no parameter; did you mean "head.bias"'),
        ({"groups": {"head": {"clip_norm": 1}}}, "of all gradients together"),
        ({"groups": {"head": {"rl": 1}}}, 'no setting "rl"'),
        ({"warmup_steps": 1.5}, "a count of steps"),
    ],
)
def test_wrong_settings_are_named(settings, words):
    net = network()
    with pytest.raises(ValueError, match=words):
        take_step(net, od.Trainer(net, "adam", **settings))
