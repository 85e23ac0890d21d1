"""The standard blocks, which the `nn` plugin implements.

    net = nn.Sequential(nn.Conv2d(16, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Dense(10))

Options and parameters have PyTorch's names and defaults. Unlike there, a layer is given the size
of its output, and infers that of its input at the first call. An option that is None counts as
left out. Inputs have a batch axis, and channels on axis 1.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Literal,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from opdock._block import Block
from opdock._catalog import PluginBlock, typed_classes
from opdock._dtypes import DTypeLike

__all__ = [
    "AvgPool", "BatchNorm", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d",
    "ConvTranspose3d", "Dense", "Dropout", "ELU", "Embedding", "Flatten", "GELU", "GlobalAvgPool",
    "GlobalMaxPool", "GroupNorm", "GRU", "Hardsigmoid", "Hardswish", "Identity", "InstanceNorm",
    "LayerNorm", "LeakyReLU", "LogSoftmax", "LSTM", "MaxPool", "Mish", "MultiheadAttention",
    "PReLU", "ReLU", "ReLU6", "RMSNorm", "Sequential", "SiLU", "Sigmoid", "Softmax", "Softplus",
    "Tanh", "Upsample",
]  # fmt: skip

Sizes = int | Sequence[int]
"""One integer for all spatial axes, or one for each."""

Initializer = float | str | tuple[str, *tuple[float, ...]]
"""A constant, a name such as "xavier_uniform", or a tuple such as ("normal", mean, deviation)."""

_Init = TypeVar("_Init", bound=Callable[..., None])


class _Layer(PluginBlock):
    """The plugin's type with the name of the class, or of its nearest ancestor in this module."""

    _plugin_type: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__ == __name__:
            cls._plugin_type = f"nn.{cls.__name__}"
            if cls.__name__ != "Sequential":  # it takes children, not options
                typed_classes[cls._plugin_type] = cls

    def __init__(self, **options: Any) -> None:
        if "inplace" in options:
            raise TypeError(f"{self._plugin_type}: leave out inplace; the planner reuses memory")
        # Only a batch norm's momentum gives None a meaning.
        given = {k: v for k, v in options.items() if v is not None or k == "momentum"}
        super().__init__(self._plugin_type, **given)


class _NoOptions(TypedDict):
    """A layer that PyTorch gives `inplace` takes keywords only to refuse them with advice."""


class _Plain(_Layer):
    def __init__(self, **options: Unpack[_NoOptions]) -> None:
        super().__init__(**options)


def _translating(*pytorch_order: str) -> Callable[[_Init], _Init]:
    """Answers a call in PyTorch's order, which starts with the input's size, with our spelling."""

    def decorate(init: _Init) -> _Init:
        positional = init.__code__.co_varnames[1 : init.__code__.co_argcount]

        @functools.wraps(init)
        def checked(self: _Layer, *arguments: Any, **options: Any) -> None:
            meant = dict(zip(pytorch_order, arguments, strict=False)) | options
            taken = len(arguments) + sum(name in options for name in positional)
            if taken > len(positional) and all(name in meant for name in positional):
                words = [repr(meant.pop(name)) for name in positional]
                words += [f"{name}={value!r}" for name, value in meant.items()]
                raise TypeError(
                    f"{self._plugin_type} takes only {' and '.join(positional)} by position; for "
                    f"what this means in PyTorch, write {self._plugin_type}({', '.join(words)})"
                )
            init(self, *arguments, **options)

        return cast(_Init, checked)

    return decorate


class _WeightOptions(TypedDict, total=False):
    weight_init: Initializer | None
    dtype: DTypeLike | None


class _ParameterOptions(_WeightOptions, total=False):
    bias_init: Initializer | None


class _DenseOptions(_ParameterOptions, total=False):
    in_features: int | None
    bias: bool


class Dense(_Layer):
    """`x @ weight.T + bias` over the last axis, where `weight` is (out_features, in_features).

    Options: in_features, bias, weight_init, bias_init, dtype.
    """

    @_translating("in_features", "out_features", "bias")
    def __init__(self, out_features: int, **options: Unpack[_DenseOptions]) -> None:
        super().__init__(out_features=out_features, **options)


