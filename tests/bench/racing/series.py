# mypy: disable-error-code="import-not-found,import-untyped"
"""Work that needs a process of its own, for Opdock or a peer. Each prints its turn as JSON.

Usage: RUNTIME WORK MODEL. Most works are series of calls whose sizes are all new. They give the
mean time of those after the first, with whatever planning they need.
"""

import json
import re
import runpy
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from racing.row import ROOT, THREADS, WORK
from racing.runtimes import RUNTIMES, Feed, Model, Opdock

SECONDS = 2
TIMED_TOKENS = 64
FIRST_SAMPLES = 1544  # 70 ms of Piper's
# What a work finds beside its time.
counters: dict[str, float] = {}
random = np.random.default_rng(0)


def mean_time(model: Model, feeds: Iterable[Feed]) -> float:
    seconds = []
    for feed in feeds:
        start = time.perf_counter()
        results = model(feed)
        seconds.append(time.perf_counter() - start)
        if not np.isfinite(np.asarray(results[0])).all():
            raise ArithmeticError("a result is not finite")
    return float(np.mean(seconds[1:]))


def text_of(length: int) -> Feed:
    tokens = random.integers(1000, 30000, (1, length))
    mask, kinds = np.ones_like(tokens), np.zeros_like(tokens)
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": kinds}


def repeated(model: Model, feed: Feed) -> float:
    model(feed)
    start, calls = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < SECONDS:
        model(feed)
        calls += 1
    return seconds / calls


def steady(model: Model) -> float:
    """It says that it is ready, and then waits for a line."""
    feed = text_of(32)
    model(feed)
    print("ready", flush=True)
    input()
    return repeated(model, feed)


def clips(model: Model) -> float:
    (name,) = model.shapes
    lengths = 44100 + 97 * random.permutation(22)
    return mean_time(model, ({name: random.random((1, 1, n), np.float32) - 0.5} for n in lengths))


def sentences(model: Model) -> float:
    """A Piper voice, without its noise, on about 100 phonemes."""
    scales = np.array([0, 1, 0], np.float32)
    feeds = (
        {"input": random.integers(1, 60, (1, n)), "input_lengths": np.array([n]), "scales": scales}
        for n in 94 + random.permutation(13)
    )
    return mean_time(model, feeds)


def speech(model: Model) -> float:
    """The first sound of sentences of about ten seconds: a peer's comes with the last."""
    sentences = [random.integers(1, 60, n) for n in 295 + random.permutation(5)]
    if not isinstance(model, Opdock):
        scales = np.array([0, 1, 0], np.float32)
        feeds = (
            {"input": each[None], "input_lengths": np.array([len(each)]), "scales": scales}
            for each in sentences
        )
        return mean_time(model, feeds)
    voice = runpy.run_path(str(ROOT / "samples/python/speak.py"))["Voice"](sys.argv[3])
    seconds = []
    for each in sentences:
        start, samples = time.perf_counter(), 0
        chunks = voice.speak(each.tolist(), [0, 1, 0])
        while samples < FIRST_SAMPLES:
            samples += next(chunks).size
        seconds.append(time.perf_counter() - start)
    return float(np.mean(seconds[1:]))


def phrases(model: Model) -> float:
    """Kokoro, on about 30 tokens."""
    voice = {"style": random.normal(0, 0.1, (1, 256)).astype("f"), "speed": np.ones(1, "f")}
    lengths = 28 + random.permutation(5)
    return mean_time(
        model, (voice | {"input_ids": random.integers(1, 150, (1, n))} for n in lengths)
    )


def texts(_: Model) -> list[Feed]:
    return [text_of(length) for length in 5 + random.permutation(96)]


def pictures(_: Model) -> list[Feed]:
    sides = zip(192 + random.permutation(64), 192 + random.permutation(64), strict=True)
    return [{"x": random.random((1, 3, *side), np.float32)} for side in sides]


def at_new_sizes(feeds: Callable[[Model], list[Feed]], model: Model) -> float:
    return mean_time(model, feeds(model))


def at_known_sizes(feeds: Callable[[Model], list[Feed]], model: Model) -> float:
    """The same calls, each timed when it is repeated."""
    return float(np.mean([mean_time(model, [feed] * 2) for feed in feeds(model)][1:]))


