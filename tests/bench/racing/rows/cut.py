import math

from racing.row import Case, Goal, Row, Shape, Target, with_nearby

MIB = 1 << 20
LAYOUTS = ("nchw", "nhwc", "nChw8c", "nChw16c")
COPIES = {
    "slice": [f"slice in {layout}" for layout in LAYOUTS],
    "concat": [f"concat in {layout}" for layout in LAYOUTS],
    "reorder": [
        *(f"nchw to {layout}" for layout in LAYOUTS[1:]),
        *(f"{layout} to nchw" for layout in LAYOUTS[1:]),
        "nhwc to nChw8c",
        "nChw8c to nChw16c",
        "nChw16c to nhwc",
    ],
}


def case(shape: Shape, nearby: bool = False) -> Case:
    size = 4 * math.prod(shape)
    goals = []
    for group, names in COPIES.items():
        for name in names:
            targets = [Target(f"memcpy/{name}", 1.5)] if size >= MIB else []
            if "nchw" not in name:
                targets.append(Target(f"through plain/{name}", 1))
            if targets:
                goals.append(Goal(group, targets, f"opdock/{name}", name))
    for layout in LAYOUTS if size == 64 * MIB else ():
        name = f"view in {layout}"
        goals.append(Goal("view", [Target(f"a small view/{name}", 1.25)], f"opdock/{name}", name))
    amount = f"{size / MIB:.3g} MiB" if size >= MIB else f"{size >> 10} KiB"
    return Case(f"{shape}, {amount}", {"shape": shape}, goals, nearby=nearby)


SHAPES = [(1, 64, 4, 4), (1, 64, 64, 64), (1, 67, 64, 64), (16, 64, 128, 128), (16, 61, 128, 128)]

ROW = Row("cut", [*map(case, SHAPES), *(case(*near) for near in with_nearby((4, 96, 56, 56))[1:])])
