from itertools import product

from racing.row import FASTEST_PEER, Case, Goal, Row, Shape, Target, with_nearby

LIMITS = {"nChw8c": 1 / 30, "nchw": 1 / 20}
BOUNDS = {"reorders": 0, "peak storage in results": 4}


def case(sizes: Shape, nearby: bool) -> Case:
    batch, channels, dilation = sizes
    goals = []
    for (layout, limit), mode in product(LIMITS.items(), ("", " hybridized")):
        name = layout + mode
        target = Target(FASTEST_PEER, limit)
        goals.append(Goal(name, [target], f"opdock{mode}/{layout}", name, BOUNDS))
    for (layout, limit), mode in () if nearby else product(LIMITS.items(), ("", " hybridized")):
        group = "10 times the history"
        target = Target(FASTEST_PEER, 1.5 * limit)
        detail = f"{layout}{mode}, {group}"
        goals.append(Goal(group, [target], f"long{mode}/{layout}", detail, BOUNDS, once=True))
    return Case(
        f"{(batch, channels, 1, 2 * dilation + 1)}",
        {"batch": (batch,), "channels": (channels,), "dilation": (dilation,)},
        goals,
        peers=("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX", "MXNet"),
        beside=("peak FMA",),
        nearby=nearby,
    )


ROW = Row("ring", [case(*sizes) for sizes in with_nearby((32, 512, 512))], from_python=True)
