"""Generating text with SmolLM2, in a plain loop.

    pip install optimum-onnx 'tokenizers<1'
    optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        --task text-generation-with-past smol
    python generate.py smol "Why is the sky blue?"

Each call has a size that the model has not seen, yet it is traced only once. Feeding `present`
back as `past` is all that it takes for the cache to grow in place.
"""

import json
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path

import opdock as od

MOST_TOKENS = 200


def empty_cache(model: od.Block) -> dict[str, od.Tensor]:
    """For one sequence. Each port has the shape (batch, heads, steps, size)."""
    cache = {}
    for port in model.inputs:
        if port.name.startswith("past") and port.shape is not None:
            cache[port.name] = od.zeros((1, port.shape[1] or 0, 0, port.shape[3] or 0))
    return cache


def generate(model: od.Block, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, for ever."""
    past = empty_cache(model)
    tokens, known = list(prompt), 0
    while True:
        total = known + len(tokens)
        logits, *present = model(
            input_ids=od.array([tokens]),
            attention_mask=od.ones((1, total), od.int64),
            position_ids=od.arange(known, total)[None],
            **past,
        )
        past = dict(zip(past, present, strict=True))
        tokens, known = [int(od.argmax(logits[0, -1]))], total
        yield tokens[0]


def main(folder: Path, question: str) -> None:
    from tokenizers import Tokenizer, decoders  # type: ignore[import-not-found]  # noqa: PLC0415

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    end = json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
    prompt = tokenizer.encode(f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n")
    answer = generate(od.load(folder / "model.onnx"), prompt.ids)
    words, times = decoders.DecodeStream(skip_special_tokens=True), []
    for token in takewhile(lambda token: token != end, islice(answer, MOST_TOKENS)):
        times.append(time.perf_counter())
        print(words.step(tokenizer, token) or "", end="", flush=True)
    if len(times) > 1:
        print(f"\n\n{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second")
    print({name: od.counters()[name] for name in ("traces", "templates", "bindings", "appends")})


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
