# mypy: disable-error-code="import-not-found,import-untyped,misc"
"""Five kinds of model in PyTorch, with the calls that are made of them.

Usage: networks.py FOLDER [--small]. For each it writes NAME/model.onnx, and the inputs of each call
as NAME/N.safetensors. A decoder's cache is not among them: it is fed back.
"""

import json
import math
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import tiny_decoder
import torch
from torch import nn
from torch.nn import functional

SMALL = "--small" in sys.argv
Inputs = dict[str, Any]


def convolution(channels: int, filters: int, size: int, stride: int = 1, groups: int = 1) -> Any:
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters))


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(convolution(channels, width, 1), nn.ReLU()),
            *(convolution(width, width, 3, stride), nn.ReLU(), convolution(width, 4 * width, 1)),
        )
        is_same = channels == 4 * width
        self.shortcut = nn.Identity() if is_same else convolution(channels, 4 * width, 1, stride)

    def forward(self, x: Any) -> Any:
        return torch.relu(self.body(x) + self.shortcut(x))


def classifier(layers: list[Any], channels: int) -> Any:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10 if SMALL else 1000)
    return nn.Sequential(*layers, *head)


def resnet() -> Any:
    channels = width = 2 if SMALL else 64
    layers = [convolution(3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage, depth in enumerate((2, 2) if SMALL else (3, 4, 6, 3)):
        for i in range(depth):
            layers.append(Bottleneck(channels, width << stage, 2 if stage and not i else 1))
            channels = 4 * width << stage
    return classifier(layers, channels)


class InvertedResidual(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        wide = 4 * channels
        self.body = nn.Sequential(
            *(convolution(channels, wide, 1), nn.Hardswish()),
            *(convolution(wide, wide, 3, stride, wide), nn.ReLU6()),
        )
        self.excite = nn.Sequential(
            *(nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, channels, 1), nn.ReLU()),
            *(nn.Conv2d(channels, wide, 1), nn.Hardsigmoid()),
        )
        self.project = convolution(wide, filters, 1)
        self.adds = stride == 1 and filters == channels

    def forward(self, x: Any) -> Any:
        y = self.body(x)
        y = self.project(y * self.excite(y))
        return x + y if self.adds else y


def mobilenet() -> Any:
    channels = 4 if SMALL else 16
    layers = [convolution(3, channels, 3, 2), nn.Hardswish()]
    for filters in (6, 6) if SMALL else (24, 24, 40, 40, 40, 80, 80, 80, 80, 160, 160, 160):
        layers.append(InvertedResidual(channels, filters, 1 if filters == channels else 2))
        channels = filters
    return classifier(layers, channels)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.size = heads, width // heads
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mix = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Any, hiding: Any) -> Any:
        q, k, v = (
            part(x).view(*x.shape[:2], self.heads, self.size).transpose(1, 2)
            for part in (self.q, self.k, self.v)
        )
        weights = torch.softmax(q @ k.transpose(2, 3) / math.sqrt(self.size) + hiding, -1)
        x = self.first(x + self.out((weights @ v).transpose(1, 2).flatten(2)))
        return self.second(x + self.mix(x))


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        width, heads, layers = (16, 2, 2) if SMALL else (384, 12, 6)
        self.words, self.places = nn.Embedding(96, width), nn.Embedding(512, width)
        self.layers = nn.ModuleList(EncoderLayer(width, heads) for _ in range(layers))

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        x = self.words(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        hiding = (1.0 - attention_mask[:, None, None, :]) * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, hiding)
        return x


class Voice(nn.Module):
    """As Piper's: durations from a piecewise curve, a path from those, and a vocoder."""

    def __init__(self) -> None:
        super().__init__()
        width = 8 if SMALL else 192
        self.words = nn.Embedding(96, width)
        self.encoder = EncoderLayer(width, 2)
        self.timing, self.gates = nn.Conv1d(width, 5, 3), nn.Conv1d(width, 2 * width, 5, padding=2)
        self.vocoder = nn.Sequential(
            *(nn.ConvTranspose1d(width, width // 2, 8, 4, 2), nn.LeakyReLU(0.1)),
            *(nn.Conv1d(width // 2, width // 2, 3, padding=3, dilation=3), nn.LeakyReLU(0.1)),
            *(nn.ConvTranspose1d(width // 2, 1, 8, 4, 2), nn.Tanh()),
        )

    def durations(self, x: Any) -> Any:
        numbers = self.timing(functional.pad(x, (1, 1))).transpose(1, 2)
        where, widths = numbers[..., 0], numbers[..., 1:]
        is_inside = where > 0
        knots = torch.cumsum(torch.softmax(widths[is_inside, :], -1), -1)
        piece = (torch.tanh(where[is_inside])[:, None] >= knots).sum(-1, keepdim=True).clamp(max=3)
        lengths = torch.zeros_like(where)
        lengths[is_inside] = knots.gather(-1, piece)[:, 0]
        return torch.ceil(2.3 * lengths + 0.5)

    def forward(self, input_ids: Any) -> Any:
        x = self.encoder(self.words(input_ids), 0).transpose(1, 2)
        ends = torch.cumsum(self.durations(x), -1)
        frames = torch.arange(ends.max().long())
        is_before = (frames < ends[..., None]).float()
        path = is_before - functional.pad(is_before, (0, 0, 1, 0))[:, :-1]
        first, second = self.gates(x @ path).chunk(2, 1)
        return self.vocoder(torch.flip(torch.tanh(first) * torch.sigmoid(second), [1]))


def decoder() -> Any:
    if not SMALL:  # as SmolLM2-135M has them, but for its vocabulary
        vars(tiny_decoder).update(HEADS=9, KEY_HEADS=3, SIZE=64, WIDTH=576, LAYERS=30)
    return tiny_decoder.Decoder()


def pictures() -> list[Inputs]:
    sides = (32, 34, 36, 33, 40, 35, 32) if SMALL else (200, 208, 216, 201, 232, 240, 224)
    return [{"x": torch.rand(1, 3, side, side)} for side in sides]


def sentences() -> list[Inputs]:
    lengths = (8, 9, 11, 10, 17, 12, 14) if SMALL else (40, 50, 60, 70, 90, 100, 128)
    return [{"input_ids": torch.randint(96, (1, length))} for length in lengths]


def masked_sentences() -> list[Inputs]:
    return [each | {"attention_mask": (each["input_ids"] > 9).long()} for each in sentences()]


def conversation() -> list[Inputs]:
    calls, known = [], 0
    for count in (12 if SMALL else 128, *[1] * 6):
        tokens, positions = torch.randint(96, (1, count)), torch.arange(known, known + count)
        known += count
        mask = torch.ones((1, known), dtype=torch.int64)
        calls.append({"input_ids": tokens, "attention_mask": mask, "position_ids": positions[None]})
    return calls


class Network(NamedTuple):
    make: Callable[[], Any]
    calls: Callable[[], list[Inputs]]

    def model(self) -> Any:
        """Its weights repeat, so that the files of the whole networks compress well."""
        torch.manual_seed(0)
        model = self.make().eval().requires_grad_(False)
        for weight in model.parameters():
            flat = weight.view(-1)
            flat.copy_(flat[:1021].repeat(len(flat) // 1021 + 1)[: len(flat)])
        return model


NETWORKS = {
    "resnet": Network(resnet, pictures),
    "mobilenet": Network(mobilenet, pictures),
    "minilm": Network(MiniLM, masked_sentences),
    "decoder": Network(decoder, conversation),
    "voice": Network(Voice, sentences),
}


def save_inputs(path: Path, inputs: Inputs) -> None:
    entries, contents = {}, b""
    for name, tensor in inputs.items():
        start, contents = len(contents), contents + tensor.numpy().tobytes()
        dtype = "F32" if tensor.is_floating_point() else "I64"
        entries[name] = {
            "dtype": dtype,
            "shape": tensor.shape,
            "data_offsets": (start, len(contents)),
        }
    header = json.dumps(entries).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + contents)


def export(model: Any, example: Inputs, path: Path) -> None:
    if isinstance(model, tiny_decoder.Decoder):
        tiny_decoder.export(path, model)
        return
    open_axes = {2: "height", 3: "width"} if "x" in example else {1: "length"}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(example.values()),
            path,
            input_names=list(example),
            dynamic_axes=dict.fromkeys(example, open_axes),
            opset_version=15,
            dynamo=False,
        )


def main() -> None:
    for name, network in NETWORKS.items():
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True)
        model, calls = network.model(), network.calls()
        export(model, calls[0], folder / "model.onnx")
        for number, inputs in enumerate(calls):
            save_inputs(folder / f"{number}.safetensors", inputs)


if __name__ == "__main__":
    main()
