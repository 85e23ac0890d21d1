"""A hybridized block takes every call that an eager one does: tensors, numbers, lists and None."""

from typing import Any

import opdock as od


class Add(od.Block):
    def forward(self, first: Any, second: Any = None) -> Any:
        return first[0] + first[1] if second is None else first + second


a, b = od.array([1.0, 2.0]), od.array([10.0, 20.0])
calls = {
    "add(a, 2.0)": ((a, 2.0), [3, 4]),
    "add(a, b)": ((a, b), [11, 22]),
    "add([a, b], None)": (([a, b], None), [11, 22]),
}

add = Add()
add.hybridize()
for _ in range(2):
    for call, (arguments, expected) in calls.items():
        result = add(*arguments).numpy().tolist()
        assert result == expected
        print(f"{call:18}= {result!s:14}traces so far: {od.counters()['traces']}")
assert od.counters()["traces"] == len(calls)

# The host's spaces mix freely, and give results on `cpu`.
result = add(a.to(device="cpu_shared"), b)
assert str(result.device) == "cpu"
print(f"cpu_shared with cpu gives {result.device}")
