from racing.row import Case, Goal, Row, Target, with_nearby

PEERS = ("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX", "MXNet")

ROW = Row(
    "broadcast",
    [
        Case(
            f"{shape} + (1)",
            {"shape": shape},
            [Goal("forward", [Target("streaming add", 1.25)])],
            peers=() if nearby else PEERS,
            nearby=nearby,
        )
        for shape, nearby in with_nearby((131072, 10, 10))
    ],
)
