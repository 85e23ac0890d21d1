"""The results as Markdown: each line as it is measured, and a summary for the manual."""

from collections.abc import Callable, Iterable

from racing.results import Comparison, Line, RowResult, Timing

BEGIN = "<!-- results: written by tests/bench/race -->"
END = "<!-- end of results -->"
HEAD = "| Work | Opdock | Against | Ratio | Target | Met | Beside it |\n" + "|---" * 7 + "|"
VERDICTS = {True: "yes", False: "**no**", None: "not measured"}


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def ratio_text(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.3g}" if ratio >= 0.4 else f"1/{1 / ratio:.3g}"


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def tail(timing: Timing) -> str:
    return "" if timing.tail is None else f" [{duration(timing.tail)}]"


def timed(timing: Timing) -> str:
    spread = "" if timing.spread is None else f" ±{timing.spread / 2:.0%}"
    return duration(timing.median) + spread + tail(timing)


def named(timing: Timing) -> str:
    setting = f" ({timing.setting})" if timing.setting else ""
    return f"{timing.contender}{setting} {timed(timing)}"


def notes(line: Line) -> str:
    counters = [
        f"{name}: {amount(value)}"
        + (f" (at most {amount(line.bounds[name])})" if name in line.bounds else "")
        for name, value in line.counters.items()
    ]
    others = [f"{each.contender} {duration(each.median)}{tail(each)}" for each in line.beside]
    return "<br>".join(filter(None, ("; ".join(counters), ", ".join(others), *line.errors)))


def table_line(line: Line) -> str:
    cells = [
        f"*{line.work}*" if line.nearby else line.work,
        timed(line.ours) if line.ours else "failed",
        "<br>".join(named(c.timing) if c.timing else f"no {c.against}" for c in line.comparisons),
        "<br>".join(ratio_text(line.ratio(each)) for each in line.comparisons),
        "<br>".join(ratio_text(each.limit) for each in line.comparisons),
        VERDICTS[line.met()],
        notes(line),
    ]
    return f"| {' | '.join(cells)} |"


def span(values: Iterable[float], words: Callable[[float], str]) -> str:
    ends = sorted(values)
    return " to ".join(dict.fromkeys(map(words, ends[:1] + ends[-1:]))) or "-"


def summary_line(group: list[tuple[Line, Comparison]]) -> str:
    met = sum(line.meets(comparison) for line, comparison in group)
    whole = ("yes", "**no**") if len(group) == 1 else (f"all {met}", f"**{met} of {len(group)}**")
    broken = dict.fromkeys(name for line, _ in group for name in line.broken_bounds())
    ratios = [line.ratio(comparison) for line, comparison in group]
    cells = [
        group[0][1].group,
        span((line.ours.median for line, _ in group if line.ours), duration),
        group[0][1].against,
        span(filter(None, ratios), ratio_text),
        span((comparison.limit for _, comparison in group), ratio_text),
        whole[met < len(group)] + "".join(f"; over its bound on {name}" for name in broken),
    ]
    return f"| {' | '.join(cells)} |"


def summary(results: list[RowResult]) -> str:
    lines = ["| Row | Work | Opdock | Against | Ratio | Target | Met |", "|---" * 7 + "|"]
    for result in results:
        for number, group in enumerate(result.groups()):
            lines.append(f"| {'' if number else f'`{result.name}` '}{summary_line(group)}")
    return "\n".join(lines)


def with_results(page: str, results: list[RowResult]) -> str:
    """`page`, with what lies between its markers replaced."""
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise RuntimeError(f"the page needs the lines {BEGIN} and {END}")
    hardware = "; ".join(dict.fromkeys(result.hardware for result in results))
    peers = dict.fromkeys(" ".join(peer) for result in results for peer in result.peers.items())
    parts = [
        f"Hardware: {hardware}.",
        f"Peers: {', '.join(peers) or 'none'}.",
        summary(results),
        *(words for result in results for words in result.left_out),
    ]
    return "\n\n".join([before + begin, *parts, end + after])
