"""What it costs to call a block: this one returns its input."""

import timeit

import opdock as od

CALLS = 100_000


class PlainClass:
    def __call__(self, x: od.Tensor) -> od.Tensor:
        return self.forward(x)

    def forward(self, x: od.Tensor) -> od.Tensor:
        return x


class Identity(od.Block):
    def forward(self, x: od.Tensor) -> od.Tensor:
        return x


x = od.array([1.0, 2.0, 3.0])
hybridized = Identity()
hybridized.hybridize()

for name, block in ("plain class", PlainClass()), ("eager", Identity()), ("hybridized", hybridized):
    assert block(x).numpy().tolist() == [1, 2, 3]
    seconds = min(timeit.repeat("block(x)", number=CALLS, globals={"block": block, "x": x}))
    print(f"{name:12}{1e9 * seconds / CALLS:4.0f} ns a call")
