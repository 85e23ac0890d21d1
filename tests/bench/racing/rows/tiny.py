from functools import partial

from racing.instructions import count_instructions
from racing.row import FASTEST_PEER, FROM_CPP, Case, Goal, Row, Target, with_nearby

INSTRUCTIONS = "instructions from C"

ROW = Row(
    "tiny",
    [
        Case(
            f"({shape[0]}) + ({shape[0]})",
            {"shape": shape},
            [Goal("one add", [Target(FASTEST_PEER, 1 / 2)], bounds={INSTRUCTIONS: 700})],
            peers=("PyTorch", "ONNX Runtime", "OpenVINO", "NumPy", "JAX"),
            beside=(FROM_CPP,),
            nearby=nearby,
            probe=partial(count_instructions, {INSTRUCTIONS: ["add", str(shape[0])]}),
        )
        for shape, nearby in with_nearby((16,))
    ],
    from_python=True,
)
