import os
from pathlib import Path

from racing.environments import Absent
from racing.row import Case, Folders, Goal, Row, Target

ORT = "ONNX Runtime"
OTHERS = ("OpenVINO", "tract")

# The time axis, the state, and our time as a share of ONNX Runtime's.
MODELS = {
    "guitar-tcn": (2, "", 1 / 4),
    "firered-vad": (1, "caches_in:caches_out", 1 / 6),
    "gtcrn": (2, ",".join(f"{n}_cache:{n}_cache_out" for n in ("conv", "tra", "inter")), 1 / 3),
    "silero-vad": (1, "state:stateN", 1 / 2),
}


def case(name: str, frames: int, unit: str, nearby: bool = False, published: bool = False) -> Case:
    axis, state, limit = MODELS[name]
    folder = Path(os.environ.get("OPDOCK_MODELS", ""), name)

    def find(_: Folders) -> None:
        if "OPDOCK_MODELS" not in os.environ or not (folder / "model.onnx").exists():
            raise Absent(f"OPDOCK_MODELS does not name a folder with {name}/model.onnx")

    others = () if published else OTHERS
    targets = [Target(ORT, limit), *(Target(peer, 1, group="each model") for peer in others)]
    detail = "the peer as published" if published else ""
    form = "published" if published else ""
    return Case(
        f"{name}, {frames} {unit}",
        {"model": str(folder), "axis": (axis,), "frames": (frames,), "state": state, "form": form},
        [Goal(f"{name} as published" if published else name, targets, detail=detail)],
        peers=(ORT, *others),
        beside=() if published else ("from Python",),
        nearby=nearby,
        prepare=find,
    )


ROW = Row(
    "streams",
    [
        case("guitar-tcn", 64, "samples"),
        case("guitar-tcn", 53, "samples", nearby=True),
        case("guitar-tcn", 75, "samples", nearby=True),
        case("guitar-tcn", 64, "samples", published=True),
        case("firered-vad", 1, "frame"),
        case("firered-vad", 2, "frames", nearby=True),
        case("firered-vad", 3, "frames", nearby=True),
        case("gtcrn", 1, "frame"),
        case("silero-vad", 576, "samples"),
    ],
    from_python=True,
)