class Embedding(_Layer):
    """The rows of `weight` that an integer tensor names.

    Row `padding_idx` starts as zeros, and gets no gradient.

    Options: weight_init, dtype.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        **options: Unpack[_WeightOptions],
    ) -> None:
        super().__init__(
            num_embeddings=num_embeddings,
            embedding_dim=embedding_dim,
            padding_idx=padding_idx,
            **options,
        )


class _WindowOptions(_ParameterOptions, total=False):
    in_channels: int | None
    stride: Sizes
    dilation: Sizes
    groups: int
    bias: bool


class _ConvOptions(_WindowOptions, total=False):
    padding: Sizes | Literal["same", "valid"]
    padding_mode: Literal["zeros", "reflect", "replicate", "circular"]


class _ConvTransposeOptions(_WindowOptions, total=False):
    padding: Sizes
    output_padding: Sizes


_PYTORCH_WINDOW = ("in_channels", "out_channels", "kernel_size", "stride", "padding")


class _Conv(_Layer):
    @_translating(*_PYTORCH_WINDOW, "dilation", "groups", "bias", "padding_mode")
    def __init__(
        self, out_channels: int, kernel_size: Sizes, **options: Unpack[_ConvOptions]
    ) -> None:
        """Options: in_channels, stride, padding, padding_mode, dilation, groups, bias,
        weight_init, bias_init, dtype. `weight` is (out_channels, in_channels / groups, taps...).
        """
        super().__init__(out_channels=out_channels, kernel_size=kernel_size, **options)


class Conv1d(_Conv):
    """A convolution of (batch, channels, length)."""


class Conv2d(_Conv):
    """A convolution of (batch, channels, height, width)."""


class Conv3d(_Conv):
    """A convolution of (batch, channels, depth, height, width)."""


class _ConvTranspose(_Layer):
    @_translating(*_PYTORCH_WINDOW, "output_padding", "groups", "bias", "dilation")
    def __init__(
        self, out_channels: int, kernel_size: Sizes, **options: Unpack[_ConvTransposeOptions]
    ) -> None:
        """Options: in_channels, stride, padding, output_padding, dilation, groups, bias,
        weight_init, bias_init, dtype. `weight` is (in_channels, out_channels / groups, taps...).
        """
        super().__init__(out_channels=out_channels, kernel_size=kernel_size, **options)


class ConvTranspose1d(_ConvTranspose):
    """A transposed convolution of (batch, channels, length)."""


class ConvTranspose2d(_ConvTranspose):
    """A transposed convolution of (batch, channels, height, width)."""


class ConvTranspose3d(_ConvTranspose):
    """A transposed convolution of (batch, channels, depth, height, width)."""


class _MaxPoolOptions(TypedDict, total=False):
    dilation: Sizes
    ceil_mode: bool


class MaxPool(_Layer):
    """The maximum of each window, over any number of spatial axes. Options: dilation, ceil_mode.

    Without a `stride`, the windows lie side by side.
    """

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes | None = None,
        **options: Unpack[_MaxPoolOptions],
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=stride, padding=padding, **options)


class _AvgPoolOptions(TypedDict, total=False):
    ceil_mode: bool
    count_include_pad: bool


class AvgPool(_Layer):
    """The mean of each window, as `MaxPool` places them. Options: ceil_mode, count_include_pad."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes | None = None,
        **options: Unpack[_AvgPoolOptions],
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=stride, padding=padding, **options)


class GlobalMaxPool(_Plain):
    """The maximum over the spatial axes, which stay, with extent 1."""


class GlobalAvgPool(_Plain):
    """The mean over the spatial axes, which stay, with extent 1."""


class _NormOptions(_ParameterOptions, total=False):
    eps: float


class _BatchNormOptions(_NormOptions, total=False):
    momentum: float | None
    affine: bool
    track_running_stats: bool


class BatchNorm(_Layer):
    """Normalizes each channel: by its running statistics, or in training mode by the batch's.

    Options: eps, momentum, affine, track_running_stats, weight_init, bias_init, dtype.
    `momentum` is the weight of the new batch; with None, all batches count alike.
    """

    def __init__(
        self, num_features: int | None = None, **options: Unpack[_BatchNormOptions]
    ) -> None:
        super().__init__(num_features=num_features, **options)


class _LayerNormOptions(_NormOptions, total=False):
    elementwise_affine: bool
    bias: bool


class LayerNorm(_Layer):
    """Normalizes over the last axes, which have `normalized_shape`; without it, over the last one.

    Options: eps, elementwise_affine, bias, weight_init, bias_init, dtype.
    """

    def __init__(
        self, normalized_shape: Sizes | None = None, **options: Unpack[_LayerNormOptions]
    ) -> None:
        super().__init__(normalized_shape=normalized_shape, **options)


