"""The optimizers against PyTorch's."""

import numpy as np
import pytest

import opdock as od

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("disabled", ["", '"simd"'], ids=["kernel", "decomposition"])
@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-12), ("f4", 2e-6)])
@pytest.mark.parametrize(
    ("optimizer", "settings"),
    [
        ("sgd", {}),
        ("sgd", {"lr": 0.1, "weight_decay": 0.1}),
        ("sgd", {"lr": 0.1, "momentum": 0.9}),
        ("sgd", {"lr": 0.1, "momentum": 0.8, "weight_decay": 0.01, "nesterov": True}),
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
    kind = torch.optim.SGD if optimizer == "sgd" else torch.optim.AdamW
    peer = kind(theirs.values(), **settings)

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
