from racing.row import FASTEST_PEER, FROM_CPP, Case, Goal, Row, Target, with_nearby

BATCHES = [
    ("small samples", (64, 28, 28, 1), 1 / 2),
    ("small samples", (512, 28, 28, 1), 1 / 2),
    ("large samples", (64, 3, 224, 224), 1 / 1.5),
]

ROW = Row(
    "stack",
    [
        Case(
            f"{shape[0]} of {shape[1:]}",
            {"shape": shape},
            [Goal(group, [Target(FASTEST_PEER, limit)])],
            peers=("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX", "MXNet"),
            beside=(FROM_CPP, "one copy"),
            nearby=nearby,
        )
        for group, batch, limit in BATCHES
        for shape, nearby in with_nearby(batch)
    ],
    from_python=True,
)
