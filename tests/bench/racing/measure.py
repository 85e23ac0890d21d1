"""Runs a row, and judges its goals."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from racing.contenders import PeerProcess, run_program, run_python
from racing.results import Comparison, Line, Timing
from racing.row import FASTEST_PEER, FROM_CPP, Case, Folders, Goal, Row, Turn

ROUNDS = 3
PERMILLE = 1000


def take_our_turn(row: Row, case: Case, folders: Folders, names: list[str]) -> list[Turn]:
    is_in_python = row.from_python and not case.only_cpp
    turns = run_python(folders, row.name, case.parameters, names) if is_in_python else []
    done = {turn.name for turn in turns}
    by_contender = defaultdict(list)
    for name in names:
        if name not in done:
            by_contender[contender_of(name)].append(name)
    run = partial(run_program, folders.programs / f"{row.name}_bench", case.parameters)
    if by_contender.pop(FROM_CPP, None):
        turns += [replace(turn, name=FROM_CPP) for turn in run(["opdock"])]
    for benchmarks in by_contender.values():
        turns += run(benchmarks)
    return turns


def take_turns(
    row: Row, case: Case, folders: Folders, peers: Mapping[str, PeerProcess]
) -> list[Turn]:
    turns = []
    for round_number in range(ROUNDS):
        goals = [goal for goal in case.goals if round_number == 0 or not goal.once]
        names = {goal.benchmark for goal in goals} | set(case.beside)
        names |= {target.against for goal in goals for target in goal.targets} - {FASTEST_PEER}
        ours = sorted(name for name in names if contender_of(name) not in case.peers)
        turns += take_our_turn(row, case, folders, ours)
        for name in case.peers:
            if name in peers:
                turns += peers[name].take_turn(row.name, case.parameters)
    return turns


def contender_of(benchmark: str) -> str:
    return benchmark.partition("/")[0]


def best_timings(turns: list[Turn]) -> dict[str, Timing]:
    """For each name, the setting with the lowest median."""
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for turn in turns:
        samples[turn.name, turn.setting] += turn.seconds
    best: dict[str, Timing] = {}
    for (name, setting), seconds in samples.items():
        if not seconds:
            continue
        median = statistics.median(seconds)
        spread = None
        if len(seconds) > 1:
            low, _, high = statistics.quantiles(seconds, method="inclusive")
            spread = (high - low) / median
        tail = None
        if len(seconds) >= PERMILLE:
            tail = statistics.quantiles(seconds, n=PERMILLE, method="inclusive")[-1]
        if name not in best or median < best[name].median:
            best[name] = Timing(contender_of(name), setting, median, spread, tail)
    return best


def bounds_of(goal: Goal, turns: list[Turn], timings: Mapping[str, Timing]) -> dict[str, float]:
    bounds = dict(goal.bounds)
    for bound in goal.relative_bounds:
        if timing := timings.get(bound.against):
            name = timing.contender if bound.against == FASTEST_PEER else bound.against
            theirs = (t.counters[bound.counter] for t in turns if t.name == name and not t.error)
            bounds[bound.counter] = bound.limit * min(theirs)
    return bounds


def judge(case: Case, goal: Goal, turns: list[Turn]) -> Line:
    timings = best_timings(turns)
    peers = sorted(
        (timings[name] for name in case.peers if name in timings), key=lambda t: t.median
    )
    if peers:
        timings[FASTEST_PEER] = peers[0]
    comparisons = [
        Comparison(t.group or goal.group, contender_of(t.against), timings.get(t.against), t.limit)
        for t in goal.targets
    ]
    compared = [comparison.timing for comparison in comparisons]
    beside = [timings[name] for name in case.beside if name in timings]
    # The peers' times mean nothing beside a goal that has a peer's other work as its target.
    if not any(contender_of(target.against) in case.peers for target in goal.targets):
        beside += peers
    ours = [turn for turn in turns if turn.name == goal.benchmark]
    counters: dict[str, float] = {}
    for turn in ours:
        counters |= {
            key: max(value, counters.get(key, value)) for key, value in turn.counters.items()
        }
    involved = {goal.benchmark, *case.peers, *(target.against for target in goal.targets)}
    errors = {
        f"{contender_of(turn.name)} {turn.setting}".strip() + f" failed: {turn.error}"
        for turn in turns
        if turn.error and turn.name in involved
    }
    return Line(
        work=", ".join(filter(None, (case.work, goal.detail))),
        nearby=case.nearby,
        ours=None if any(turn.error for turn in ours) else timings.get(goal.benchmark),
        comparisons=comparisons,
        beside=[timing for timing in beside if timing not in compared],
        counters=counters,
        bounds=bounds_of(goal, turns, timings),
        errors=sorted(errors),
    )


def run_case(
    row: Row, case: Case, folders: Folders, peers: Mapping[str, PeerProcess]
) -> list[Line]:
    if case.prepare:
        case.prepare(folders)
    turns = [] if row.only_probes else take_turns(row, case, folders, peers)
    if case.probe:
        turns += case.probe(folders)
    return [judge(case, goal, turns) for goal in case.goals]
