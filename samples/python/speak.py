"""Speech that starts at once, from a stock Piper voice.

    pip install onnx
    python speak.py voice.onnx "$(espeak-ng -q --ipa 'Good morning.')" morning.wav

Most of a voice's work is in its last part, which turns frames into samples and looks only a little
way ahead. That section is loaded apart and streamed, so the first sound need not wait for the rest.
"""

import json
import sys
import time
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx

import opdock as od

FRAMES_A_PUSH = 32


def decoder_inputs(path: Path) -> list[str]:
    """The frames, and the speaker if there are several. Their names differ from voice to voice."""
    nodes = onnx.load(path, load_external_data=False).graph.node
    first = {node.name: node.input[0] for node in nodes if node.input}
    return [first[name] for name in ("/dec/conv_pre/Conv", "/dec/cond/Conv") if name in first]


class Voice:
    def __init__(self, path: Path) -> None:
        middle = decoder_inputs(path)
        self.encoder = od.load(path, outputs=middle)
        self.decoder = od.load(path, inputs=middle)
        self.stream: od.Stream | None = None

    def speak(self, phonemes: Sequence[int], scales: Sequence[float]) -> Iterator[od.Tensor]:
        """Chunks of samples. Joined, they are what the whole model gives."""
        inputs = {
            "input": [phonemes],
            "input_lengths": [len(phonemes)],
            "scales": scales,
            "sid": [0],
        }
        ports = self.encoder.inputs
        found = self.encoder(*(od.array(inputs[port.name], port.dtype) for port in ports))
        frames, *speaker = found if isinstance(found, tuple) else [found]
        if self.stream is None:
            largest = od.zeros((*frames.shape[:2], FRAMES_A_PUSH))
            self.stream = self.decoder.stream(largest, *speaker, time_axis=2, real_time=False)
        self.stream.reset()
        for first in range(0, frames.shape[2], FRAMES_A_PUSH):
            yield self.stream(frames[..., first : first + FRAMES_A_PUSH]).reshape(-1)
        yield self.stream.flush().reshape(-1)


def main(path: Path, ipa: str, output: str) -> None:
    config = json.loads(Path(f"{path}.json").read_text(encoding="utf-8"))
    table = config["phoneme_id_map"]
    known = "".join(f"{sign}_" for sign in "^" + " ".join(ipa.split()) if sign in table)
    phonemes = [number for sign in f"{known}$" for number in table[sign]]
    scales = [config["inference"][key] for key in ("noise_scale", "length_scale", "noise_w")]
    voice = Voice(path)
    next(voice.speak(phonemes, scales))  # it plans, as a server would before its first caller
    start, times = time.perf_counter(), []
    with wave.open(output, "wb") as file:
        file.setparams((1, 2, config["audio"]["sample_rate"], 0, "NONE", ""))
        for chunk in voice.speak(phonemes, scales):
            times.append(time.perf_counter() - start)
            file.writeframes((np.clip(chunk.numpy(), -1, 1) * 32767).astype("<i2").tobytes())
    print(f"the first sound after {times[0] * 1e3:.0f} ms, the last after {times[-1] * 1e3:.0f} ms")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
