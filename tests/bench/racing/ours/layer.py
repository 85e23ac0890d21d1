# mypy: disable-error-code="import-not-found,misc"
"""A small attention layer, as a user would write it, whose cache grows on each call."""

from collections.abc import Sequence
from typing import Any

import opdock as od

HEADS, SIZE = 4, 32


class Attention(od.Block):
    def __init__(self) -> None:
        super().__init__()
        self.mix, self.out = od.nn.Dense(3 * HEADS * SIZE), od.nn.Dense(HEADS * SIZE)

    def forward(self, x: Any, keys: Any, values: Any) -> Any:
        mixed = self.mix(x).reshape(3, HEADS, 1, SIZE)
        keys, values = od.concat([keys, mixed[1]], axis=1), od.concat([values, mixed[2]], axis=1)
        weights = od.softmax(mixed[0] @ od.transpose(keys, (0, 2, 1)) / SIZE**0.5)
        return self.out((weights @ values).reshape(1, -1)), keys, values


class Layer:
    """It keeps its own cache. `mode` is "hybridized" or "eager"."""

    def __init__(self, mode: str) -> None:
        self.shapes: dict[str, Any] = {"x": (1, HEADS * SIZE)}
        self.outputs = ["y"]
        self.block = Attention().hybridize(mode == "hybridized")
        self.cache = [od.zeros((HEADS, 0, SIZE))] * 2

    def __call__(self, feed: dict[str, Any]) -> Sequence[Any]:
        y, *self.cache = self.block(feed["x"], *self.cache)
        return [y]
