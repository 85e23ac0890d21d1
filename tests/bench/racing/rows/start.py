from racing.row import Case, Goal, Row, Target

CASE = Case(
    "import opdock",
    {},
    [Goal("import opdock", [Target("import numpy", 1)])],
    beside=("Python alone", "with a first add"),
)

ROW = Row("start", [CASE], from_python=True)