class _GroupNormOptions(_NormOptions, total=False):
    affine: bool


class GroupNorm(_Layer):
    """Normalizes each sample's channels in `num_groups` groups.

    Options: eps, affine, weight_init, bias_init, dtype.
    """

    def __init__(
        self, num_groups: int, num_channels: int | None = None, **options: Unpack[_GroupNormOptions]
    ) -> None:
        super().__init__(num_groups=num_groups, num_channels=num_channels, **options)


class InstanceNorm(_Layer):
    """Normalizes each channel of each sample. By default it has no parameters.

    Options: eps, momentum, affine, track_running_stats, weight_init, bias_init, dtype.
    """

    def __init__(
        self, num_features: int | None = None, **options: Unpack[_BatchNormOptions]
    ) -> None:
        super().__init__(num_features=num_features, **options)


class _RMSNormOptions(_WeightOptions, total=False):
    eps: float | None
    elementwise_affine: bool


class RMSNorm(_Layer):
    """Divides by the root of the mean square over the last axes, and multiplies by `weight`.

    Options: eps, elementwise_affine, weight_init, dtype.
    """

    def __init__(
        self, normalized_shape: Sizes | None = None, **options: Unpack[_RMSNormOptions]
    ) -> None:
        super().__init__(normalized_shape=normalized_shape, **options)


class _RecurrentOptions(TypedDict, total=False):
    bias: bool
    batch_first: bool
    dropout: float
    bidirectional: bool
    dtype: DTypeLike | None


class _Recurrent(_Layer):
    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        num_layers: int | None = None,
        **options: Unpack[_RecurrentOptions],
    ) -> None:
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        super().__init__(**sizes, **options)


class LSTM(_Recurrent):
    """`output, (h, c) = lstm(input, hx=None)`, over (steps, batch, features).

    Options: bias, batch_first, dropout, bidirectional, dtype.
    """


class GRU(_Recurrent):
    """`output, h = gru(input, hx=None)`, over (steps, batch, features).

    Options: bias, batch_first, dropout, bidirectional, dtype.
    """


class _AttentionOptions(TypedDict, total=False):
    dropout: float
    bias: bool
    add_bias_kv: bool
    add_zero_attn: bool
    kdim: int | None
    vdim: int | None
    batch_first: bool
    dtype: DTypeLike | None


class MultiheadAttention(_Layer):
    """`output, weights = attention(query, key, value)`, over (steps, batch, features).

    A call also takes key_padding_mask, need_weights, attn_mask, average_attn_weights and is_causal.
    With `need_weights=False` it is one `attention`, and never holds all the scores.

    Options: dropout, bias, add_bias_kv, add_zero_attn, kdim, vdim, batch_first, dtype.
    """

    def __init__(
        self, embed_dim: int, num_heads: int, **options: Unpack[_AttentionOptions]
    ) -> None:
        super().__init__(embed_dim=embed_dim, num_heads=num_heads, **options)


class Upsample(_Layer):
    """Resizes the spatial axes to `size`, or by `scale_factor`."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic"]
        | None = None,
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            recompute_scale_factor=recompute_scale_factor,
        )


class Dropout(_Layer):
    """In training mode, zeroes each element with probability `p` and scales up the others."""

    def __init__(self, p: float | None = None, **options: Unpack[_NoOptions]) -> None:
        super().__init__(p=p, **options)


class ReLU(_Plain):
    """`max(x, 0)`"""


class ReLU6(_Plain):
    """`min(max(x, 0), 6)`"""


class Sigmoid(_Plain):
    """`1 / (1 + exp(-x))`"""


class Tanh(_Plain):
    """The hyperbolic tangent."""


class SiLU(_Plain):
    """`x * sigmoid(x)`"""


class Hardsigmoid(_Plain):
    """`relu6(x + 3) / 6`"""


class Hardswish(_Plain):
    """`x * relu6(x + 3) / 6`"""


class Softplus(_Plain):
    """`log(1 + exp(x))`"""


class Mish(_Plain):
    """`x * tanh(softplus(x))`"""


class LeakyReLU(_Layer):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    def __init__(self, negative_slope: float | None = None, **options: Unpack[_NoOptions]) -> None:
        super().__init__(negative_slope=negative_slope, **options)


class ELU(_Layer):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float | None = None, **options: Unpack[_NoOptions]) -> None:
        super().__init__(alpha=alpha, **options)


class GELU(_Layer):
    """`x` times the normal distribution function of `x`, exact unless `approximate` is "tanh"."""

    def __init__(self, approximate: Literal["none", "tanh"] | None = None) -> None:
        super().__init__(approximate=approximate)


class PReLU(_Layer):
    """A leaky ReLU whose slopes are the parameter `weight`: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int | None = None,
        init: float | None = None,
        *,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_parameters=num_parameters, init=init, dtype=dtype)


