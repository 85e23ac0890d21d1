from functools import partial

from racing.instructions import count_instructions
from racing.row import Case, Goal, Row, Target

FLOOR = "a plain class"


def case(parameters: int) -> Case:
    counters = {
        f"instructions from C, {mode}": [mode, str(parameters)] for mode in ("hybridized", "eager")
    }
    bounds = dict.fromkeys(counters, 300)
    return Case(
        f"with {parameters or 'no'} parameters",
        {"parameters": (parameters,)},
        [
            Goal("hybridized", [Target(FLOOR, 1)], "opdock", "hybridized", bounds),
            Goal("eager", [Target(FLOOR, 2)], "eager", "eager"),
        ],
        peers=() if parameters else ("PyTorch", "ONNX Runtime", "JAX", "MXNet"),
        probe=partial(count_instructions, counters),
    )


ROW = Row("identity", [case(0), case(2), case(100)], from_python=True)
