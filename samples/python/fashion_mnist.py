"""Trains a classifier of Fashion-MNIST's pictures of clothes.

python fashion_mnist.py mlp
python fashion_mnist.py conv --checkpoint conv.safetensors   # run it again to resume
mpirun -n 2 python fashion_mnist.py conv                     # each takes half of every batch
"""

import argparse
import gzip
import sys
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import opdock as od
from opdock import nn

BATCH = 128
PEAK_RATE = 4e-3
STEPS_BETWEEN_CHECKPOINTS = 200
MEAN, DEVIATION = 73.0, 90.0  # of the training pixels


class Standardize(od.Block):
    """The pictures stay bytes until they are in a batch."""

    def forward(self, pixels: od.Tensor) -> od.Tensor:
        return (pixels.astype(od.float32) - MEAN) / DEVIATION


def mlp() -> od.Block:
    return nn.Sequential(
        *(Standardize(), nn.Flatten()),
        *(nn.Dense(256), nn.ReLU(), nn.Dropout(0.1)),
        *(nn.Dense(128), nn.ReLU(), nn.Dropout(0.1)),
        nn.Dense(10),
    )


def conv() -> od.Block:
    return nn.Sequential(
        Standardize(),
        *(nn.Conv2d(16, 3, padding=1), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Conv2d(32, 3, padding=1), nn.ReLU(), nn.MaxPool(2)),
        *(nn.Flatten(), nn.Dense(128), nn.ReLU(), nn.Dropout(0.1)),
        nn.Dense(10),
    )


NETWORKS = {"mlp": mlp, "conv": conv}


def read_idx(path: Path) -> np.ndarray:
    """An IDX file of bytes: a tag, the rank, the big-endian extents and the elements."""
    try:
        data = gzip.decompress(path.read_bytes())
        return np.frombuffer(data, np.uint8, offset=4 + 4 * data[3]).reshape(
            np.frombuffer(data, ">u4", data[3], offset=4)
        )
    except (OSError, EOFError, ValueError, IndexError) as error:
        sys.exit(
            f"Cannot read {path}: {error}\n"
            "Run `apt-get install dataset-fashion-mnist`, or give --data a folder that has the "
            "four .gz files of https://github.com/zalandoresearch/fashion-mnist"
        )


def dataset(folder: Path, part: str) -> od.ArrayDataset:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    labels = read_idx(folder / f"{part}-labels-idx1-ubyte.gz")
    return od.ArrayDataset(images[:, None], labels.astype(np.int64))


def rate(progress: float) -> float:
    """Up for the first tenth of the steps, and then down to nothing."""
    return PEAK_RATE * min(progress / 0.1, (1 - progress) / 0.9)


def accuracy(net: od.Block, data: od.ArrayDataset) -> float:
    batches = od.DataLoader(data, 500, shard=(0, 1))
    right = sum(int(od.sum(net(images).argmax(1) == labels)) for images, labels in batches)
    return right / len(data)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("network", nargs="?", choices=NETWORKS, default="mlp")
    add("--data", type=Path, default="/usr/share/datasets/fashion-mnist", metavar="FOLDER")
    add("--epochs", type=int, default=3)
    add("--seed", type=int, default=0)
    add("--checkpoint", type=Path, metavar="FILE", help="saved as it goes, and resumed from")
    add("--stop-at", type=int, metavar="STEP", help="stop early, once this many steps are taken")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    rank, ranks = od.world()
    train, test = dataset(arguments.data, "train"), dataset(arguments.data, "t10k")
    loader = od.DataLoader(train, BATCH // ranks, shuffle=True, drop_last=True, seed=arguments.seed)

    od.seed(arguments.seed)
    net = NETWORKS[arguments.network]()
    net(train[:1][0])  # infers the sizes of the parameters
    net.hybridize()
    trainer = od.Trainer(net, "adamw", lr=PEAK_RATE, weight_decay=0.05)
    if arguments.checkpoint and arguments.checkpoint.exists():
        trainer.load(arguments.checkpoint)

    step, steps = trainer.steps, arguments.epochs * len(loader)
    end = steps if arguments.stop_at is None else min(steps, arguments.stop_at)
    start = time.perf_counter()
    with tqdm(initial=step, total=steps, unit="step", disable=None if rank == 0 else True) as bar:
        while step < end:
            for images, labels in loader.epoch(*divmod(step, len(loader))):
                with od.record():
                    loss = od.cross_entropy(net(images), labels)
                loss.backward()
                trainer.lr = rate((step + 0.5) / steps)
                trainer.step()
                step += 1

                if bar.update():
                    bar.set_postfix(loss=f"{float(loss):.3f}")
                is_due = step % STEPS_BETWEEN_CHECKPOINTS == 0 or step == end
                if arguments.checkpoint and is_due and rank == 0:
                    trainer.save(arguments.checkpoint)
                if step == end:
                    break

    if rank == 0:
        print(f"step {step} of {steps}, after {time.perf_counter() - start:.1f} s")
        print(f"test accuracy: {accuracy(net, test):.2%}")


if __name__ == "__main__":
    main()
