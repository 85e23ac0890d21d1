from itertools import product

from racing.row import Case, Goal, Row, Shape, Target, with_nearby

LAYOUTS = ("nChw8c", "nchw")
FLOOR = "peak FMA"
LIMIT = 1.4
BOUNDS = {"reorders": 0, "peak storage in results": 4}


def case(sizes: Shape, nearby: bool) -> Case:
    batch, channels, dilation = sizes
    goals = []
    for layout, mode in product(LAYOUTS, ("", " hybridized")):
        name = layout + mode
        goals.append(Goal(name, [Target(FLOOR, LIMIT)], f"opdock{mode}/{layout}", name, BOUNDS))
    for layout, mode in () if nearby else product(LAYOUTS, ("", " hybridized")):
        group = "10 times the history"
        target = Target(FLOOR, 1.5 * LIMIT)
        detail = f"{layout}{mode}, {group}"
        goals.append(Goal(group, [target], f"long{mode}/{layout}", detail, BOUNDS, once=True))
    return Case(
        f"{(batch, channels, 1, 2 * dilation + 1)}",
        {"batch": (batch,), "channels": (channels,), "dilation": (dilation,)},
        goals,
        peers=("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX", "MXNet"),
        nearby=nearby,
    )


ROW = Row("ring", [case(*sizes) for sizes in with_nearby((32, 512, 512))], from_python=True)