def decode(model: Model, feeds: Iterable[Feed]) -> Iterator[tuple[float, Any]]:
    """Feeds each present back as its past. Gives the time and the logits of each call."""
    past = {
        name: np.zeros((1, shape[1], 0, shape[3]), "f")
        for name, shape in model.shapes.items()
        if name.startswith("past")
    }
    for number, feed in enumerate(feeds):
        start = time.perf_counter()
        logits, *present = model(feed | past)
        for name, cache in zip(model.outputs[1:], present, strict=True):
            if number == 0 or "encoder" not in name:
                past[name.replace("present", "past_key_values")] = cache
        logits = np.asarray(logits)
        yield time.perf_counter() - start, logits


def continuation(tokens: Any, known: int) -> Feed:
    total = known + len(tokens)
    return {
        "input_ids": tokens[None],
        "attention_mask": np.ones((1, total), "i8"),
        "position_ids": np.arange(known, total)[None],
    }


def story() -> Any:
    return np.load(WORK / "series/story.npy")


def surprise(logits: Any, token: int) -> float:
    last = logits[0, -1].astype("f8")
    return float(np.log(np.exp(last - last.max()).sum()) + last.max() - last[token])


def tokens_after(prompt: int, judged: int, model: Model) -> float:
    """The first tokens are timed, and the perplexity is that of the `judged` ones."""
    tokens = story()
    feeds = [continuation(tokens[:prompt], 0)]
    feeds += [continuation(tokens[n : n + 1], n) for n in range(prompt, prompt + judged)]
    calls = [
        (seconds, surprise(logits, tokens[n]))
        for n, (seconds, logits) in enumerate(decode(model, feeds), prompt)
    ]
    seconds, surprises = np.transpose(calls)
    counters["perplexity"] = np.exp(surprises.mean())
    return float(seconds[1 : 1 + TIMED_TOKENS].mean())


def prompts(model: Model) -> float:
    feed = continuation(story()[:1024], 0)
    return float(np.mean([next(decode(model, [feed]))[0] for _ in range(3)][1:]))


def checked(model: Model) -> float:
    """Beside the model lie its inputs, and what its float32 original makes of them."""
    feed = dict(np.load(Path(sys.argv[3]).with_suffix(".npz")))
    right = feed.pop("expected")
    error = np.linalg.norm(np.asarray(model(feed)[0]) - right) / np.linalg.norm(right)
    counters["error"] = float(error)
    return repeated(model, feed)


def transcript(model: Model) -> float:
    """Whisper's merged decoder."""
    sound = random.standard_normal((1, 1500, 384), np.float32)
    feeds = (
        {
            "input_ids": random.integers(100, 3000, (1, 1 if step else 4)),
            "encoder_hidden_states": sound,
            "use_cache_branch": np.array([step > 0]),
        }
        for step in range(100)
    )
    return float(np.mean([seconds for seconds, _ in decode(model, feeds)][1:]))


def growing(model: Model) -> float:
    """The third call to the thousandth."""
    feed = {"x": random.random(model.shapes["x"], "f")}
    model(feed)
    return mean_time(model, [feed] * 999)


def fixed(model: Model) -> float:
    return repeated(
        model, {name: random.random(shape, "f") for name, shape in model.shapes.items()}
    )


WORKS: dict[str, Callable[[Model], float]] = {
    work.__name__: work
    for work in (steady, clips, sentences, phrases, transcript, fixed, prompts, checked, growing)
} | {
    "new texts": partial(at_new_sizes, texts),
    "known texts": partial(at_known_sizes, texts),
    "new pictures": partial(at_new_sizes, pictures),
    "known pictures": partial(at_known_sizes, pictures),
    "tokens after 32": partial(tokens_after, 32, TIMED_TOKENS),
    "story": partial(tokens_after, 32, 512),
    "tokens after 1024": partial(tokens_after, 1024, TIMED_TOKENS),
    "one thread": fixed,
    "speech": speech,
}


def main(runtime: str, work: str, path: str) -> None:
    model = RUNTIMES[runtime](path, 1 if work == "one thread" else THREADS)
    seconds = WORKS[work](model)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    counters["peak MiB"] = int(peak) / 1024
    if runtime == "opdock":
        counters["traces"] = sys.modules[runtime].counters()["traces"]
    print(json.dumps({"seconds": [seconds], "counters": counters}, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
