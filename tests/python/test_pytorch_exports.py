"""Small models of many kinds, from both of PyTorch's exporters, against ONNX Runtime."""

import warnings

import numpy as np
import onnxruntime as ort
import pytest

import opdock as od

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def conv(channels, filters, size=3, **options):
    return nn.Conv2d(channels, filters, size, padding=size // 2, **options)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = nn.Sequential(conv(3, 16), nn.InstanceNorm2d(16, affine=True), nn.LeakyReLU())
        self.middle = nn.Sequential(nn.MaxPool2d(2), conv(16, 24), nn.GroupNorm(4, 24), nn.SiLU())
        self.bottom = nn.Sequential(
            conv(24, 32, stride=2), nn.ReLU(), nn.ConvTranspose2d(32, 24, 2, 2)
        )
        self.up = nn.Sequential(conv(48, 16), nn.Upsample(scale_factor=2, mode="bilinear"))
        self.head = conv(32, 2, 1)

    def forward(self, x):
        top = self.top(x)
        middle = self.middle(top)
        up = self.up(torch.cat([middle, self.bottom(middle)], 1))
        return self.head(torch.cat([top, up], 1)).softmax(1)


class MobileNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16, stride=2), nn.BatchNorm2d(16), nn.Hardswish())
        self.expand = nn.Sequential(conv(16, 48, 1), nn.ReLU6(), conv(48, 48, 5, groups=48))
        self.excite = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), conv(48, 12, 1), nn.ReLU(), conv(12, 48, 1), nn.Hardsigmoid()
        )
        self.project = conv(48, 16, 1)
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        wide = self.expand(x)
        return self.head((x + self.project(wide * self.excite(wide))).mean((2, 3)))


class Detector(nn.Module):
    """A feature pyramid, boxes on a grid, and the best few of them."""

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = conv(3, 16, stride=2), conv(16, 16, stride=2)
        self.head = conv(16, 7)

    def forward(self, x):
        fine = F.silu(self.fine(x))
        coarse = F.mish(self.coarse(fine))
        y = self.head(fine + F.interpolate(coarse, size=fine.shape[2:], mode="nearest"))
        rows, columns = torch.meshgrid(*(torch.arange(n) for n in y.shape[2:]), indexing="ij")
        centers, sizes, classes = y.split([2, 2, 3], 1)
        boxes = torch.cat([centers.sigmoid() + torch.stack([columns, rows]), sizes.exp()], 1)
        scores, best = classes.sigmoid().amax(1).flatten(1).topk(5)
        return boxes.flatten(2).transpose(1, 2).gather(1, best[..., None].expand(-1, -1, 4)), scores


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(100, 24)
        self.lstm = nn.LSTM(24, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.head = nn.Linear(40, 9)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0]).log_softmax(-1)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(100, 64), nn.Embedding(64, 64)
        self.norm, self.last_norm = nn.LayerNorm(64), nn.LayerNorm(64)
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.mlp = nn.Sequential(
            nn.LayerNorm(64), nn.Linear(64, 128), nn.GELU("tanh"), nn.Linear(128, 64)
        )

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.tokens(tokens) + self.places(torch.arange(length))
        parts = self.qkv(self.norm(x)).split(64, -1)
        heads = (part.view(batch, length, 4, 16).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, 64))
        return self.last_norm(x + self.mlp(x)) @ self.tokens.weight.T


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 64, 4, 4)
        self.token = nn.Parameter(torch.randn(1, 1, 64))
        self.places = nn.Parameter(torch.randn(1, 64, 5, 5))
        self.norm = nn.LayerNorm(64)
        self.qkv, self.out = nn.Linear(64, 192), nn.Linear(64, 64)
        self.mlp = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 64))

    def forward(self, x):
        x = self.patches(x)
        x = x + F.interpolate(self.places, size=x.shape[2:], mode="bicubic")
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4).unbind()
        mixed = (q @ k.transpose(-2, -1) * 32**-0.5).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return F.normalize((x + self.mlp(x))[:, 0], dim=-1)


def images(random):
    shapes = (2, 3, 16, 24), (3, 3, 36, 20)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def sentences(random):
    return [random.integers(0, 100, shape) for shape in ((2, 9), (3, 31))]


def export(module, x, path, exporter):
    axes = (0, 2, 3) if x.ndim == 4 else (0, 1)
    if exporter == "dynamo":
        shapes = ({axis: torch.export.Dim.AUTO for axis in axes},)
        options = dict(dynamo=True, dynamic_shapes=shapes, verbose=False)
    else:
        names = {"x": {axis: f"axis{axis}" for axis in axes}}
        options = dict(dynamo=False, dynamic_axes=names, opset_version=exporter)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.from_numpy(x),), path, input_names=["x"], **options)


MODELS = {UNet: images, MobileNet: images, Detector: images, Vit: images}
MODELS |= {Tagger: sentences, Gpt: sentences}


# At opset 14 the older exporter spells out layer norm and GELU.
@pytest.mark.parametrize("exporter", [14, 20, "dynamo"])
@pytest.mark.parametrize("kind", MODELS, ids=lambda kind: kind.__name__)
def test_it_matches_onnx_runtime_at_two_sizes(kind, exporter, tmp_path):
    torch.manual_seed(0)
    inputs = MODELS[kind](np.random.default_rng(0))
    path = tmp_path / "model.onnx"
    export(kind().eval(), inputs[0], path, exporter)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options)
    model = od.load(path)
    for x in inputs:
        # A model that fell back to eager calls would warn.
        with warnings.catch_warnings(action="error"):
            results = model(od.array(x))
        results = results if isinstance(results, tuple) else (results,)
        for y, expected in zip(results, session.run(None, {"x": x}), strict=True):
            tolerance = 2e-5 * abs(expected).max()
            np.testing.assert_allclose(y.numpy(), expected, 0, tolerance, strict=True)
