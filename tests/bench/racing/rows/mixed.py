from racing.row import Case, Goal, Row, Target, with_nearby

ROW = Row(
    "mixed",
    [
        Case(
            f"three calls on {shape}",
            {"shape": shape},
            [Goal("hybridized", [Target("eager", 1)], bounds={"traces": 3})],
            nearby=nearby,
        )
        for shape, nearby in with_nearby((8, 16))
    ],
    from_python=True,
)
