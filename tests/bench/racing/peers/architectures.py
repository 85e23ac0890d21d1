# mypy: disable-error-code="import-not-found,import-untyped"
"""Well-known networks with seeded random weights, spelled as PyTorch exports them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from racing.peers.work import Array, noise


class Edge(NamedTuple):
    name: str
    channels: int


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: Array | list[int] | float) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def random(self, *shape: int, bound: float = 0.1, mean: float = 0) -> str:
        return self.constant(mean + noise(shape, len(self.constants)) * bound)

    def op(self, kind: str, x: Edge, *more: Edge | str, channels: int = 0, **options: Any) -> Edge:
        inputs = [each if isinstance(each, str) else each.name for each in (x, *more)]
        name = f"e{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **options))
        return Edge(name, channels or x.channels)

    def activate(self, x: Edge, kind: str) -> Edge:
        if kind == "SiLU":
            return self.op("Mul", x, self.op("Sigmoid", x))
        if kind == "GELU":
            erf = self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2))))
            gated = self.op("Mul", x, self.op("Add", erf, self.constant(1.0)))
            return self.op("Mul", gated, self.constant(0.5))
        if kind == "ReLU6":
            return self.op("Clip", x, self.constant(0.0), self.constant(6.0))
        return self.op(kind, x) if kind else x

    def conv(
        self, x: Edge, filters: int, taps: int = 1, stride: int = 1, then: str = "", **more: int
    ) -> Edge:
        """`more` may have the groups, the padding, and the number of spatial axes."""
        groups, axes = more.get("groups", 1), more.get("axes", 2)
        shape = (filters, x.channels // groups, *[taps] * axes)
        gain = 6 if then else 3  # so that the activations keep their size
        weight = self.random(*shape, bound=math.sqrt(gain / math.prod(shape[1:])))
        window = {"strides": [stride] * axes, "pads": [more.get("padding", taps // 2)] * 2 * axes}
        y = self.op(
            "Conv", x, weight, self.random(filters), channels=filters, group=groups, **window
        )
        return self.activate(y, then)

    def depthwise(self, x: Edge, taps: int, stride: int = 1, then: str = "") -> Edge:
        return self.conv(x, x.channels, taps, stride, then, groups=x.channels)

    def dense(self, x: Edge, features: int, then: str = "") -> Edge:
        weight = self.random(x.channels, features, bound=math.sqrt(3 / x.channels))
        y = self.op("MatMul", x, weight, channels=features)
        return self.activate(self.op("Add", y, self.random(features)), then)

    def norm(self, x: Edge) -> Edge:
        affine = self.random(x.channels, mean=1), self.random(x.channels)
        return self.op("LayerNormalization", x, *affine, epsilon=1e-5)

    def concat(self, *parts: Edge) -> Edge:
        return self.op("Concat", *parts, channels=sum(part.channels for part in parts), axis=1)

    def doubled(self, x: Edge) -> Edge:
        scales = self.constant(np.array([1, 1, 2, 2], np.float32))
        rules: dict[str, Any] = {
            "coordinate_transformation_mode": "asymmetric",
            "nearest_mode": "floor",
        }
        return self.op("Resize", x, "", scales, mode="nearest", **rules)

    def pooled(self, x: Edge) -> Edge:
        return self.op("Flatten", self.op("GlobalAveragePool", x))

    def predictions(self, maps: list[Edge]) -> Edge:
        """The positions of all the maps, side by side."""
        rows = [self.op("Reshape", each, self.constant([1, each.channels, -1])) for each in maps]
        return self.op("Concat", *rows, axis=2)

    def inverted_residual(
        self, x: Edge, sizes: tuple[int, ...], activation: str, gates: tuple[str, str]
    ) -> Edge:
        taps, wide, filters, stride, squeezed = sizes
        y = self.conv(x, wide, then=activation) if wide != x.channels else x
        y = self.depthwise(y, taps, stride, activation)
        if squeezed:
            means = self.op("GlobalAveragePool", y)
            excited = self.conv(self.conv(means, squeezed, then=gates[0]), wide, then=gates[1])
            y = self.op("Mul", y, excited)
        y = self.conv(y, filters)
        return self.op("Add", y, x) if stride == 1 and filters == x.channels else y


# The taps, the expanded and the projected channels, the stride, and the squeezed channels.
MOBILENET_V3_LARGE = [
    (3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0), (5, 72, 40, 2, 24),
    (5, 120, 40, 1, 32), (5, 120, 40, 1, 32), (3, 240, 80, 2, 0), (3, 200, 80, 1, 0),
    (3, 184, 80, 1, 0), (3, 184, 80, 1, 0), (3, 480, 112, 1, 120), (3, 672, 112, 1, 168),
    (5, 672, 160, 2, 168), (5, 960, 160, 1, 240), (5, 960, 160, 1, 240),
]  # fmt: skip


def mobilenet_v3(net: Builder, x: Edge) -> Edge:
    x = net.conv(x, 16, 3, 2, "HardSwish")
    for i, sizes in enumerate(MOBILENET_V3_LARGE):
        x = net.inverted_residual(
            x, sizes, "Relu" if i < 6 else "HardSwish", ("Relu", "HardSigmoid")
        )
    x = net.pooled(net.conv(x, 960, then="HardSwish"))
    return net.dense(net.dense(x, 1280, "HardSwish"), 1000)


# The taps, the expansion, the channels, the stride, and the repeats.
EFFICIENTNET_B0 = [
    (3, 1, 16, 1, 1), (3, 6, 24, 2, 2), (5, 6, 40, 2, 2), (3, 6, 80, 2, 3), (5, 6, 112, 1, 3),
    (5, 6, 192, 2, 4), (3, 6, 320, 1, 1),
]  # fmt: skip


def efficientnet_b0(net: Builder, x: Edge) -> Edge:
    x = net.conv(x, 32, 3, 2, "SiLU")
    for taps, expansion, filters, stride, repeats in EFFICIENTNET_B0:
        for i in range(repeats):
            sizes = taps, expansion * x.channels, filters, 1 if i else stride, x.channels // 4
            x = net.inverted_residual(x, sizes, "SiLU", ("SiLU", "Sigmoid"))
    return net.dense(net.pooled(net.conv(x, 1280, then="SiLU")), 1000)


def yolo_v8n(net: Builder, x: Edge) -> Edge:
    def conv(x: Edge, filters: int, taps: int = 3, stride: int = 1) -> Edge:
        return net.conv(x, filters, taps, stride, "SiLU")

    def c2f(x: Edge, filters: int, repeats: int = 1, adds: bool = False) -> Edge:
        half = filters // 2
        both = conv(x, filters, 1)
        cuts = ([net.constant([i]) for i in (at, at + half, 1)] for at in (0, half))
        parts = [net.op("Slice", both, *cut, channels=half) for cut in cuts]
        for _ in range(repeats):
            y = conv(conv(parts[-1], half), half)
            parts.append(net.op("Add", parts[-1], y) if adds else y)
        return conv(net.concat(*parts), filters, 1)

    x = c2f(conv(conv(x, 16, stride=2), 32, stride=2), 32, 1, True)
    fine = c2f(conv(x, 64, stride=2), 64, 2, True)
    middle = c2f(conv(fine, 128, stride=2), 128, 2, True)
    pools = [conv(c2f(conv(middle, 256, stride=2), 256, 1, True), 128, 1)]
    for _ in range(3):
        pools.append(net.op("MaxPool", pools[-1], kernel_shape=[5, 5], pads=[2] * 4))
    coarse = conv(net.concat(*pools), 256, 1)
    middle = c2f(net.concat(net.doubled(coarse), middle), 128)
    fine = c2f(net.concat(net.doubled(middle), fine), 64)
    middle = c2f(net.concat(conv(fine, 64, stride=2), middle), 128)
    coarse = c2f(net.concat(conv(middle, 128, stride=2), coarse), 256)
    heads = [
        net.concat(*(net.conv(conv(conv(level, size), size), size) for size in (64, 80)))
        for level in (fine, middle, coarse)
    ]
    return net.predictions(heads)


def depthwise_detector(net: Builder, x: Edge) -> Edge:
    def separable(x: Edge, filters: int, stride: int = 1) -> Edge:
        return net.conv(net.depthwise(x, 3, stride, "ReLU6"), filters, then="ReLU6")

    x = separable(net.conv(x, 16, 3, 2, "ReLU6"), 16)
    x = separable(separable(x, 32, 2), 32)
    heads = []
    for _ in range(3):
        x = separable(separable(separable(x, 64, 2), 64), 64)
        heads.append(net.conv(net.depthwise(x, 3, then="ReLU6"), 16))
    return net.predictions(heads)


def convnext_tiny(net: Builder, x: Edge) -> Edge:
    def by_positions(x: Edge, work: Callable[[Edge], Edge]) -> Edge:
        y = work(net.op("Transpose", x, perm=[0, 2, 3, 1]))
        return net.op("Transpose", y, perm=[0, 3, 1, 2])

    def mix(x: Edge) -> Edge:
        y = net.dense(net.dense(net.norm(x), 4 * x.channels, "GELU"), x.channels)
        return net.op("Mul", y, net.random(x.channels, mean=0.3))

    x = by_positions(net.conv(x, 96, 4, 4, padding=0), net.norm)
    for channels, repeats in ((96, 3), (192, 3), (384, 9), (768, 3)):
        if channels != x.channels:
            x = net.conv(by_positions(x, net.norm), channels, 2, 2, padding=0)
        for _ in range(repeats):
            x = net.op("Add", x, by_positions(net.depthwise(x, 7), mix))
    return net.dense(net.norm(net.pooled(x)), 1000)


def resnet18(net: Builder, x: Edge) -> Edge:
    x = net.conv(x, 64, 7, 2, "Relu")
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for filters in 64, 64, 128, 128, 256, 256, 512, 512:
        stride = filters // x.channels
        y = net.conv(net.conv(x, filters, 3, stride, "Relu"), filters, 3)
        x = net.op("Relu", net.op("Add", y, x if stride == 1 else net.conv(x, filters, 1, stride)))
    return net.dense(net.pooled(x), 1000)


def whisper_tiny_encoder(net: Builder, x: Edge) -> Edge:
    features, heads, frames = 384, 6, 1500

    def split(x: Edge, *order: int) -> Edge:
        y = net.op("Reshape", x, net.constant([1, frames, heads, -1]))
        return net.op("Transpose", y, perm=order)

    x = net.conv(net.conv(x, features, 3, 1, "GELU", axes=1), features, 3, 2, "GELU", axes=1)
    x = net.op("Add", net.op("Transpose", x, perm=[0, 2, 1]), net.random(frames, features))
    for _ in range(4):
        y = net.norm(x)
        q = net.op("Mul", net.dense(y, features), net.constant((features / heads) ** -0.5))
        scores = net.op("MatMul", split(q, 0, 2, 1, 3), split(net.dense(y, features), 0, 2, 3, 1))
        y = net.op("MatMul", net.op("Softmax", scores), split(net.dense(y, features), 0, 2, 1, 3))
        y = net.op("Transpose", y, perm=[0, 2, 1, 3])
        y = net.op("Reshape", y, net.constant([1, frames, features]))
        x = net.op("Add", x, net.dense(y, features))
        x = net.op("Add", x, net.dense(net.dense(net.norm(x), 4 * features, "GELU"), features))
    return net.norm(x)


ARCHITECTURES = {
    build.__name__: (build, shape)
    for build, shape in (
        (mobilenet_v3, (1, 3, 224, 224)),
        (efficientnet_b0, (1, 3, 224, 224)),
        (yolo_v8n, (1, 3, 640, 640)),
        (depthwise_detector, (1, 3, 480, 640)),
        (convnext_tiny, (1, 3, 224, 224)),
        (resnet18, (1, 3, 224, 224)),
        (whisper_tiny_encoder, (1, 80, 3000)),
    )
}


def built_network(name: str) -> Any:
    build, shape = ARCHITECTURES[name]
    net = Builder()
    result = build(net, Edge("x", shape[1]))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)
    graph = helper.make_graph(net.nodes, name, [x], [y], net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
