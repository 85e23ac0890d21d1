from racing.row import Case, Goal, Row, Target, with_nearby

DATASETS = [
    ("arrays", "an array dataset", 1 / 12, ("a bare NumPy gather",)),
    ("items", "a Python dataset", 1 / 2, ()),
]

ROW = Row(
    "loader",
    [
        Case(
            f"{group}: {samples:,} of {tuple(sample)} in batches of {batch}",
            {"shape": (samples, *sample), "batch": (batch,), "dataset": dataset},
            [Goal(group, [Target("PyTorch", limit)])],
            peers=("PyTorch",),
            beside=beside,
            nearby=nearby,
        )
        for dataset, group, limit, beside in DATASETS
        for (samples, batch, *sample), nearby in with_nearby((60_000, 64, 28, 28, 1))
    ],
    from_python=True,
)
