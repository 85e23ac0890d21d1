from itertools import combinations

from racing.row import Case, Goal, Row, Target, with_nearby

PEERS = ("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX")
GOAL = Goal("each set of axes", [Target("one read", 2)], bounds={"error": 1e-6})

ROW = Row(
    "reduce",
    [
        Case(
            f"{shape} over {', '.join(map(str, axes))}",
            {"shape": shape, "axes": axes},
            [GOAL],
            peers=() if nearby else PEERS,
            nearby=nearby,
        )
        for shape, nearby in with_nearby((131072, 10, 10))
        for count in (1, 2, 3)
        for axes in combinations(range(3), count)
    ],
)
