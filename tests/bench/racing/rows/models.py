import json
import os
import subprocess
from functools import partial
from pathlib import Path

from racing.contenders import KEEP_MEMORY
from racing.environments import PEERS, Absent
from racing.measure import ROUNDS
from racing.row import FASTEST_PEER, THREADS, WORK, Bound, Case, Folders, Goal, Row, Target, Turn

ORT = "ONNX Runtime"
ORT_FIRST_RESULT = f"{ORT}/first result"
MOVED = "bytes copied by operators"
GENERATORS = [
    Path(__file__).parents[1] / f"peers/{name}.py" for name in ("networks", "architectures")
]


def with_ort(folders: Folders, module: str, *arguments: str, **variables: str) -> str:
    command = [str(PEERS[ORT].python(folders.peers)), "-B", "-m", f"racing.peers.{module}"]
    environment = os.environ | PEERS[ORT].variables | variables
    return subprocess.check_output([*command, *arguments], text=True, env=environment)


def generate(folder: Path, source: str, folders: Folders) -> None:
    last_written = folder / "expected.npy"
    changed = max(generator.stat().st_mtime for generator in GENERATORS)
    if not last_written.exists() or last_written.stat().st_mtime < changed:
        with_ort(folders, "networks", str(folder), source)


def download(folder: Path, name: str, folders: Folders) -> None:
    try:
        generate(folder, name, folders)
    except subprocess.CalledProcessError as error:
        raise Absent(f"{name} could not be downloaded and run") from error


def fetch(folder: Path, name: str, folders: Folders) -> None:
    source = Path(os.environ.get("OPDOCK_MODELS", ""), name, "model.onnx")
    if "OPDOCK_MODELS" not in os.environ or not source.exists():
        raise Absent(f"OPDOCK_MODELS does not name a folder with {name}/model.onnx")
    with_ort(folders, "networks", str(folder), str(source))


def first_results(folder: Path, threads: int, folders: Folders) -> list[Turn]:
    """One way of using malloc may load faster, and the other take less memory."""
    run = partial(with_ort, folders, "first_result", str(folder), str(threads))
    return [
        Turn(ORT_FIRST_RESULT, setting, **json.loads(run(GLIBC_TUNABLES=tunables)))
        for _ in range(ROUNDS)
        for setting, tunables in (("", ""), ("memory kept", KEEP_MEMORY))
    ]


def case(title: str, name: str, limit: float = 1, threads: int = THREADS) -> Case:
    folder = WORK / "models" / name
    targets = [Target(FASTEST_PEER, limit), Target("eager", 1, group="each model")]
    prepare = fetch if name == "mnist" else download if "/" in name else generate
    first = Target(ORT_FIRST_RESULT, 1)
    memory = [Bound("peak MiB", ORT_FIRST_RESULT)]
    return Case(
        title,
        {"model": str(folder), "threads": (threads,)},
        [
            Goal(title, targets, bounds={MOVED: 0} if name == "densenet121" else {}),
            Goal(
                "first result",
                [first],
                "first result",
                "from load to first result",
                relative_bounds=memory,
            ),
        ],
        peers=(ORT, "OpenVINO"),
        prepare=partial(prepare, folder, name),
        probe=partial(first_results, folder, threads),
    )


ROW = Row(
    "models",
    [
        case("ResNet-50", "resnet50", 1 / 1.3),
        case("DenseNet-121", "densenet121", 1 / 1.2),
        case("SqueezeNet", "squeezenet", 1 / 1.3),
        case("ShuffleNet", "shufflenet", 1 / 1.3),
        case("MobileNetV3", "mobilenet_v3", 1 / 1.4),
        case("EfficientNet-B0", "efficientnet_b0", 1 / 1.4),
        case("YOLOv8n, 640x640", "yolo_v8n", 1 / 1.4),
        case("a depthwise detector, 480x640", "depthwise_detector", 1 / 1.4),
        case("ConvNeXt-T", "convnext_tiny", 1 / 1.2),
        case("whisper-tiny's encoder", "whisper_tiny_encoder", 1 / 1.2),
        case("Inception v2", "inception_v2"),
        case("mnist, one thread", "mnist", 1 / 1.3, threads=1),
        case("all-MiniLM-L6-v2, 128 tokens", "Xenova/all-MiniLM-L6-v2", 1 / 1.2),
    ],
)
