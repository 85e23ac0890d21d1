"""How a row of the race is described."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

Shape = tuple[int, ...]
Parameters = Mapping[str, Shape | str]

ROOT = Path(__file__).resolve().parents[3]
WORK = ROOT / "build/race"
THREADS = 2
FASTEST_PEER = "fastest peer"
FROM_CPP = "from C++"  # beside our Python side: the benchmark "opdock" of the row's program


@dataclass(frozen=True)
class Folders:
    build: Path
    peers: Path
    python: Path  # the interpreter that our package was built for

    @property
    def programs(self) -> Path:
        return self.build / "bin"


@dataclass
class Turn:
    """What one benchmark, or one peer in one setting, did in one turn."""

    name: str
    setting: str = ""
    seconds: list[float] = field(default_factory=list)
    counters: dict[str, float] = field(default_factory=dict)
    error: str = ""


@dataclass(frozen=True)
class Target:
    """Our time is at most `limit` times that of a benchmark, or of FASTEST_PEER."""

    against: str
    limit: float
    group: str = ""  # its line of the chart, if not its goal's


@dataclass(frozen=True)
class Bound:
    """Our counter is at most `limit` times that of a benchmark, or of FASTEST_PEER."""

    counter: str
    against: str
    limit: float = 1


@dataclass(frozen=True)
class Goal:
    """One line of the table."""

    group: str  # goals of one group share a line of the chart
    targets: Sequence[Target]
    benchmark: str = "opdock"
    detail: str = ""
    bounds: Mapping[str, float] = field(default_factory=dict)  # the most that counters may be
    relative_bounds: Sequence[Bound] = ()
    once: bool = False  # too long to take more than one turn


@dataclass(frozen=True)
class Case:
    """One size of a row's work. The parameters go to its program, and to the peers."""

    work: str
    parameters: Parameters
    goals: Sequence[Goal]
    peers: Sequence[str] = ()
    beside: Sequence[str] = ()  # benchmarks that are shown, but that no target names
    nearby: bool = False
    only_cpp: bool = False  # in a row that is `from_python`
    prepare: Callable[[Folders], None] | None = None  # makes its files, or raises Absent
    probe: Callable[[Folders], list[Turn]] | None = None  # what neither program nor peers measure


@dataclass(frozen=True)
class Row:
    """Each of its peers has a function NAME.

    Its benchmarks are those of `racing.ours.benchmarks.NAME`, if it is `from_python`, and then
    those of NAME.cpp.
    """

    name: str
    cases: Sequence[Case]
    from_python: bool = False
    only_probes: bool = False  # it has neither: its cases' probes measure everything


def with_nearby(shape: Shape) -> list[tuple[Shape, bool]]:
    """`shape` and two seeded ones whose extents are within a fifth of its own, flagged as such."""
    draw = random.Random(math.prod(shape))
    shapes = [shape]
    while len(shapes) < 3:
        near = tuple(round(extent * (0.8 + 0.4 * draw.random())) for extent in shape)
        if near not in shapes:
            shapes.append(near)
    return [(each, each != shape) for each in shapes]
