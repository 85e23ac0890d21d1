from racing.row import FASTEST_PEER, Case, Goal, Row, Target, with_nearby

ROW = Row(
    "mlp",
    [
        Case(
            f"{'-'.join(map(str, shape[1:]))}, batch {shape[0]}",
            {"shape": shape},
            [Goal("SGD step", [Target(FASTEST_PEER, 1 / 2)])],
            peers=("PyTorch",),
            beside=("eager",),
            nearby=nearby,
        )
        for shape, nearby in with_nearby((64, 784, 256, 128, 10))
    ],
    from_python=True,
)
