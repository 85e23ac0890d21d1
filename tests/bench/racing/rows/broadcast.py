from racing.row import FROM_CPP, Case, Goal, Row, Target, with_nearby

PEERS = ("PyTorch", "NumPy", "JAX", "MXNet")
TARGETS = [Target("an add and a read", 1.25)]
GOALS = [
    Goal("with both gradients", TARGETS, detail="eager"),
    Goal("with both gradients", TARGETS, "hybridized", "hybridized"),
]

ROW = Row(
    "broadcast",
    [
        Case(
            f"{shape} + (1)",
            {"shape": shape},
            GOALS,
            peers=() if nearby else PEERS,
            beside=(FROM_CPP,),
            nearby=nearby,
        )
        for shape, nearby in with_nearby((131072, 10, 10))
    ],
    from_python=True,
)
