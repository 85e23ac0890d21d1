from racing.row import FASTEST_PEER, Case, Goal, Row, Shape, Target, with_nearby

LIMITS = {"nChw8c": 1 / 30, "nchw": 1 / 20}
BOUNDS = {"reorders": 0, "peak storage in results": 4}


def case(sizes: Shape, nearby: bool) -> Case:
    batch, channels, dilation = sizes
    goals = [
        Goal(layout, [Target(FASTEST_PEER, limit)], f"opdock/{layout}", layout, BOUNDS)
        for layout, limit in LIMITS.items()
    ]
    for layout, limit in () if nearby else LIMITS.items():
        name = f"{layout}, 10 times the history"
        target = Target(FASTEST_PEER, 1.5 * limit)
        goals.append(Goal(name, [target], f"long/{layout}", name, BOUNDS, once=True))
    return Case(
        f"{(batch, channels, 1, 2 * dilation + 1)}",
        {"batch": (batch,), "channels": (channels,), "dilation": (dilation,)},
        goals,
        peers=("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX", "MXNet"),
        beside=("peak FMA",),
        nearby=nearby,
    )


ROW = Row("ring", [case(*sizes) for sizes in with_nearby((32, 512, 512))])
