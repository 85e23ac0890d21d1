import subprocess
from functools import partial
from pathlib import Path

from racing.environments import PEERS
from racing.row import FASTEST_PEER, WORK, Case, Folders, Goal, Row, Shape, Target, with_nearby

GENERATOR = Path(__file__).parents[1] / "peers/torch_resnet.py"


def generate(folder: Path, shape: Shape, folders: Folders) -> None:
    last_written = folder / "expected.npy"
    if not last_written.exists() or last_written.stat().st_mtime < GENERATOR.stat().st_mtime:
        python = PEERS["PyTorch"].python(folders.peers)
        arguments = map(str, (folder, *shape))
        subprocess.run([python, "-B", "-m", "racing.peers.torch_resnet", *arguments], check=True)


def case(sizes: Shape, nearby: bool) -> Case:
    shape = (sizes[0], 3, *sizes[1:])
    folder = WORK / "train" / "x".join(map(str, shape))
    targets = [Target(FASTEST_PEER, 1)]
    return Case(
        f"ResNet-18 on {shape}",
        {"folder": str(folder)},
        [Goal(mode, targets, f"opdock/{mode}", mode) for mode in ("eager", "hybridized")],
        peers=("PyTorch",),
        nearby=nearby,
        prepare=partial(generate, folder, shape),
    )


ROW = Row("train", [case(*sizes) for sizes in with_nearby((16, 224, 224))], from_python=True)