class Softmax(_Layer):
    """`exp(x)`, scaled to a sum of 1 along the axis `dim`; without it, along the last one."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class LogSoftmax(_Layer):
    """The logarithm of `Softmax`, computed without overflow."""

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class Flatten(_Layer):
    """Merges the axes from `start_dim` to `end_dim`; without them, all but the batch axis."""

    def __init__(self, start_dim: int | None = None, end_dim: int | None = None) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)


class Identity(_Plain):
    """Returns its input."""


class Sequential(_Layer):
    """Calls its children "0", "1", ... in turn, the first with all of its arguments."""

    def __init__(self, *blocks: Block) -> None:
        super().__init__()
        self.add(*blocks)

    def add(self, *blocks: Block) -> Self:
        """Puts these blocks at the end."""
        for block in blocks:
            if not isinstance(block, Block):
                raise TypeError(
                    f"nn.Sequential takes blocks, one to an argument, but got {block!r}; "
                    "write nn.Sequential(nn.Dense(8), nn.ReLU()) or nn.Sequential(*blocks)"
                )
        for position, block in enumerate(blocks, len(self)):
            self.set_child(str(position), block)
        return self

    def append(self, block: Block) -> Self:
        """Puts a block at the end."""
        return self.add(block)

    def __len__(self) -> int:
        return len(self.children())

    def __iter__(self) -> Iterator[Block]:
        return (self.child(str(position)) for position in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Block: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Block:
        """A child; or for a slice, a new `Sequential` of the very same children."""
        if isinstance(index, slice):
            return Sequential(*list(self)[index])
        return self.child(self._name_at(index))

    def __setitem__(self, index: int, block: Block) -> None:
        self.set_child(self._name_at(index), block)

    def _name_at(self, index: int) -> str:
        position, count = operator.index(index), len(self)
        if not -count <= position < count:
            raise IndexError(f"nn.Sequential has {count} blocks, so there is none at {position}")
        return str(position % count)


# What to write for the names that PyTorch and Gluon have.
_SPELLINGS = {
    "Linear": "nn.Dense(out_features), or nn.Dense(out_features, in_features=...)",
    "LazyLinear": "nn.Dense(out_features)",
    "Module": "od.Block",
    "Block": "od.Block",
    "HybridBlock": "od.Block",
    "ModuleList": "od.BlockList",
    "ModuleDict": "od.BlockDict",
    "HybridSequential": "nn.Sequential",
    "Parameter": "self.weight = tensor: a tensor that is a block's attribute is its parameter",
    "Activation": "the activation's own class, such as nn.ReLU()",
    "Swish": "nn.SiLU()",
}
_SPELLINGS |= {
    theirs.format(rank): ours.format(rank)
    for theirs, ours in {
        "BatchNorm{}d": "nn.BatchNorm, which serves every rank",
        "InstanceNorm{}d": "nn.InstanceNorm, which serves every rank",
        "MaxPool{}d": "nn.MaxPool, which serves every rank",
        "MaxPool{}D": "nn.MaxPool, which serves every rank",
        "AvgPool{}d": "nn.AvgPool, which serves every rank",
        "AvgPool{}D": "nn.AvgPool, which serves every rank",
        "AdaptiveMaxPool{}d": "nn.GlobalMaxPool() for an output size of 1, or else nn.MaxPool",
        "AdaptiveAvgPool{}d": "nn.GlobalAvgPool() for an output size of 1, or else nn.AvgPool",
        "GlobalMaxPool{}D": "nn.GlobalMaxPool()",
        "GlobalAvgPool{}D": "nn.GlobalAvgPool()",
        "LazyConv{}d": "nn.Conv{}d(out_channels, kernel_size)",
        "Conv{}D": "nn.Conv{}d(out_channels, kernel_size)",
        "Conv{}DTranspose": "nn.ConvTranspose{}d(out_channels, kernel_size)",
    }.items()
    for rank in (1, 2, 3)
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        advice = f"; write {_SPELLINGS[name]}" if name in _SPELLINGS else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{advice}")
