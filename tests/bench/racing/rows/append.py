from racing.row import FASTEST_PEER, FROM_CPP, Case, Goal, Row, Target, with_nearby

ROW = Row(
    "append",
    [
        Case(
            f"to {shape}",
            {"shape": shape},
            [Goal("row by row", [Target(FASTEST_PEER, 1 / 30)])],
            peers=("PyTorch", "ONNX Runtime", "NumPy"),
            beside=(FROM_CPP, "one copy"),
            nearby=nearby,
        )
        for shape, nearby in with_nearby((1, 8, 4096, 64))
    ],
    from_python=True,
)
