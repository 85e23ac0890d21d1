"""A language model as small as can be, spelled as the transformers library spells Llama."""

import warnings

import torch
from torch import nn

HEADS, KEY_HEADS, SIZE, WORDS, LAYERS = 4, 2, 16, 96, 2
WIDTH = HEADS * SIZE


def rotated(x, cos, sin):
    first, second = x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]
    return x * cos + torch.cat((-second, first), dim=-1) * sin


def repeated(x):
    batch, heads, steps, size = x.shape
    x = x[:, :, None, :, :].expand(batch, heads, HEADS // KEY_HEADS, steps, size)
    return x.reshape(batch, HEADS, steps, size)


def normalized(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KEY_HEADS * SIZE, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, 2 * WIDTH, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def forward(self, x, mask, turn, keys, values):
        h = normalized(x)
        q, k, v = (
            part(h).view(*h.shape[:-1], -1, SIZE).transpose(1, 2)
            for part in (self.q, self.k, self.v)
        )
        keys, values = torch.cat((keys, rotated(k, *turn)), -2), torch.cat((values, v), -2)
        seen = nn.functional.scaled_dot_product_attention(
            rotated(q, *turn), repeated(keys), repeated(values), mask[:, :, :, : keys.shape[-2]]
        )
        x = x + self.o(seen.transpose(1, 2).reshape(*h.shape[:-1], -1))
        h = normalized(x)
        return x + self.down(nn.functional.silu(self.gate(h)) * self.up(h)), keys, values


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.register_buffer("rates", 100.0 ** -(torch.arange(0, SIZE, 2) / SIZE))

    def forward(self, input_ids, attention_mask, position_ids, *past):
        known = past[0].shape[-2]
        own = torch.arange(known, known + input_ids.shape[1])
        seen = (torch.arange(attention_mask.shape[1]) <= own[:, None]) & (
            attention_mask[:, None, None, :] > 0
        )
        mask = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
        angles = position_ids[:, None, :, None].float() * self.rates
        angles = torch.cat((angles, angles), -1)
        x, present = self.words(input_ids), []
        for i, layer in enumerate(self.layers):
            x, *cache = layer(x, mask, (angles.cos(), angles.sin()), *past[2 * i : 2 * i + 2])
            present += cache
        return normalized(x) @ self.words.weight.T, *present


def export(path, decoder=None):
    """With optimum's ports. By default its weights are exact bfloat16 numbers, as most are."""
    torch.manual_seed(0)
    caches = [f"{i}.{kind}" for i in range(LAYERS) for kind in ("key", "value")]
    past = [f"past_key_values.{name}" for name in caches]
    present = [f"present.{name}" for name in caches]
    rows = {0: "batch_size", 1: "sequence_length"}
    axes = dict.fromkeys(("input_ids", "position_ids", "logits"), rows)
    axes["attention_mask"] = {0: "batch_size", 1: "past_sequence_length + sequence_length"}
    axes |= dict.fromkeys(past, {0: "batch_size", 2: "past_sequence_length"})
    axes |= dict.fromkeys(present, {0: "batch_size", 2: "past_sequence_length + sequence_length"})
    tokens = torch.zeros((2, 3), dtype=torch.int64)
    example = tokens, torch.ones((2, 8), dtype=torch.int64), tokens.clone()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            decoder or Decoder().bfloat16().float().eval(),
            (*example, *(torch.zeros(2, KEY_HEADS, 5, SIZE) for _ in past)),
            path,
            input_names=["input_ids", "attention_mask", "position_ids", *past],
            output_names=["logits", *present],
            dynamic_axes=axes,
            dynamo=False,
        )
    return path
