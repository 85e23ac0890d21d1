import os
from functools import partial
from pathlib import Path

from racing.environments import Absent
from racing.row import Case, Folders, Goal, Row, Shape, Target

ORT = "ONNX Runtime"
OTHERS = ("OpenVINO", "tract")

# The time axis, the state, and our time as a share of ONNX Runtime's.
MODELS = {
    "guitar-tcn": (2, "", 1 / 4),
    "firered-vad": (1, "caches_in:caches_out", 1 / 6),
    "gtcrn": (2, ",".join(f"{n}_cache:{n}_cache_out" for n in ("conv", "tra", "inter")), 1 / 3),
    "silero-vad": (1, "state:stateN", 1 / 2),
}


def folder_of(name: str) -> Path:
    return Path(os.environ.get("OPDOCK_MODELS", ""), name)


def find(name: str, _: Folders) -> None:
    if "OPDOCK_MODELS" not in os.environ or not (folder_of(name) / "model.onnx").exists():
        raise Absent(f"OPDOCK_MODELS does not name a folder with {name}/model.onnx")


def own_case(work: str, name: str, goals: list[Goal], **numbers: int) -> Case:
    """One that no peer takes part in."""
    axis, state, _ = MODELS.get(name, (2, "", 0))
    parameters: dict[str, Shape | str] = {"model": str(folder_of(name)), "state": state}
    parameters |= {key: (number,) for key, number in (numbers | {"axis": axis}).items()}
    return Case(work, parameters, goals, only_cpp=True, prepare=partial(find, name))


def thin(name: str, multiply_adds: int, limit: float) -> list[Case]:
    at_peak = Goal("thin models", [Target("peak FMA", limit)])
    odd = Goal("any block size", [Target("the largest push", 1.1)])
    return [
        own_case(f"{name}, 64 samples", name, [at_peak], frames=64, multiply_adds=multiply_adds),
        own_case(f"{name}, 127 samples of 128", name, [odd], frames=127, largest=128),
    ]


def crowd(name: str, frames: int, limit: float) -> Case:
    goals = [
        Goal("push_many", [Target("single pushes", limit)], "together"),
        Goal("push_many", [Target("together", 0.6)], "on two threads", "on two threads"),
    ]
    return own_case(f"`push_many` of 200 streams of {name}", name, goals, frames=frames)


def case(name: str, frames: int, unit: str, nearby: bool = False, published: bool = False) -> Case:
    axis, state, limit = MODELS[name]
    folder = folder_of(name)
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
        prepare=partial(find, name),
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
        *thin("nam-a1", 13256, 3),
        *thin("nam-a2-lite", 1722, 6),
        Case(
            "an LSTM of 24 cells and a dense head, 64 samples",
            {"multiply_adds": (4 * 24 * 25 + 24,)},
            [Goal("thin models", [Target("peak FMA", 5)], "cell")],
            only_cpp=True,
        ),
        crowd("silero-vad", 576, 0.5),
        crowd("gtcrn", 1, 0.7),
        own_case(
            "loading nam-a1 with other weights, and a stream of it",
            "nam-a1",
            [Goal("other weights", [Target("the first stream", 1 / 20)], "other weights")],
        ),
    ],
    from_python=True,
)
