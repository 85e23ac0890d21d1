"""Waveform models that hide their time axis in as many ways, and their export from PyTorch."""

import warnings

import torch
from torch import nn
from torch.nn import functional as F


class Function(nn.Module):
    """`function` takes the signal, of shape (1, 1, samples), and then the layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def spectrum(x, **options):
    return torch.stft(x[0], 64, 16, window=torch.hann_window(64), **options)


def magnitudes(x):
    return spectrum(x, return_complex=False).square().sum(-1)


def resynthesis(x, mask):
    bins = torch.view_as_real(spectrum(x, return_complex=True))
    bins = bins * mask(bins.square().sum(-1)).sigmoid()[..., None]
    return torch.istft(torch.view_as_complex(bins), 64, 16, window=torch.hann_window(64))[None]


def default_windows(x):
    return torch.istft(torch.stft(x[0], 60, return_complex=True), 60)[None]


def pre_emphasis(x):
    return torch.cat([x[..., :1], x[..., 1:] - 0.97 * x[..., :-1]], -1)


def positions(x):
    steps = torch.arange(x.shape[-1], dtype=torch.float32)
    return x + torch.sin(steps[None, None] * torch.tensor([[[0.1], [0.03]]]))


def running_mean(x):
    return x - x.cumsum(-1) / torch.arange(1, x.shape[-1] + 1)


def merged_with_the_batch(x, wide, dense):
    frames = wide(torch.cat([x, -x])).transpose(1, 2)
    y = dense(frames.reshape(-1, 6)).tanh().reshape(2, frames.shape[1], 3)
    return y.transpose(1, 2)


def recurrent(x, rnn):
    return rnn(x.transpose(1, 2))[0].transpose(1, 2)


def attending(x, wide, joined):
    q, k, v = wide(x).reshape(1, 3, 2, 4, -1).transpose(3, 4).unbind(1)
    steps = torch.arange(x.shape[-1])
    back = steps[:, None] - steps[None]
    seen = (back >= 0) & (back < 9)
    if joined is not None:
        y = F.scaled_dot_product_attention(q, k, v, seen)
    else:
        y = (q @ k.transpose(2, 3) / 2).masked_fill(~seen, -torch.inf).softmax(-1) @ v
    return y.transpose(2, 3).reshape(1, 8, -1)


def padded(mode):
    return Function(lambda x, conv: conv(F.pad(x, (4, 3), mode)), nn.Conv1d(1, 2, 8))


CONSTRUCTS = {
    "stft": lambda: Function(magnitudes),
    "istft": lambda: Function(resynthesis, nn.Conv1d(33, 33, 1)),
    "default_windows": lambda: Function(default_windows),
    "unfold": lambda: Function(lambda x: x[0].unfold(1, 12, 4).transpose(1, 2)),
    "reflect": lambda: padded("reflect"),
    "replicate": lambda: padded("replicate"),
    "linear": lambda: Function(lambda x: F.interpolate(x, scale_factor=3, mode="linear")),
    "pre_emphasis": lambda: Function(pre_emphasis),
    "rnn": lambda: Function(recurrent, nn.RNN(1, 5, 2, batch_first=True)),
    "relu_rnn": lambda: Function(recurrent, nn.RNN(1, 5, nonlinearity="relu", batch_first=True)),
    "positions": lambda: Function(positions),
    "running_mean": lambda: Function(running_mean),
    "merged": lambda: Function(merged_with_the_batch, nn.Conv1d(1, 6, 3), nn.Linear(6, 3)),
    "attention": lambda: Function(attending, nn.Conv1d(1, 24, 1), nn.Identity()),
    "spelled_attention": lambda: Function(attending, nn.Conv1d(1, 24, 1), None),
}


def export(module, path, dynamo, example=None):
    """With axis 2 open."""
    example = torch.randn(1, 1, 960) if example is None else example
    new = {"dynamic_shapes": [{2: torch.export.Dim.DYNAMIC}], "verbose": False}
    old = {"dynamic_axes": {"x": {2: "time"}}, "opset_version": 17}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = new if dynamo else old
        torch.onnx.export(
            module.eval(), (example,), path, input_names=["x"], dynamo=dynamo, **options
        )
    return path
