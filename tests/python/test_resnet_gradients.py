"""A small residual network in training, against PyTorch's."""

import numpy as np
import pytest

import opdock as od
from opdock import nn

STAGES = ((16, 16, 1), (16, 32, 2), (32, 36, 2))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


class Residual(od.Block):
    def __init__(self, main, shortcut):
        super().__init__()
        self.main, self.shortcut = main, shortcut

    def forward(self, x):
        return od.relu(self.main(x) + self.shortcut(x))


def ours():
    def layer(filters, size, stride):
        return nn.Conv2d(
            filters, size, stride=stride, padding=size // 2, bias=False
        ), nn.BatchNorm()

    blocks = [
        Residual(
            nn.Sequential(*layer(filters, 3, stride), nn.ReLU(), *layer(filters, 3, 1)),
            nn.Sequential(*layer(filters, 1, stride)) if stride > 1 else nn.Identity(),
        )
        for _, filters, stride in STAGES
    ]
    stem = *layer(16, 7, 2), nn.ReLU(), nn.MaxPool(3, stride=2, padding=1)
    return nn.Sequential(*stem, *blocks, nn.GlobalAvgPool(), nn.Flatten(), nn.Dense(10))


def theirs(torch):
    t = torch.nn

    class TorchResidual(t.Module):
        def __init__(self, main, shortcut):
            super().__init__()
            self.main, self.shortcut = main, shortcut

        def forward(self, x):
            return torch.relu(self.main(x) + self.shortcut(x))

    def layer(channels, filters, size, stride):
        return t.Conv2d(channels, filters, size, stride, size // 2, bias=False), t.BatchNorm2d(
            filters
        )

    torch.manual_seed(0)
    blocks = [
        TorchResidual(
            t.Sequential(
                *layer(channels, filters, 3, stride), t.ReLU(), *layer(filters, filters, 3, 1)
            ),
            t.Sequential(*layer(channels, filters, 1, stride)) if stride > 1 else t.Identity(),
        )
        for channels, filters, stride in STAGES
    ]
    stem = *layer(3, 16, 7, 2), t.ReLU(), t.MaxPool2d(3, 2, 1)
    return t.Sequential(*stem, *blocks, t.AdaptiveAvgPool2d(1), t.Flatten(), t.Linear(36, 10))


@pytest.mark.parametrize("training", [True, False], ids=["batch statistics", "running statistics"])
def test_gradients_and_statistics_are_pytorchs(torch, training, hybridized):
    net, peer = ours(), theirs(torch)
    net.set_parameters({name: value.numpy().copy() for name, value in peer.state_dict().items()})
    net.hybridize(hybridized)
    peer.double().train(training)
    random = np.random.default_rng(0)
    for _ in range(2):
        images = random.standard_normal((4, 3, 40, 44), dtype=np.float32)
        upstream = random.standard_normal((4, 10), dtype=np.float32)
        x, peer_x = od.array(images), torch.from_numpy(images).double().requires_grad_()
        x.attach_grad()
        with od.record(training=training):
            y = net(x)
        y.backward(od.array(upstream))
        peer.zero_grad()
        peer(peer_x).backward(torch.from_numpy(upstream).double())

        pairs = {"x": (x.grad, peer_x.grad)}
        pairs |= {name: (net.parameter(name).grad, p.grad) for name, p in peer.named_parameters()}
        pairs |= {name: (net.parameter(name), value) for name, value in peer.named_buffers()}
        for name, (found, expected) in pairs.items():
            right = expected.numpy()
            np.testing.assert_allclose(
                found.numpy(), right, 0, 1e-4 * abs(right).max(), err_msg=name
            )
