from racing.row import Case, Goal, Row, Target, with_nearby

GRAPHS = ("elementwise", "dense layers", "convolutions")

ROW = Row(
    "plan",
    [
        Case(
            f"{nodes[0]:,} nodes",
            {"nodes": nodes},
            [
                Goal("one graph", [Target(f"ten small ones/{name}", 1.2)], f"opdock/{name}", name)
                for name in GRAPHS
            ],
            nearby=nearby,
        )
        for nodes, nearby in with_nearby((10_000,))
    ],
)
