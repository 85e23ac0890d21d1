"""The results as SVG: a line for each group of goals, and on it a mark for each measurement."""

import math
from collections import defaultdict
from dataclasses import dataclass
from html import escape
from itertools import chain

from racing.results import RowResult

WIDTH, LEFT, RIGHT, TOP, PITCH = 900, 385, 815, 92, 26
INK, FAINT, GRID, MET, MISSED = "#1f2328", "#59636e", "#e1e5ea", "#0969da", "#cf222e"


@dataclass(frozen=True)
class Mark:
    speed: float | None  # their time over ours; None if either is missing
    target: float
    met: bool


def gather(results: list[RowResult]) -> dict[tuple[str, str, str], list[Mark]]:
    """The marks by row, group and what they are measured against."""
    marks: dict[tuple[str, str, str], list[Mark]] = defaultdict(list)
    for result in results:
        for line, comparison in chain.from_iterable(result.groups()):
            ratio = line.ratio(comparison)
            mark = Mark(1 / ratio if ratio else None, 1 / comparison.limit, line.meets(comparison))
            marks[result.name, comparison.group, comparison.against].append(mark)
    return marks


def label(x: float, y: float, words: str, color: str = INK, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" fill="{color}" {style}>{escape(words)}</text>'


def upright(x: float, top: float, bottom: float, color: str, width: float = 1) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" stroke="{color}" stroke-width="{width}"/>'


def dot(x: float, y: float, met: bool) -> str:
    """A miss differs in shape as well as in color."""
    if met:
        return f'<circle cx="{x:.1f}" cy="{y}" r="4.5" fill="{MET}" fill-opacity="0.7"/>'
    return f'<path d="M{x - 4:.1f} {y - 4}l8 8m0-8l-8 8" stroke="{MISSED}" stroke-width="2"/>'


def heading() -> list[str]:
    title = "Opdock's speed, as a multiple of a peer's or a floor's"
    return [
        label(16, 22, title, style='font-size="16" font-weight="bold"'),
        label(16, 46, "Each mark is one shape or layout. Right is faster.", FAINT),
        label(16, 62, "A miss to the right of its target broke another bound.", FAINT),
        *(dot(600, 46, True), label(610, 46, "met", FAINT)),
        *(dot(660, 46, False), label(670, 46, "missed", FAINT)),
        *(upright(740, 37, 55, INK, 2), label(748, 46, "target", FAINT)),
    ]


def draw(results: list[RowResult]) -> str:
    groups = gather(results)
    values = [value for marks in groups.values() for m in marks for value in (m.speed, m.target)]
    powers = [math.log2(value) for value in (0.5, 2, *values) if value]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    bottom = TOP + PITCH * len(groups)

    def position(speed: float) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(speed) - low) / (high - low)

    parts = heading()
    for power in range(low, high + 1):
        x = position(2.0**power)
        words = f"{2**power}×" if power >= 0 else f"1/{2**-power}"
        parts.append(upright(x, TOP - 6, bottom, FAINT if power == 0 else GRID))
        parts.append(label(x, TOP - 18, words, FAINT, 'text-anchor="middle"'))

    previous = ""
    for number, ((row, group, against), marks) in enumerate(groups.items()):
        y = TOP + PITCH * number + PITCH // 2
        if row != previous:
            parts.append(f'<path d="M16 {y - PITCH // 2}H{WIDTH - 16}" stroke="{GRID}"/>')
            parts.append(label(16, y, row, style='font-weight="bold"'))
            previous = row
        parts.append(
            f'<text x="92" y="{y + 4}" fill="{INK}">{escape(group)}'
            f'<tspan dx="5" fill="{FAINT}">vs {escape(against)}</tspan></text>'
        )
        targets = sorted({mark.target for mark in marks})
        parts += [upright(position(target), y - 9, y + 9, INK, 2) for target in targets]
        parts += [dot(position(mark.speed), y, mark.met) for mark in marks if mark.speed]
        met = sum(mark.met for mark in marks)
        color = MET if met == len(marks) else MISSED
        parts.append(label(WIDTH - 16, y, f"{met} of {len(marks)}", color, 'text-anchor="end"'))

    height = bottom + 16
    size = f'width="{WIDTH}" height="{height}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="12"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" {size} {font}>'
    return "\n".join([svg, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
