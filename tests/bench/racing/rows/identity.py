from functools import partial

from racing.instructions import count_instructions
from racing.row import Case, Goal, Row, Target


def case(parameters: int) -> Case:
    counters = {
        f"instructions from C, {mode}": [mode, str(parameters)] for mode in ("hybridized", "eager")
    }
    return Case(
        f"with {parameters or 'no'} parameters",
        {"parameters": (parameters,)},
        [Goal("hybridized", [Target("eager", 1)], bounds=dict.fromkeys(counters, 300))],
        probe=partial(count_instructions, counters),
    )


ROW = Row("identity", [case(0), case(2), case(100)])
