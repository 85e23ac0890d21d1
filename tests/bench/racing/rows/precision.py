"""Weights of 16, 8 and 4 bits, with a measure of quality beside each time."""

from functools import partial
from pathlib import Path

from racing import probes
from racing.environments import Absent
from racing.probes import ORT, PEAK, Finder, Series, generated, take_turns
from racing.row import FASTEST_PEER, Bound, Case, Folders, Goal, Row, Target

LLAMA = "llama.cpp"
OPENVINO = "OpenVINO"
ORIGINAL = "the float32 original"
WORKS = {
    "story": "a token after 32",
    "tokens after 1024": "a token after 1,024",
    "prompts": "a prompt of 1,024",
}


def decoding(
    work: str, setting: str, gguf: str, limit: float, quality: Bound | None = None
) -> Case:
    find = partial(probes.written, "racing.peers.llama", LLAMA, f"{gguf}.gguf")
    entrants = {
        "opdock": Series(work, probes.smol, policy=f"[precision]\n{setting}"),
        LLAMA: Series(work, find, LLAMA),
    }
    bounds = [Bound(PEAK, LLAMA)]
    if quality:
        in_4_bits = Series(work, partial(generated, "smol-int4", source=probes.smol), ORT)
        entrants[quality.against] = (
            in_4_bits if quality.against == ORT else Series(work, probes.smol)
        )
        bounds.append(quality)
    goal = Goal(
        f"SmolLM2, {setting or 'by default'}", [Target(LLAMA, limit)], relative_bounds=bounds
    )
    how = f"with `{setting}`" if setting else "by default"
    title = f"SmolLM2-135M {how}, {WORKS[work]}, against {gguf}"
    beside = [quality.against] if quality else []
    return Case(title, {}, [goal], [LLAMA], beside, probe=partial(take_turns, entrants))


def variant(name: str) -> Finder:
    return partial(generated, name, source=probes.MINILM if name.startswith("minilm") else None)


def quantized(title: str, name: str, limit: float) -> Case:
    peers = [ORT, OPENVINO]
    entrants = {
        runtime: Series("checked", variant(name), runtime) for runtime in ["opdock", *peers]
    }
    bounds = [Bound(PEAK, FASTEST_PEER), Bound("error", ORT, 1.2)]
    goal = Goal("quantized files", [Target(FASTEST_PEER, limit)], relative_bounds=bounds)
    return Case(title, {}, [goal], peers, probe=partial(take_turns, entrants))


def in_bfloat16(title: str, network: str) -> Case:
    def find(folders: Folders) -> str:
        if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
            raise Absent("this CPU has no instructions for bfloat16")
        return variant(f"{network}-float32")(folders)

    entrants = {
        "opdock": Series("checked", find, policy='[precision]\ncompute = "bfloat16"'),
        OPENVINO: Series("checked", find, f"{OPENVINO}, in bfloat16"),
    }
    goal = Goal("bfloat16", [Target(OPENVINO, 1)], relative_bounds=[Bound("error", OPENVINO, 1.2)])
    return Case(title, {}, [goal], [OPENVINO], probe=partial(take_turns, entrants))


def converted(title: str, network: str, way: str) -> Case:
    entrants = {
        "opdock": Series("checked", variant(f"{network}-{way}")),
        ORIGINAL: Series("checked", variant(f"{network}-float32")),
    }
    goal = Goal("converted files", [Target(ORIGINAL, 1)])
    return Case(title, {}, [goal], probe=partial(take_turns, entrants))


INT8, INT4 = 'weights = "int8"', 'weights = "int4"'
ROW = Row(
    "precision",
    [
        decoding("story", "", "BF16", 1),
        decoding("story", INT8, "Q8_0", 1 / 1.3, Bound("perplexity", ORIGINAL, 1.01)),
        decoding("tokens after 1024", INT8, "Q8_0", 1 / 1.3),
        decoding("story", INT4, "Q4_0", 1 / 1.6, Bound("perplexity", ORT)),
        decoding("tokens after 1024", INT4, "Q4_0", 1 / 1.6),
        decoding("prompts", 'compute = "int8"', "Q8_0", 1 / 1.5),
        quantized(
            "all-MiniLM-L6-v2's model_quantized.onnx, 128 tokens", "minilm-published", 1 / 1.2
        ),
        quantized("ResNet-18, static int8, QDQ", "resnet18-qdq", 1 / 1.1),
        quantized("ResNet-18, static int8, QOperator", "resnet18-qoperator", 1 / 1.1),
        quantized("all-MiniLM-L6-v2 with 4-bit MatMulNBits", "minilm-int4", 1 / 1.2),
        converted("ResNet-18 in float16", "resnet18", "float16"),
        converted("all-MiniLM-L6-v2 in float16", "minilm", "float16"),
        converted("all-MiniLM-L6-v2 after ONNX Runtime's optimizer", "minilm", "optimized"),
        in_bfloat16('ResNet-50 with `compute = "bfloat16"`', "resnet50"),
        in_bfloat16('all-MiniLM-L6-v2 with `compute = "bfloat16"`', "minilm"),
    ],
    only_probes=True,
)
