"""Calls whose sizes the model has not seen."""

from functools import partial

from racing import probes
from racing.probes import ORT, PEAK, Finder, Series, against_ort, generated
from racing.row import Bound, Case, Goal, Row, Target

KOKORO = partial(probes.from_hub, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
WHISPER = partial(probes.from_folder, "OPDOCK_EXPORTS", "whisper/decoder_model_merged.onnx")
MEMORY = [Bound(PEAK, ORT)]


def case(title: str, work: str, find: Finder, limit: float, group: str = "") -> Case:
    goal = Goal(group or title, [Target(ORT, limit)], bounds={"traces": 6}, relative_bounds=MEMORY)
    return Case(title, {}, [goal], probe=against_ort(work, find))


def also_repeated(title: str, inputs: str, find: Finder) -> Case:
    targets = [
        Target(ORT, 1 / 1.3),
        Target("a repeated size", 1.1, group="a new size"),
    ]
    probe = against_ort(f"new {inputs}", find, a_repeated_size=Series(f"known {inputs}", find))
    return Case(title, {}, [Goal(title, targets, relative_bounds=MEMORY)], probe=probe)


SUPPRESSION = Case(
    "the depthwise detector with NonMaxSuppression",
    {},
    [Goal("suppression", [Target("the detector alone", 1.05)])],
    beside=[ORT],
    probe=against_ort(
        "fixed",
        partial(generated, "suppressing_detector"),
        the_detector_alone=Series("fixed", partial(generated, "detector")),
    ),
)

IN_PYTHON = "opdock, in Python"
GROWING = Case(
    "an attention layer in Python, whose cache grows to 1,000",
    {},
    [Goal("a growing cache", [Target("eager", 1)])],
    probe=partial(
        probes.take_turns,
        {
            "opdock": Series("growing", lambda _: "hybridized", IN_PYTHON),
            "eager": Series("growing", lambda _: "eager", IN_PYTHON),
        },
    ),
)

ROW = Row(
    "sizes",
    [
        case("Piper, about 100 phonemes", "sentences", probes.PIPER, 1 / 1.5),
        case("Kokoro-82M, about 30 tokens", "phrases", KOKORO, 1 / 1.2),
        also_repeated("all-MiniLM-L6-v2, 5 to 100 tokens", "texts", probes.MINILM),
        also_repeated(
            "MobileNetV3, 192 to 255 a side", "pictures", partial(generated, "mobilenet_v3")
        ),
        case("SmolLM2-135M, a token after 32", "tokens after 32", probes.smol, 1, "SmolLM2"),
        case("SmolLM2-135M, a token after 1,024", "tokens after 1024", probes.smol, 1, "SmolLM2"),
        case("whisper-tiny's merged decoder, a token", "transcript", WHISPER, 1 / 1.5),
        Case(
            "Piper, the first 70 ms of sound of 10 s, against all of it",
            {},
            [Goal("Piper's first sound", [Target(ORT, 1 / 3)])],
            probe=against_ort("speech", probes.PIPER),
        ),
        GROWING,
        SUPPRESSION,
        case(
            "TopK, 300 of 672,000, one thread",
            "one thread",
            partial(generated, "top_300"),
            1,
            "TopK",
        ),
        case(
            "TopK, 40 of 50,257, one thread", "one thread", partial(generated, "top_40"), 1, "TopK"
        ),
    ],
    only_probes=True,
)
