# mypy: disable-error-code="import-not-found,import-untyped"
"""llama.cpp on SmolLM2. Usage: FORMAT PATH writes the model as GGUF, in BF16, Q8_0 or Q4_0."""

import ctypes
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

VERSION = f"of llama-cpp-python {llama.__version__}"
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST = 2048


@llama.llama_log_callback  # type: ignore[untyped-decorator]
def ignore_log(*_: Any) -> None:
    pass


class Decoder:
    """It keeps its cache itself, and gives the logits of the last token only."""

    def __init__(self, path: str, threads: int) -> None:
        llama.llama_log_set(ignore_log, None)
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
        options = llama.llama_context_default_params()
        options.n_ctx = options.n_batch = LONGEST
        options.n_threads = options.n_threads_batch = threads
        self.context = llama.llama_init_from_model(model, options)
        self.words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
        self.shapes: dict[str, Any] = {}
        self.outputs = ["logits"]

    def __call__(self, feed: dict[str, Any]) -> Sequence[Any]:
        if feed["position_ids"][0, 0] == 0:
            llama.llama_memory_clear(llama.llama_get_memory(self.context), False)
        tokens = feed["input_ids"][0].astype(np.int32)
        address = tokens.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
        if llama.llama_decode(self.context, llama.llama_batch_get_one(address, len(tokens))):
            raise RuntimeError("llama.cpp could not decode")
        logits = llama.llama_get_logits_ith(self.context, -1)
        return [np.ctypeslib.as_array(logits, (1, 1, self.words))]


def write_gguf(kind: str, path: str) -> None:
    import gguf  # noqa: PLC0415 - a timed process must not hold these
    import ml_dtypes  # noqa: F401, PLC0415 - it teaches NumPy bfloat16
    from huggingface_hub import hf_hub_download  # noqa: PLC0415
    from safetensors.numpy import load_file  # noqa: PLC0415

    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    head = config["hidden_size"] // config["num_attention_heads"]
    file = gguf.GGUFWriter(path, "llama")
    file.add_tokenizer_model("none")
    file.add_vocab_size(config["vocab_size"])
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(config["hidden_size"])
    file.add_feed_forward_length(config["intermediate_size"])
    file.add_block_count(config["num_hidden_layers"])
    file.add_head_count(config["num_attention_heads"])
    file.add_head_count_kv(config["num_key_value_heads"])
    file.add_layer_norm_rms_eps(config["rms_norm_eps"])
    file.add_rope_freq_base(config["rope_theta"])
    file.add_rope_dimension_count(head)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, stored in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        weight = stored.astype(np.float32)
        if "q_proj" in name or "k_proj" in name:  # it rotates neighbours, not halves
            weight = weight.reshape(-1, 2, head // 2, weight.shape[1]).swapaxes(1, 2)
        # Its own quantizer also leaves the output's weights 8 bits.
        own = "Q8_0" if kind == "Q4_0" and "embed" in name else kind
        dtype = gguf.GGMLQuantizationType[own if stored.ndim == 2 else "F32"]
        data = gguf.quantize(weight.reshape(stored.shape), dtype)
        file.add_tensor(names.get_name(name, (".weight",)), data, raw_dtype=dtype)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


if __name__ == "__main__":
    write_gguf(*sys.argv[1:])
