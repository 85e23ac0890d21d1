"""What a race found. Each row's is kept in a file, so that rows can be run one at a time."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Timing:
    contender: str
    setting: str
    median: float  # seconds
    spread: float | None  # the interquartile range over the median; None for a single run
    tail: float | None = None  # the 99.9th percentile, if there are the samples for one


@dataclass(frozen=True)
class Comparison:
    group: str
    against: str
    timing: Timing | None
    limit: float


@dataclass(frozen=True)
class Line:
    work: str
    nearby: bool
    ours: Timing | None  # None if it failed
    comparisons: list[Comparison]
    beside: list[Timing]
    counters: dict[str, float]
    bounds: dict[str, float]
    errors: list[str]

    def ratio(self, comparison: Comparison) -> float | None:
        if self.ours is None or comparison.timing is None:
            return None
        return self.ours.median / comparison.timing.median

    def broken_bounds(self) -> list[str]:
        return [name for name, most in self.bounds.items() if self.counters.get(name, 0) > most]

    def meets(self, comparison: Comparison) -> bool:
        ratio = self.ratio(comparison)
        return ratio is not None and ratio <= comparison.limit and not self.broken_bounds()

    def met(self) -> bool | None:
        """None if nothing was missed, but something could not be measured."""
        checks = [(self.ratio(each), each.limit) for each in self.comparisons]
        checks += [(self.counters.get(name), most) for name, most in self.bounds.items()]
        if self.ours is None or any(got is not None and got > most for got, most in checks):
            return False
        return None if any(got is None for got, _ in checks) else True


@dataclass(frozen=True)
class RowResult:
    name: str
    hardware: str
    peers: dict[str, str]  # each one's version, or why it was absent
    left_out: list[str]  # the cases that could not run, and why
    lines: list[Line]

    def groups(self) -> list[list[tuple[Line, Comparison]]]:
        """Of the same work against the same rival. Single cases come before sums of many."""
        found: dict[tuple[str, str], list[tuple[Line, Comparison]]] = {}
        for line in self.lines:
            for each in line.comparisons:
                found.setdefault((each.group, each.against), []).append((line, each))
        return sorted(found.values(), key=len)


def write_whole(path: Path, contents: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(contents, encoding="utf-8")
    partial.replace(path)


def save(result: RowResult, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # A line of the file for each of the table keeps its diffs short.
    contents = json.dumps(asdict(result)).replace('{"work":', '\n{"work":').replace(" \n", "\n")
    write_whole(folder / f"{result.name}.json", contents + "\n")


def load(name: str, folder: Path) -> RowResult | None:
    def revive(fields: dict[str, Any]) -> Any:
        for kind in (Timing, Comparison, Line, RowResult):
            if fields.keys() - {"tail"} == kind.__dataclass_fields__.keys() - {"tail"}:
                return kind(**fields)
        return fields

    path = folder / f"{name}.json"
    result = json.loads(path.read_text(), object_hook=revive) if path.exists() else None
    return result if isinstance(result, RowResult) else None
